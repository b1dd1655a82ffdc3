// The decoder and its experiments against transformers. tests/scripts/make_model_fixtures.py made the
// answers. `Cuda` is emulated here.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "attn/cuda.hpp"
#include "attn/lab/compare.hpp"
#include "attn/lab/eviction.hpp"
#include "attn/lab/inference.hpp"
#include "support/error_line.hpp"
#include "support/real_model.hpp"
#include "support/temp_dir.hpp"
#include "support/tensors.hpp"

namespace {

namespace fs = std::filesystem;
namespace lab = attn::lab;
using Ids = std::vector<std::int32_t>;

fs::path fixture(const std::string& name) { return fs::path(ATTN_FIXTURES) / "models" / name; }

Ids read_ids(const lab::detail::Safetensors& file, const char* name) {
  Ids ids;
  for (const float id : file.read(name)) ids.push_back(static_cast<std::int32_t>(id));
  return ids;
}

lab::detail::Safetensors answers(const std::string& name) {
  return lab::detail::Safetensors(fixture(name) / "expected.safetensors");
}

/// A copy of a fixture whose config.json has these fields changed.
void copy_with(const TempDir& folder, const std::string& name, const nlohmann::json& changes) {
  fs::copy(fixture(name), folder.path());
  fs::remove(folder.path() / "generation_config.json");
  nlohmann::json config = lab::detail::read_json(folder.path() / "config.json");
  config.update(changes);
  folder.write("config.json", config.dump());
}

void check_real_model(const std::string& hub_name, const std::string& answer_file) {
  const auto folder = real_model(hub_name);
  if (!folder) return;
  const lab::detail::Safetensors expected(fixture("real") / answer_file);
  const lab::Decoder model(attn::Cpu{}, *folder);
  const Ids ids = read_ids(expected, "ids");
  auto cache = model.cache();
  const auto logits = model(ids, cache);
  const Ids columns = read_ids(expected, "columns");
  const Ids top = read_ids(expected, "top");
  std::vector<double> sampled;
  std::vector<double> top_logits;
  std::vector<double> normalisers;
  for (std::int64_t row = 0; row < logits.extent(0); ++row) {
    for (const std::int32_t column : columns) sampled.push_back(logits(row, column));
    top_logits.push_back(logits(row, top[static_cast<std::size_t>(row)]));
    normalisers.push_back(lab::log_sum_exp(lab::detail::logit_row(logits, row)));
  }
  CHECK(max_gap(expected.read("logits"), sampled) <= 1e-3);
  CHECK(max_gap(expected.read("top_logit"), top_logits) <= 1e-3);
  CHECK(max_gap(expected.read("lse"), normalisers) <= 1e-3);
  CHECK(lab::generate(model, std::span(ids).first(64), {.max_tokens = 32, .stop_on_eos = false}) ==
        read_ids(expected, "greedy"));
}

template <class B>
attn::Tensor<float> logits_of(const lab::Decoder<B>& model, std::span<const std::int32_t> ids) {
  auto cache = model.cache();
  return model(ids, cache);
}

template <class B>
lab::Decoder<B> load_with(const B& backend, const std::string& name, const nlohmann::json& changes) {
  const TempDir folder;
  copy_with(folder, name, changes);
  return {backend, folder.path()};
}

/// A user's rotation: heads of 8 dimensions, slower in each further KV head if `spread` is above 0.
struct OwnTurn {
  double base;
  double spread = 0;
  double factor = 1;

  ATTN_HD static attn::Pairing pairing() { return {8}; }
  ATTN_HD double attention_factor() const { return factor; }
  ATTN_HD double angle(std::int32_t pair, attn::RotarySite site) const {
    return site.position * std::pow(base, -pair / 4.0) / (1 + spread * site.kv_head);
  }
};

/// Reads all that eviction takes from a spec.
struct ReadsTheSpec {
  bool within_cache;

  attn::Needs needs() const {
    return {.queries = 3, .recent_mass = true, .state = true, .within_cache = within_cache};
  }

  template <class Token>
  ATTN_HD float operator()(const Token& token) const {
    float sum = token.recent_mass();
    for (std::int32_t c = 0; c < token.dim(); ++c) {
      sum += token.key(c) * token.query(1, c % 3, c) + token.unrotated_key(c);
    }
    token.set_state(sum);
    return sum;
  }
};

}  // namespace

TEST_CASE_TEMPLATE("each family's logits and greedy text are transformers', whole or token by token", B,
                   attn::Cpu, attn::Reference, attn::Cuda) {
  for (const std::string name : {"llama", "smollm2", "qwen2", "qwen3", "mistral", "gpt2"}) {
    CAPTURE(name);
    const auto expected = answers(name);
    const auto logits = expected.read("logits");
    const Ids ids = read_ids(expected, "ids");
    const lab::Decoder model(B{}, fixture(name));
    auto whole = model.cache();
    CHECK(max_gap(model(ids, whole), logits) <= 2e-4);
    auto stepwise = model.cache();
    CHECK(max_gap(lab::prefill(model, std::span(ids).first(30), stepwise), logits.view().slice(0, 29, 1)) <=
          2e-4);
    for (std::int64_t i = 30; i < 40; ++i) {
      CHECK(max_gap(model({ids.data() + i, 1}, stepwise), logits.view().slice(0, i, 1)) <= 2e-4);
    }
    CHECK(lab::generate(model, ids, {.max_tokens = 12, .stop_on_eos = false}) ==
          read_ids(expected, "greedy"));
  }
}

TEST_CASE("each family's prefill, eviction and decode on the device match Cpu's") {
  for (const std::string name : {"llama", "smollm2", "qwen2", "qwen3", "mistral", "gpt2"}) {
    CAPTURE(name);
    const Ids ids = read_ids(answers(name), "ids");
    const lab::Decoder on_host(attn::Cpu{}, fixture(name));
    const lab::Decoder on_device(attn::Cuda{}, fixture(name));
    auto host_cache = on_host.cache({.mass = true});
    auto device_cache = on_device.cache({.mass = true});
    const auto prompt = std::span(ids).first(30);
    CHECK(max_gap(on_device(prompt, device_cache), on_host(prompt, host_cache)) <= 2e-4);
    on_host.evict(host_cache, attn::select::H2O{}, attn::select::Count{12});
    on_device.evict(device_cache, attn::select::H2O{}, attn::select::Count{12});
    CHECK(elements(device_cache.back().positions()) == elements(host_cache.back().positions()));
    for (std::size_t i = 30; i < 34; ++i) {
      const auto token = std::span(ids).subspan(i, 1);
      CHECK(max_gap(on_device(token, device_cache), on_host(token, host_cache)) <= 2e-4);
    }
  }
}

TEST_CASE("the default model's logits over 512 tokens, and its greedy text, are transformers'" *
          doctest::test_suite("real-model")) {
  check_real_model(std::string(lab::kDefaultModel), "smollm2.safetensors");
}

TEST_CASE("GPT-2's logits over 512 tokens, and its greedy text, are transformers'" *
          doctest::test_suite("real-model")) {
  check_real_model("openai-community/gpt2", "gpt2.safetensors");
}

TEST_CASE("perplexity follows from transformers' logits, and chunks do not change it") {
  const auto loss_of = [](const attn::Tensor<float>& logits, const Ids& ids) {
    double loss = 0;
    for (std::int64_t row = 0; row + 1 < std::ssize(ids); ++row) {
      double total = 0;
      for (std::int64_t id = 0; id < logits.extent(1); ++id) total += std::exp(double{logits(row, id)});
      loss += std::log(total) - logits(row, ids[static_cast<std::size_t>(row + 1)]);
    }
    return loss / static_cast<double>(ids.size() - 1);
  };
  const lab::Decoder model(attn::Cpu{}, fixture("smollm2"));
  Ids ids = read_ids(answers("smollm2"), "ids");
  CHECK(std::log(lab::perplexity(model, ids)) ==
        doctest::Approx(loss_of(answers("smollm2").read("logits"), ids)));
  while (ids.size() < 1025) ids.push_back(static_cast<std::int32_t>(ids.size() * 7 % 300));
  auto cache = model.cache();
  CHECK(std::log(lab::perplexity(model, ids)) == doctest::Approx(loss_of(model(ids, cache), ids)));
}

TEST_CASE("generation stops on any of the EOS tokens") {
  const Ids greedy = read_ids(answers("llama"), "greedy");
  const auto stop = std::find(greedy.begin(), greedy.end(), greedy[4]);
  const TempDir folder;
  copy_with(folder, "llama", {{"eos_token_id", {greedy[11], greedy[4]}}});
  REQUIRE(std::find(greedy.begin(), stop, greedy[11]) == stop);
  CHECK(lab::generate(lab::Decoder(attn::Cpu{}, folder.path()), read_ids(answers("llama"), "ids")) ==
        Ids(greedy.begin(), stop));
}

TEST_CASE("weights that disagree with the configuration are refused, not ignored or invented") {
  const auto load = [](const std::string& name, const nlohmann::json& changes) {
    return [=] { return load_with(attn::Cpu{}, name, changes); };
  };
  check_error_line<lab::FileError>(load("llama", {{"attention_bias", false}}),
                                   {"k_proj.bias", "does not use"});
  check_error_line<lab::FileError>(load("smollm2", {{"num_hidden_layers", 2}}),
                                   {"layers.2.", "does not use"});
  check_error_line<lab::FileError>(load("smollm2", {{"num_hidden_layers", 4}}),
                                   {"has no tensor", "layers.3."});
  check_error_line<lab::FileError>(load("smollm2", {{"tie_word_embeddings", false}}),
                                   {"has no tensor", "lm_head"});
  // A stored head wins over the flag, as in transformers.
  const auto tied = load("llama", {{"tie_word_embeddings", true}})();
  auto cache = tied.cache();
  CHECK(max_gap(tied(read_ids(answers("llama"), "ids"), cache), answers("llama").read("logits")) <= 2e-4);
}

TEST_CASE("NaN weights, foreign ids and too many positions are errors that leave the cache as it was") {
  const TempDir folder;
  copy_with(folder, "gpt2", nlohmann::json::object());
  std::string bytes = lab::detail::read_file(folder.path() / "model.safetensors", 1U << 24U);
  folder.write("model.safetensors", bytes.replace(bytes.size() - 4, 4, 4, '\xFF'));
  const lab::Decoder damaged(attn::Cpu{}, folder.path());
  auto cache = damaged.cache();
  check_error_line<lab::FileError>([&] { damaged(Ids{1, 2}, cache); }, {"NaN"});
  check_error_line<attn::ArgumentError>([&] { damaged(Ids{1, 99999}, cache); }, {"99999"});
  check_error_line<attn::ArgumentError>([&] { damaged(Ids(513, 1), cache); }, {"513", "512 positions"});
  CHECK(cache.front().seen() == 0);
}

TEST_CASE("an eviction row is the KL after eviction, worked out here step by step") {
  const lab::Decoder model(attn::Cpu{}, fixture("llama"));
  const Ids text = read_ids(answers("llama"), "ids");
  const attn::select::SnapKv snap{.window = 4};
  const auto rows = lab::compare_eviction<attn::Cpu>(
      model, text, {{"snapkv", snap}, {"streaming", attn::select::StreamingLlm{}}},
      {.context = 30, .continuation = 6, .samples = 2, .keep = {0.4, 1}, .bos = 1});
  REQUIRE(rows.size() == 4);

  std::vector<double> samples;
  for (const int start : {0, 5}) {
    Ids ids{1};
    ids.insert(ids.end(), text.begin() + start, text.begin() + start + 35);
    auto full = model.cache();
    const auto truth = model(ids, full, 6);
    auto cache = model.cache(snap.needs());
    model(std::span(ids).first(30), cache);
    model.evict(cache, snap, attn::select::Count{12});
    double sum = 0;
    for (std::int64_t i = 0; i < 6; ++i) {
      const auto logits = model({ids.data() + 30 + i, 1}, cache);
      sum += lab::kl_divergence(lab::detail::logit_row(truth, i), lab::detail::logit_row(logits, 0));
    }
    samples.push_back(sum / 6);
  }
  CHECK(samples[0] > 0.01);
  CHECK(rows[0].kl.mean == doctest::Approx((samples[0] + samples[1]) / 2).epsilon(1e-4));
  CHECK(rows[0].kl.low == doctest::Approx(std::fmin(samples[0], samples[1])).epsilon(1e-4));
  const lab::ModelConfig& config = model.config();
  const std::int64_t token_bytes = config.layers * config.kv_heads * (2 * config.head_dim * 4 + 4);
  CHECK(rows[0].cache.total() == 12 * token_bytes);
  CHECK(rows[0].full_cache.total() == 30 * token_bytes);
  for (const std::size_t whole : {1U, 3U}) {
    CHECK(rows[whole].kl.high == 0);
    CHECK(rows[whole].top1 == 1);
  }
}

TEST_CASE_TEMPLATE("a scaled model's long text gives transformers' single pass", B, attn::Cpu,
                   attn::Reference, attn::Cuda) {
  const auto expected = answers("scaled");
  const Ids ids = read_ids(expected, "ids");
  const Ids rows = read_ids(expected, "rows");
  const nlohmann::json all_changes = lab::detail::read_json(fixture("scaled") / "changes.json");
  for (const std::string name : {"linear", "dynamic", "yarn", "longrope"}) {
    if (!std::same_as<B, attn::Cpu> && name != "longrope") continue;  // the other two are slow here
    CAPTURE(name);
    const auto model = load_with(B{}, "llama", all_changes[name]);
    const auto logits = expected.read(name + ".logits");
    auto cache = model.cache();
    CHECK(max_gap(lab::prefill(model, ids, cache), logits.view().slice(0, 7, 1)) <= 2e-4);
    if (std::same_as<B, attn::Cuda>) continue;
    CHECK(max_gap(expected.read(name + ".losses"), lab::token_losses(model, ids)) <= 2e-4);
    const auto whole = logits_of(model, ids);
    for (std::size_t i = 0; i < rows.size(); ++i) {
      CHECK(max_gap(whole.view().slice(0, rows[i], 1),
                    logits.view().slice(0, static_cast<std::int64_t>(i), 1)) <= 2e-4);
    }
    CHECK(lab::compare(model, model, ids).changed_perplexity == lab::perplexity(model, ids));
  }
}

TEST_CASE_TEMPLATE("replacing policies with themselves gives the same bits", B, attn::Cpu, attn::Reference,
                   attn::Cuda) {
  for (const std::string name : {"llama", "qwen2", "gpt2"}) {
    CAPTURE(name);
    const Ids ids = read_ids(answers(name), "ids");
    const lab::Decoder model(B{}, fixture(name));
    const auto logits = logits_of(model, ids);
    auto changed = model;
    changed.replace_all([](auto spec) { return spec; });
    if (name == "gpt2") {
      changed.replace_added_positions(model.learned_positions());
    } else {
      changed.replace(1, model.spec(1).without_position().position(model.config().rope->rope()));
    }
    CHECK(same_bits(logits_of(changed, ids), logits));
    CHECK(same_bits(logits_of(model.pooled(model.config().kv_heads), ids), logits));
  }
}

TEST_CASE_TEMPLATE("a model changed layer by layer into another gives transformers' logits for that one", B,
                   attn::Cpu, attn::Reference, attn::Cuda) {
  // The fixture has base 10,000, and a window of 7 in all layers but the first.
  const auto model =
      load_with(B{}, "qwen2", {{"rope_parameters", {{"rope_theta", 50}}}, {"sliding_window", 3}});
  const Ids ids = read_ids(answers("qwen2"), "ids");
  const auto before = logits_of(model, ids);
  auto changed = model;
  changed.replace_all([](auto spec, std::int64_t layer) {
    return spec.without_position()
        .position(attn::position::Rope{{.dim = 8}})
        .without_mask()
        .mask(attn::mask::Window{layer == 0 ? 1000 : 7});
  });
  changed.replace(
      2,
      model.spec(2).without_position().position(OwnTurn{10000}).without_mask().mask(attn::mask::Window{7}));
  const auto expected = answers("qwen2").read("logits");
  CHECK(max_gap(logits_of(changed, ids), expected) <= 2e-4);
  CHECK(lab::generate(changed, ids, {.max_tokens = 12, .stop_on_eos = false}) ==
        read_ids(answers("qwen2"), "greedy"));
  CHECK(max_gap(before, expected) > 0.1);
  CHECK(same_bits(logits_of(model, ids), before));
}

TEST_CASE("a modifier acts in its own layer alone, and outlasts pooling") {
  const lab::Decoder model(attn::Reference{}, fixture("llama"));
  const Ids ids = read_ids(answers("llama"), "ids");
  auto modified = model;
  modified.replace(1, model.spec(1).score([](float score, attn::Site /*site*/) { return score / 2; }));
  auto scaled = model;
  scaled.replace(1, model.spec(1).scale(model.config().scales[1] / 2));
  CHECK(max_gap(logits_of(modified, ids), logits_of(scaled, ids)) <= 2e-5);
  CHECK(max_gap(logits_of(modified, ids), logits_of(model, ids)) > 0.1);

  auto pooled = model.pooled(1);
  CHECK(pooled.config().kv_heads == 1);
  CHECK(max_gap(logits_of(pooled, ids), logits_of(model, ids)) > 0.1);
  pooled.replace(1, model.spec(1).scale(model.config().scales[1] / 2));
  CHECK(max_gap(logits_of(modified.pooled(1), ids), logits_of(pooled, ids)) <= 2e-5);
}

TEST_CASE_TEMPLATE("eviction gives a scorer the changed layer's own rotation and mass", B, attn::Cpu,
                   attn::Reference, attn::Cuda) {
  const Ids ids = read_ids(answers("llama"), "ids");
  auto model = lab::Decoder(B{}, fixture("llama"));
  const auto own =
      model.spec(0).without_position().position(OwnTurn{.base = 30, .spread = 0.5, .factor = 1.2});
  const auto growing = model.spec(1).without_position().position(
      attn::position::Rope{{.dim = 8}, attn::position::DynamicNtk{.factor = 4, .trained_length = 8}});
  model.replace(0, own);
  model.replace(1, growing);
  for (const bool within_cache : {false, true}) {
    const ReadsTheSpec scorer{within_cache};
    auto cache = model.cache(scorer.needs());
    // The later rounds find gaps in the positions, and queries whose keys are gone.
    std::size_t first = 0;
    for (const std::size_t count : {20U, 1U, 9U}) {
      model(std::span(ids).subspan(first, count), cache);
      first += count;
      auto direct = cache;
      attn::select::evict(B{}, own, direct[0], scorer, attn::select::Count{9});
      attn::select::evict(B{}, growing, direct[1], scorer, attn::select::Count{9});
      model.evict(cache, scorer, attn::select::Count{9});
      for (const std::size_t layer : {0U, 1U}) {
        CHECK(elements(cache[layer].positions()) == elements(direct[layer].positions()));
        CHECK(max_gap(cache[layer].state(), direct[layer].state()) <= 1e-5);
      }
    }
  }
}

TEST_CASE_TEMPLATE("GPT-2's added positions can be stretched, exchanged and removed", B, attn::Cpu,
                   attn::Reference, attn::Cuda) {
  const lab::Decoder model(B{}, fixture("gpt2"));
  const Ids ids = {5, 9, 200, 7};
  const auto with = [&](auto encoder) {
    auto changed = model;
    changed.replace_added_positions(std::move(encoder));
    return changed;
  };
  const auto from_table = [&](const attn::Tensor<float>& table) {
    return logits_of(with(attn::position::Learned(attn::to(B{}, table))), ids);
  };
  attn::Tensor<float> table({4, 32});
  CHECK(same_bits(logits_of(with(attn::position::NoPe{}), ids), from_table(table)));

  for (int row = 0; row < 4; ++row) {
    for (int channel = 0; channel < 32; channel += 2) {
      const double angle = row * std::pow(1e4, -channel / 32.0);
      table(row, channel) = static_cast<float>(std::sin(angle));
      table(row, channel + 1) = static_cast<float>(std::cos(angle));
    }
  }
  const auto waves = with(attn::position::Sinusoidal{});
  CHECK(max_gap(logits_of(waves, ids), from_table(table)) <= 2e-5);
  CHECK(max_gap(logits_of(waves, ids), logits_of(model, ids)) > 0.1);
  CHECK_NOTHROW(waves.check_length(100000));
  auto cache = waves.cache();
  waves(std::span(ids).first(3), cache);
  const auto whole = logits_of(waves, ids);
  CHECK(max_gap(waves(std::span(ids).last(1), cache), whole.view().slice(0, 3, 1)) <= 2e-5);

  const auto stored = lab::Checkpoint(fixture("gpt2")).read("wpe.weight", {512, 32});
  for (int row = 0; row < 4; ++row) {
    for (int c = 0; c < 32; ++c) table(row, c) = (stored(row / 2, c) + stored((row + 1) / 2, c)) / 2;
  }
  const auto longer = with(model.learned_positions().stretched(B{}, 1023));
  CHECK(max_gap(logits_of(longer, ids), from_table(table)) <= 2e-5);
  CHECK_NOTHROW(longer.check_length(1023));
  check_error_line<attn::ArgumentError>([&] { longer.check_length(1024); }, {"position 1023"});
}

TEST_CASE("a replacement that cannot work is refused, and changes nothing") {
  auto model = lab::Decoder(attn::Cpu{}, fixture("llama"));
  const Ids ids = read_ids(answers("llama"), "ids");
  const auto before = logits_of(model, ids);
  check_error_line<attn::ArgumentError>([&] { return model.spec(-1); }, {"layer is -1", "0 to 2"});
  check_error_line<attn::ArgumentError>([&] { model.replace(3, model.spec(0)); }, {"layer is 3"});
  const auto too_wide_at_last = [](auto spec, std::int64_t layer) {
    return spec.without_position().position(attn::position::Rope{{.dim = 4 * (layer + 1)}});
  };
  check_error_line<attn::ShapeError>([&] { model.replace_all(too_wide_at_last); }, {"dim is 12"});
  check_error_line<attn::ArgumentError>([&] { return model.learned_positions(); }, {"llama"});
  const attn::position::Learned narrow(attn::Tensor<float>({9, 5}));
  check_error_line<attn::ShapeError>([&] { model.replace_added_positions(narrow); }, {"32 wide"});
  check_error_line<attn::ShapeError>([&] { return model.pooled(3); }, {"kv_heads is 3"});
  CHECK(same_bits(logits_of(model, ids), before));

  auto cache = model.cache();
  model(ids, cache);
  model.replace(2, model.spec(2).without_position().position(attn::position::Rope{{.dim = 8}}));
  check_error_line<attn::ArgumentError>([&] { model(ids, cache); }, {"rotation"});
  check_error_line<attn::ArgumentError>(
      [&] { model.evict(cache, attn::select::L2Norm{}, attn::select::Count{12}); }, {"rotation"});
  CHECK(cache.front().seen() == 40);
}

TEST_CASE("a comparison is worked out here from both models' whole logits") {
  const lab::Decoder model(attn::Cpu{}, fixture("llama"));
  auto changed = model;
  changed.replace(2, model.spec(2).without_mask().mask(attn::mask::Window{300}));
  const Ids ids = read_ids(answers("scaled"), "ids");
  const auto p = logits_of(model, ids);
  const auto q = logits_of(changed, ids);
  const auto check = [&](const lab::Difference& row, std::int64_t first, std::int64_t last) {
    std::vector<double> means(4);
    const auto count = static_cast<double>(last - first + 1);
    for (std::int64_t at = first; at <= last; ++at) {
      const auto one = lab::detail::logit_row(p, at);
      const auto other = lab::detail::logit_row(q, at);
      const auto next = static_cast<std::size_t>(ids[static_cast<std::size_t>(at + 1)]);
      means[0] += lab::kl_divergence(one, other) / count;
      means[1] += lab::detail::likeliest(one) == lab::detail::likeliest(other) ? 1 / count : 0;
      means[2] += (lab::log_sum_exp(one) - one[next]) / count;
      means[3] += (lab::log_sum_exp(other) - other[next]) / count;
    }
    CHECK(std::pair(row.first, row.last) == std::pair(first, last));
    CHECK(max_gap(means, std::vector{row.kl, row.top1, std::log(row.unchanged_perplexity),
                                     std::log(row.changed_perplexity)}) <= 1e-6);
  };
  const lab::Comparison result = lab::compare(model, changed, ids, {.bins = 3});
  REQUIRE(result.by_position.size() == 3);
  check(result, 0, 698);
  check(result.by_position[0], 0, 233);
  check(result.by_position[1], 234, 467);
  check(result.by_position[2], 468, 698);
  CHECK(result.by_position[0].kl <= 1e-9);
  CHECK(result.by_position[2].kl > 1e-3);
  CHECK(std::min(result.unchanged_seconds, result.changed_seconds) > 0);
  CHECK(lab::compare(model, model, Ids{1, 2}).by_position.size() == 1);
  check_error_line<attn::ArgumentError>([&] { return lab::compare(model, changed, Ids{1}); }, {"1 tokens"});
  check_error_line<attn::ArgumentError>([&] { return lab::compare(model, changed, ids, {.bins = 0}); },
                                        {"bins is 0"});
}

TEST_CASE("a mask or bias that reads indices, looks ahead or has the text's size sees the text in one call") {
  const lab::Decoder model(attn::Reference{}, fixture("llama"));
  const Ids text = read_ids(answers("scaled"), "ids");
  const auto ids = std::span(text).first(530);
  const auto with = [&](const auto& mask) {
    auto changed = model;
    changed.replace(0, model.spec(0).without_mask().mask(mask));
    return changed;
  };
  const auto top_left = with(attn::mask::CausalTopLeft{});
  CHECK(lab::compare(model, top_left, ids).kl == 0);
  auto cache = model.cache();
  const auto logits = logits_of(model, ids);
  CHECK(max_gap(lab::prefill(top_left, ids, cache), logits.view().slice(0, 529, 1)) <= 2e-5);

  // Only a first token that sees the last can be changed by it.
  const auto prefix = with(attn::mask::Prefix{530});
  Ids other(ids.begin(), ids.end());
  other.back() = other.back() == 1 ? 2 : 1;
  CHECK(lab::token_losses(prefix, ids).front() != lab::token_losses(prefix, other).front());

  const attn::Tensor<float> zeros({530, 530});
  auto biased = model;
  biased.replace(0, model.spec(0).score(attn::score::Bias{zeros}));
  CHECK(lab::compare(model, biased, ids).kl <= 1e-9);
}

TEST_CASE("a comparison becomes a table, CSV, JSON and a plot") {
  const lab::Comparison result{
      {0, 8, 0.25, 0.75, 3, 4.5}, 2, 1.5, {{0, 4, 0, 1, 2, 2}, {5, 8, 0.5, 0.5, 4, 8}}};
  CHECK(lab::to_table(result) ==
        "positions  KL (nats)  top-1  perplexity  when changed\n"
        "---------  ---------  -----  ----------  ------------\n"
        "0 - 4              0   100%           2             2\n"
        "5 - 8            0.5    50%           4             8\n"
        "all             0.25    75%           3           4.5\n"
        "time: 2 s, and 1.5 s when changed\n");
  CHECK(lab::to_csv(result) ==
        "first,last,kl,top1,unchanged_perplexity,changed_perplexity\n0,4,0.0,1.0,2.0,2.0\n5,8,0.5,0.5,4.0,8."
        "0\n");
  const auto json = nlohmann::json::parse(lab::to_json(result));
  CHECK(json["kl"] == 0.25);
  CHECK(json["changed_seconds"] == 1.5);
  CHECK(json["by_position"][1]["changed_perplexity"] == 8);
  CHECK(lab::to_svg(result, "a<b").find("<title>a&lt;b</title>") != std::string::npos);
}
