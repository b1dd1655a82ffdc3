#include "attn/lab/config.hpp"

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "support/error_line.hpp"
#include "support/temp_dir.hpp"
#include "support/tensors.hpp"

namespace lab_config_test {

using attn::lab::Activation;
using attn::lab::FileError;
using attn::lab::ModelConfig;
using attn::lab::read_config;
using attn::lab::Tower;
using attn::position::Llama3;
using attn::position::Rope;
using Ids = std::vector<std::int32_t>;
using Windows = std::vector<std::optional<std::int32_t>>;
constexpr std::nullopt_t kFull = std::nullopt;

/// Reads a config.json with the given members after its type.
ModelConfig config_of(const std::string& type, const std::string& members = "",
                      std::string_view generation = "") {
  const TempDir folder;
  folder.write("config.json",
               R"({"model_type": ")" + type + (members.empty() ? "\"" : "\",") + members + "}");
  if (!generation.empty()) folder.write("generation_config.json", generation);
  return read_config(folder.path());
}

void check_refused(const std::string& type, const std::string& members, std::string_view cause) {
  check_error_line<FileError>([&] { config_of(type, members); }, {"config.json: ", cause});
}

Ids sizes_of(const ModelConfig& config) {
  Ids sizes;
  for (const std::int64_t size :
       {config.vocab_size, config.hidden_size, config.intermediate_size, config.layers, config.heads,
        config.kv_heads, config.head_dim, config.max_positions}) {
    sizes.push_back(static_cast<std::int32_t>(size));
  }
  return sizes;
}

/// QKV bias, output bias, MLP bias, QK norm, tied embeddings.
std::string flags_of(const ModelConfig& config) {
  std::string flags;
  for (const bool flag :
       {config.qkv_bias, config.output_bias, config.mlp_bias, config.qk_norm, config.tie_embeddings}) {
    flags += flag ? '#' : '.';
  }
  return flags;
}

attn::lab::PositionConfig positions_of(const std::string& file, Tower tower = Tower::Text) {
  const TempDir folder;
  return attn::lab::read_positions(folder.write("config.json", file), tower);
}

void check_positions_refused(const std::string& file, std::string_view cause) {
  check_error_line<FileError>([&] { positions_of(file); }, {"config.json: ", cause});
}

/// Within a few roundings of a float, relative to each value.
void check_to_float_rounding(const std::vector<double>& values, const nlohmann::json& expected) {
  REQUIRE(values.size() == expected.size());
  double worst = 0;
  for (std::size_t i = 0; i < values.size(); ++i) {
    const auto value = expected[i].get<double>();
    REQUIRE(std::isfinite(values[i]));
    if (values[i] != value) worst = std::max(worst, std::fabs(values[i] / value - 1));
  }
  CHECK(worst <= 1e-6);
}

template <class Rotation>
std::vector<double> first_tokens_angles(const Rotation& rotation) {
  const attn::detail::HostLender backend;
  const auto bound = rotation.bind(backend, attn::Problem{.batch = 1, .length = 1});
  std::vector<double> angles;
  angles.reserve(static_cast<std::size_t>(bound.pairing().dim / 2));
  for (std::int32_t pair = 0; pair < bound.pairing().dim / 2; ++pair) angles.push_back(bound.angle(pair, {}));
  return angles;
}

void check_rope_table(const attn::lab::RopeConfig& config, const nlohmann::json& table,
                      const nlohmann::json& fixture) {
  CHECK(config.options.interleaved == table["interleaved"].get<bool>());
  if (table.contains("angles")) {
    const auto place = fixture["coordinates"].get<std::vector<double>>();
    const attn::position::Coordinates coordinates(
        attn::View<const double>(place.data(), {1, config.axial ? 2 : 3}));
    check_to_float_rounding(config.axial ? first_tokens_angles(config.axial_rope(coordinates))
                                         : first_tokens_angles(config.sectioned_rope(coordinates)),
                            table["angles"]);
    if (config.axial) return;
  }
  const Rope rope = config.rope();
  check_to_float_rounding({rope.attention_factor()}, nlohmann::json::array({table["attention_factor"]}));
  if (table.contains("mla_scale_factor")) {
    check_to_float_rounding({rope.mla_scale_factor()}, nlohmann::json::array({table["mla_scale_factor"]}));
  }
  for (std::size_t i = 0; table.contains("frequencies") && i < fixture["lengths"].size(); ++i) {
    const nlohmann::json& by_length = table["frequencies"];
    check_to_float_rounding(rope.at_length(fixture["lengths"][i].get<std::int64_t>()).frequencies(),
                            by_length[i % by_length.size()]);
  }
}

TEST_CASE("absent config keys take the defaults of transformers") {
  CHECK(sizes_of(config_of("llama")) == Ids{32000, 4096, 11008, 32, 32, 32, 128, 2048});
  CHECK(sizes_of(config_of("mistral")) == Ids{32000, 4096, 14336, 32, 32, 8, 128, 131072});
  CHECK(sizes_of(config_of("qwen2")) == Ids{151936, 4096, 22016, 32, 32, 32, 128, 32768});
  CHECK(sizes_of(config_of("gpt2")) == Ids{50257, 768, 3072, 12, 12, 12, 64, 1024});
  const ModelConfig llama = config_of("llama");
  CHECK(llama.family == attn::lab::Family::Llama);
  CHECK(llama.norm_epsilon == 1e-6);
  CHECK(llama.activation == Activation::Silu);
  CHECK(llama.rope->rope().frequencies() == Rope{{128, 10000.0}}.frequencies());
  const ModelConfig gpt2 = config_of("gpt2");
  CHECK(gpt2.family == attn::lab::Family::Gpt2);
  CHECK(gpt2.norm_epsilon == 1e-5);
  CHECK(gpt2.activation == Activation::GeluTanh);
  CHECK_FALSE(gpt2.rope);
}

TEST_CASE("head counts and sizes follow each model type's rule") {
  const std::string wide = R"("num_attention_heads": 64)";
  CHECK(config_of("llama", wide).kv_heads == 64);
  CHECK(config_of("qwen2", wide).kv_heads == 32);
  CHECK(config_of("mistral", wide + R"(, "num_key_value_heads": null)").kv_heads == 64);
  CHECK(config_of("qwen2", wide).head_dim == 64);
  CHECK(config_of("qwen3", wide).head_dim == 128);
  CHECK(config_of("llama", R"("head_dim": 16, "num_hidden_layers": 2)").scales == std::vector{0.25, 0.25});
}

TEST_CASE("bias keys count only for the model types that have them") {
  const std::string biases = R"("attention_bias": true, "mlp_bias": true)";
  CHECK(flags_of(config_of("llama")) == ".....");
  CHECK(flags_of(config_of("llama", biases)) == "###..");
  CHECK(flags_of(config_of("mistral", biases)) == ".....");
  CHECK(flags_of(config_of("qwen2", biases)) == "#....");
  CHECK(flags_of(config_of("qwen3", biases)) == "##.#.");
  CHECK(flags_of(config_of("qwen3", R"("tie_word_embeddings": true)")) == "...##");
  CHECK(flags_of(config_of("gpt2")) == "###.#");
}

TEST_CASE("GPT-2 has its own spellings and softmax scales") {
  const std::string small = R"("n_embd": 32, "n_head": 2, "n_layer": 2, "n_positions": 9, )";
  CHECK(sizes_of(config_of("gpt2", small + R"("n_inner": null)")) == Ids{50257, 32, 128, 2, 2, 2, 16, 9});
  CHECK(config_of("gpt2", small + R"("n_inner": 7)").intermediate_size == 7);
  CHECK(config_of("gpt2", small + R"("hidden_size": 64)").hidden_size == 64);
  CHECK(config_of("gpt2", small + R"("scale_attn_weights": false)").scales == std::vector{1.0, 1.0});
  CHECK(config_of("gpt2", small + R"("scale_attn_by_inverse_layer_idx": true)").scales ==
        std::vector{0.25, 0.125});
  CHECK(config_of("gpt2", R"("activation_function": "gelu")").activation == Activation::Gelu);
  CHECK(config_of("gpt2", R"("activation_function": "relu")").activation == Activation::Relu);
}

TEST_CASE("sliding windows are resolved per layer") {
  const auto windows = [](const std::string& type, const std::string& members) {
    return config_of(type, R"("num_hidden_layers": 3)" + members).windows;
  };
  const std::string on = R"(, "use_sliding_window": true, "sliding_window": 5, "max_window_layers": 1)";
  const std::string types =
      R"(, "layer_types": ["sliding_attention", "full_attention", "sliding_attention"])";
  CHECK(windows("mistral", "") == Windows{4096, 4096, 4096});
  CHECK(windows("mistral", R"(, "sliding_window": null)") == Windows(3));
  CHECK(windows("mistral", on + types) == Windows{5, kFull, 5});
  CHECK(windows("qwen2", R"(, "sliding_window": 5, "max_window_layers": 0)") == Windows(3));
  CHECK(windows("qwen2", on) == Windows{kFull, 5, 5});
  CHECK(windows("qwen3", on + types) == Windows{5, kFull, 5});
  CHECK(windows("llama", on) == Windows(3));
  CHECK(windows("gpt2", "") == Windows(3));
  check_refused("qwen2", R"("num_hidden_layers": 3)" + types, "no sliding window is on");
  check_refused("mistral", R"("num_hidden_layers": 2)" + types, "a list of 2 names");
}

TEST_CASE("both spellings of the RoPE keys give the same rotation") {
  const auto rope = [](const std::string& members) {
    return config_of("llama", members).rope->rope().frequencies();
  };
  const std::string ramp = R"("factor": 8, "low_freq_factor": 1.0, "high_freq_factor": 4.0)";
  const std::string length = R"("original_max_position_embeddings": )";
  const std::string older = R"("rope_scaling": {"type": "llama3", )" + ramp + "," + length + "8192}";
  const std::string newer =
      R"("rope_parameters": {"rope_type": "llama3", "type": "yarn", "rope_theta": 5e5, )" + ramp + "," +
      length + "8192}";
  const auto llama31 = Rope{{128, 500000.0}, Llama3{8.0, 1.0, 4.0, 8192}}.frequencies();
  CHECK(rope(older + R"(, "rope_theta": 500000)") == llama31);
  CHECK(rope(newer + R"(, "rope_theta": 7, "rope_scaling": null)") == llama31);
  CHECK(rope(older + "," + newer + R"(, "rope_theta": 500000)") == llama31);
  CHECK(rope(newer + "," + length + "64") == Rope{{128, 5e5}, Llama3{8.0, 1.0, 4.0, 64}}.frequencies());
  CHECK(rope(R"("rope_scaling": {"type": "llama3", )" + ramp + "}") ==
        Rope{{128, 1e4}, Llama3{8.0, 1.0, 4.0, 2048}}.frequencies());
  CHECK(rope(R"("rope_theta": 1e5, "rope_scaling": {})") == Rope{{128, 1e5}}.frequencies());
  check_refused("llama", older + "," + newer, "rope_scaling and rope_parameters");
}

TEST_CASE("special tokens come from both files, and those outside the vocabulary are dropped") {
  const ModelConfig both = config_of("llama", R"("bos_token_id": 9, "eos_token_id": 7, "pad_token_id": -1)",
                                     R"({"bos_token_id": 4, "eos_token_id": [7, 3, 32000, -1]})");
  CHECK(both.bos_token == 9);
  CHECK(both.eos_tokens == Ids{3, 7});
  CHECK(config_of("llama").bos_token == 1);
  CHECK(config_of("llama").eos_tokens == Ids{2});
  CHECK(config_of("llama", "", R"({"bos_token_id": 4})").bos_token == 4);
  CHECK(config_of("llama", R"("eos_token_id": null)").eos_tokens.empty());
  CHECK_FALSE(config_of("qwen2").bos_token);
  CHECK_FALSE(config_of("gpt2", R"("vocab_size": 99, "bos_token_id": 50256)").bos_token);
  CHECK(config_of("gpt2", R"("vocab_size": 99)").eos_tokens.empty());
  check_error_line<FileError>([] { config_of("llama", "", R"({"eos_token_id": ["</s>"]})"); },
                              {"generation_config.json: eos_token_id is"});
}

TEST_CASE("a model that the decoder would get wrong is refused by name") {
  check_refused("gemma2", "", R"(model_type is "gemma2", which is not supported)");
  check_refused("llama", R"("rope_scaling": {"rope_type": "axial"})", R"(rope_scaling.rope_type is "axial")");
  check_refused("llama", R"("rope_scaling": {"type": "mrope"})", R"(rope_scaling.type is "mrope")");
  check_refused("llama", R"("no_rope_layers": [1, 0])", "no_rope_layers is [1,0]");
  check_refused("llama", R"("rope_local_base_freq": 100)", "rope_local_base_freq is 100");
  check_refused("llama", R"("rotary_pct": 0.5)", "rotary_pct is 0.5");
  check_refused("gpt2", R"("alibi": true)", "alibi is true");
  check_refused("qwen2", R"("rope_parameters": {"mrope_section": [16, 24, 24]})", "mrope_section");
  check_refused("qwen2", R"("rope_parameters": {"full_attention": null})", "rope_parameters.full_attention");
  check_refused("llama", R"("partial_rotary_factor": 0.5)", "partial_rotary_factor is 0.5");
  check_refused("llama", R"("quantization_config": {"quant_method": "awq"})", "quantization_config");
  check_refused("llama", R"("quantization": {"bits": 4})", "quantization is");
  check_refused("llama", R"("hidden_act": "relu2")", R"(hidden_act is "relu2")");
  check_refused("llama", R"("is_causal": false)", "is_causal");
  check_refused("llama", R"("per_layer_config": {"0": {"head_dim": 2}})", "per_layer_config");
  check_refused("llama", R"("auto_map": {"AutoModelForCausalLM": "own.Model"})", "own Python code");
  check_refused("qwen3", R"("num_hidden_layers": 1, "layer_types": ["linear"])", R"("linear" is not)");
  check_refused("gpt2", R"("add_cross_attention": true)", "add_cross_attention");
  check_refused("gpt2", R"("pruned_heads": {"0": [1]})", "pruned_heads");
  CHECK(config_of("gpt2", R"("add_cross_attention": false, "pruned_heads": {})").layers == 12);
}

TEST_CASE("every rope_type's tables, read from config.json, are transformers'") {
  const auto fixture =
      attn::lab::detail::read_json(std::filesystem::path(ATTN_FIXTURES) / "rope_configs.json");
  REQUIRE(fixture["cases"].size() == 90);
  for (const nlohmann::json& expected : fixture["cases"]) {
    const std::string file = expected["config"].dump();
    CAPTURE(file);
    const auto config = positions_of(file, expected["vision"] == true ? Tower::Vision : Tower::Text);
    CHECK(config.max_positions == expected["max_positions"].get<std::int64_t>());
    REQUIRE(config.rope.size() == expected["layers"].size());
    for (std::size_t layer = 0; layer < config.rope.size(); ++layer) {
      CAPTURE(layer);
      const nlohmann::json& table = expected["tables"][expected["layers"][layer].get<std::size_t>()];
      REQUIRE(config.rope[layer].has_value() == table.is_object());
      if (config.rope[layer]) check_rope_table(*config.rope[layer], table, fixture);
    }
  }
}

TEST_CASE("RoPE may differ by layer type, and null is none") {
  const std::string layers = R"({"model_type": "qwen3", "head_dim": 4, "num_hidden_layers": 2, )";
  const std::string types = R"("layer_types": ["sliding_attention", "full_attention"], )";
  const std::string sliding = R"("rope_parameters": {"sliding_attention": {"rope_theta": 16})";
  const auto config = positions_of(layers + types + sliding + R"(, "full_attention": null}})");
  CHECK(config.rope[0]->rope().frequencies() == std::vector{1.0, 0.25});
  CHECK_FALSE(config.rope[1]);
  check_positions_refused(layers + types + sliding + "}}", "rope_parameters.full_attention is missing");
  check_positions_refused(layers + sliding + "}}", "layer_types is missing");
}

TEST_CASE("unusual position keys count where they do in transformers") {
  const auto read = [](const std::string& type, const std::string& members) {
    return positions_of(R"({"model_type": ")" + type + R"(", )" + members + "}");
  };
  CHECK(read("gpt_oss", R"("rope_parameters": {})").rope[0]->rope().frequencies() ==
        Rope{{64, 1.5e5}}.frequencies());
  const std::string lengths = R"("n_positions": 3, "max_seq_len": 5)";
  CHECK(read("llama", lengths).max_positions == 2048);
  CHECK(read("gptj", lengths).max_positions == 3);
  CHECK(read("mpt", lengths).max_positions == 5);
  const auto few = read("smollm3", R"("num_hidden_layers": 2, "no_rope_layers": [1, 0, 1, 1])").rope;
  CHECK((few.size() == 2 && few[0] && !few[1]));
  CHECK(read("qwen2_vl", R"("rope_theta": 7, "text_config": {"rope_theta": 7})").rope[0]->options.base == 7);
  CHECK(read("llama",
             R"("rope_scaling": {"type": "linear", "factor": 4, "original_max_position_embeddings": 512})")
            .rope[0]
            ->trained_length == 512);
  CHECK(read("mistral", R"("head_dim": 8)").rope[0]->window == 4096);
}

TEST_CASE("BLOOM, MPT and Falcon have ALiBi, whose slopes Falcon scales with its logits") {
  const std::vector slopes{1.0 / 16, 1.0 / 256, 1.0 / 4};
  const auto bloom = positions_of(R"({"model_type": "bloom", "n_embed": 48, "n_head": 3, "n_layer": 1})");
  CHECK(bloom.alibi->slopes() == slopes);
  CHECK_FALSE(bloom.rope.at(0));
  CHECK(positions_of(R"({"model_type": "mpt", "d_model": 48, "n_heads": 3, "attn_config": {"alibi": true}})")
            .alibi->slopes() == slopes);
  const auto falcon =
      positions_of(R"({"model_type": "falcon", "hidden_size": 48, "num_attention_heads": 3, "alibi": true})");
  CHECK(falcon.alibi->slopes() == std::vector{1.0 / 64, 1.0 / 1024, 1.0 / 16});
  CHECK_FALSE(falcon.rope.at(0));
  CHECK_FALSE(positions_of(R"({"model_type": "falcon"})").alibi);
}

TEST_CASE("T5's keys make the bias of either stack") {
  const auto t5 = *positions_of(R"({"model_type": "t5", "num_heads": 1, "relative_attention_num_buckets": 8,
                                    "relative_attention_max_distance": 32})")
                       .t5;
  const auto buckets = tensor({8, 1}, {0, 1, 2, 3, 4, 5, 6, 7});
  // Distance 12 is in bucket 2 + floor(2 ln 6 / ln 16) of 4, and 4 + floor(4 ln 3 / ln 8) of 8.
  CHECK(t5.encoder_bias(buckets)(0.0F, {.q_pos = 12}) == 3);
  CHECK(t5.encoder_bias(buckets)(0.0F, {.k_pos = 12}) == 7);
  CHECK(t5.decoder_bias(buckets)(0.0F, {.q_pos = 12}) == 6);
  CHECK(t5.decoder_bias(buckets)(0.0F, {.k_pos = 12}) == 0);
  check_error_line<attn::ShapeError>([&] { return t5.encoder_bias(buckets.view().transposed(0, 1)); },
                                     {"[8, 1]"});
  const auto usual = *positions_of(R"({"model_type": "mt5"})").t5;
  CHECK(std::vector{usual.buckets, usual.heads, usual.max_distance} == std::vector<std::int64_t>{32, 6, 128});
}

TEST_CASE("added positions follow the model's type") {
  const auto learned = [](const std::string& type) {
    const auto table = *positions_of(R"({"model_type": ")" + type + R"("})").learned;
    return std::vector{table.rows, table.width, table.offset};
  };
  using Sizes = std::vector<std::int64_t>;
  CHECK(learned("gpt2") == Sizes{1024, 768, 0});
  CHECK(learned("gpt_neo") == Sizes{2048, 2048, 0});
  CHECK(learned("bert") == Sizes{512, 768, 0});
  CHECK(learned("roberta") == Sizes{512, 768, 2});
  CHECK(learned("opt") == Sizes{2050, 768, 2});
  const auto opt =
      *positions_of(R"({"model_type": "opt", "max_position_embeddings": 3, "hidden_size": 12})").learned;
  CHECK(opt.encoder(attn::Tensor<float>({5, 12})).length() == 3);
  check_error_line<attn::ShapeError>([&] { return opt.encoder(attn::Tensor<float>({3, 12})); }, {"[5, 12]"});
  CHECK(positions_of(R"({"model_type": "marian"})").sinusoidal->split);
}

TEST_CASE("position keys that are impossible, or that transformers would ignore, are named") {
  const auto check = [](const std::string& type, const std::string& members, std::string_view cause) {
    check_positions_refused(R"({"model_type": ")" + type + R"(", )" + members + "}", cause);
  };
  check("mamba", R"("hidden_size": 8)", R"(model_type is "mamba")");
  check("llama", R"("rope_scaling": {"type": "linear", "factor": 0.5})", "rope_scaling.factor is 0.5");
  check("llama", R"("rope_scaling": {"type": "dynamic"})", "rope_scaling.factor is missing");
  check("llama", R"("rope_scaling": {"type": "yarn", "beta_slow": 64})", "beta_slow 64");
  check("llama", R"("rope_scaling": {"type": "su", "short_factor": [1]})", "a list of 64 numbers");
  check("llama",
        R"("rope_scaling": {"type": "dynamic", "factor": 2}, "rope_parameters": {"rope_type": "default"})",
        "different rotations");
  check("phi", R"("partial_rotary_factor": 0.3)", "19 dimensions turn");
  check("gemma3_text", R"("rope_parameters": {"rope_type": "linear", "factor": 8})", "an object each");
  check("llama", R"("rope_scaling": {"type": "yarn", "truncate": null})", "truncate is null");
  check("llama", R"("rope_scaling": {"typ": "linear", "factor": 4})", "rope_scaling.rope_type is missing");
  for (const char* type : {"phi", "stablelm", "glm"})
    check(type, R"("partial_rotary_factor": null)", "partial_rotary_factor is null");
  check("deepseek_v3", R"("rope_scaling": {"type": "linear", "factor": 2, "mscale_all_dim": 1})",
        "mscale_all_dim is 1");
  check("gemma3", R"("text_config": {"head_dim": 8}, "rope_scaling": {"rope_type": "linear", "factor": 8})",
        "move it into text_config");
  check("glm", R"("head_dim": null)", "head_dim is null");
  check("deepseek_v3", R"("head_dim": 16)", "expected qk_rope_head_dim, 64");
  check("gemma3_text", R"("original_max_position_embeddings": 64, "rope_parameters": {"full_attention": {}})",
        "belongs in that type's object");
  check("gptj", R"("rotary_dim": 512)", "rotary_dim is 512");
  check("smollm3", R"("no_rope_layers": [1, 0])", "a list of 36 integers");
  check("qwen2_vl", R"("rope_scaling": {"mrope_section": [1, 2, 3]})", "whose sum is 64");
  check("qwen2_vl", R"("rope_scaling": {"mrope_interleaved": true})", "mrope_interleaved is true");
  check("mpt", R"("attn_config": {"alibi": false})", "attn_config.alibi is false");
  check("mpt", R"("attn_config": {"alibi_bias_max": 16})", "alibi_bias_max is 16");
  check("t5", R"("relative_attention_max_distance": 16)", "relative_attention_max_distance is 16");
  check("bert", R"("position_embedding_type": "relative_key")", "position_embedding_type");
  check_error_line<FileError>([] { positions_of(R"({"model_type": "llama"})", Tower::Vision); },
                              {"vision tower"});
  const auto axial = *positions_of(R"({"model_type": "qwen2_vl"})", Tower::Vision).rope[0];
  check_error_line<attn::ArgumentError>([&] { return axial.rope(); }, {"axial_rope"});
}

TEST_CASE("absurd config values are named with what was expected") {
  check_refused("llama", R"("num_attention_heads": 0)",
                "num_attention_heads is 0; expected an integer from 1");
  check_refused("llama", R"("hidden_size": -64)", "hidden_size is -64");
  check_refused("llama", R"("hidden_size": 64.5)", "hidden_size is 64.5");
  check_refused("llama", R"("hidden_size": "6\n4")", "hidden_size is");
  check_refused("llama", R"("num_hidden_layers": 1000000000)", "num_hidden_layers is 1000000000");
  check_refused("llama", R"("vocab_size": 18446744073709551615)", "vocab_size is 18446744073709551615");
  check_refused("llama", R"("num_key_value_heads": 5)", "a divisor of num_attention_heads, 32");
  check_refused("llama", R"("hidden_size": 100)", "100 does not divide evenly among 32 heads");
  check_refused("llama", R"("head_dim": 7)", "head_dim is 7");
  check_refused("llama", R"("rms_norm_eps": -1e-6)", "rms_norm_eps is -1e-06");
  check_refused("llama", R"("rope_theta": 0)", "rope_theta is 0");
  check_refused("llama", R"("rope_scaling": 4)", "rope_scaling is 4; expected an object");
  check_refused("llama", R"("rope_scaling": {"type": "llama3"})", "rope_scaling.factor is missing");
  check_refused(
      "llama",
      R"("rope_scaling": {"type": "llama3", "factor": 2, "low_freq_factor": 4, "high_freq_factor": 4})",
      "more than low_freq_factor");
  check_refused("llama", R"("mlp_bias": 1)", "mlp_bias is 1; expected true or false");
  check_refused("llama", R"("hidden_act": [])", "expected a string");
  check_refused("mistral", R"("sliding_window": 0)", "sliding_window is 0");
  check_refused("gpt2", R"("n_head": 7)", "among 7 heads");
}

TEST_CASE("a folder without a usable config.json says what it holds") {
  const TempDir folder;
  const auto read = [&] { read_config(folder.path()); };
  check_error_line<FileError>([&] { read_config(folder.path() / "absent"); }, {"absent: ", "model folder"});
  check_error_line<FileError>(read, {"config.json: cannot be opened"});
  const auto gguf = folder.write("tiny.gguf", "GGUF");
  check_error_line<FileError>(read, {"tiny.gguf, a GGUF file"});
  check_error_line<FileError>([&] { read_config(gguf); }, {"tiny.gguf: is a file"});
  folder.write("config.json", "[1]");
  check_error_line<FileError>(read, {"config.json: holds [1]; expected a JSON object"});
  folder.write("config.json", "{}");
  check_error_line<FileError>(read, {"model_type is missing"});
}

}  // namespace lab_config_test
