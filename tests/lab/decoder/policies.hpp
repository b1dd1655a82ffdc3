// Models whose policies were replaced.
#pragma once

#include <cmath>
#include <utility>

#include "attn/lab/compare.hpp"
#include "support.hpp"

namespace decoder_tests {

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
  bool renumber;

  attn::Needs needs() const {
    return {.queries = 3, .recent_mass = true, .state = true, .renumber = renumber, .unrotated_keys = true};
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
  for (const bool renumber : {false, true}) {
    const ReadsTheSpec scorer{renumber};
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

}  // namespace decoder_tests
