// The position encoders that `read_positions` finds in any model's config.json.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/config.hpp"
#include "support/error_line.hpp"
#include "support/temp_dir.hpp"
#include "support/tensors.hpp"

namespace lab_read_positions_test {

using attn::lab::FileError;
using attn::lab::Tower;
using attn::position::Rope;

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

}  // namespace lab_read_positions_test
