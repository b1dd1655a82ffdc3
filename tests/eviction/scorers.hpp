#pragma once

// Each method, against values worked out by hand.

#include "eviction/fixture.hpp"

namespace eviction_tests {

TEST_CASE_TEMPLATE("H2O sums attention over all queries, however they are chunked", B, attn::Reference,
                   attn::Cpu) {
  for (const std::int64_t chunk : {8, 4, 1}) {
    const auto cache = eight_tokens<B>({.mass = true}, chunk);
    CHECK(max_gap(cache.mass(), {2.2740, 2.0055, 0.8077, 1.2581, 1.3352, 0.1150, 0.1695, 0.0349}) < 1e-4);
  }
  CHECK(four_kept<B>(sel::H2O{}) == Ints{0, 1, 6, 7});
}

TEST_CASE_TEMPLATE("H2O averages the query heads of a KV head", B, attn::Reference, attn::Cpu) {
  // Only the last query sees keys, and its two heads' weights are [10, 6, 0] / 16 and [0, 7, 9] / 16.
  const auto q = tensor({1, 2, 3, 3}, {0, 0, 0, 0, 0, 0, std::log(10), std::log(6), -200, 0, 0, 0, 0, 0, 0,
                                       -200, std::log(7), std::log(9)});
  const auto k = tensor({1, 1, 3, 3}, {1, 0, 0, 0, 1, 0, 0, 0, 1});
  DenseCache<float> cache({.mass = true});
  step(B{}, attn::spec().scale(1).mask([](attn::Site s) { return s.q_pos == 2; }), cache, q, k, k);
  CHECK(max_gap(cache.mass(), {0.3125, 0.40625, 0.28125}) < 1e-6);
  sel::evict(B{}, causal().scale(1), cache, sel::H2O{}, sel::Count{1});
  CHECK(elements(cache.positions()) == Ints{1});
  CHECK(cache.keys().shape() == attn::Shape{1, 1, 1, 3});
  CHECK(max_gap(cache.mass(), {0.40625}) < 1e-6);
}

TEST_CASE_TEMPLATE("SnapKV pools the window's attention over the keys before it", B, attn::Reference,
                   attn::Cpu) {
  for (const std::int64_t chunk : {8, 1}) {
    auto cache = eight_tokens<B>({.queries = 5}, chunk);
    const auto mean = sel::score(B{}, causal(), cache, sel::SnapKv{.window = 2, .pool = 3});
    CHECK(max_gap(mean.view().slice(2, 0, 6), {0.0657, 0.0758, 0.0947, 0.2234, 0.2235, 0.1446}) < 1e-4);
    const auto alone = sel::score(B{}, causal(), cache, sel::SnapKv{.window = 2, .pool = 1});
    const auto peak = sel::score(B{}, causal(), cache, sel::SnapKv{.window = 2, .pool = 3, .max_pool = true});
    CHECK(peak(0, 0, 2) == *std::max_element(alone.begin() + 1, alone.begin() + 4));
  }
  CHECK(four_kept<B>(sel::SnapKv{.window = 2, .pool = 3}) == Ints{3, 4, 6, 7});
}

TEST_CASE_TEMPLATE("L2 keeps short keys and spares two layers; StreamingLLM keeps sinks and the latest", B,
                   attn::Reference, attn::Cpu) {
  CHECK(four_kept<B>(sel::L2Norm{}) == Ints{0, 2, 4, 7});
  CHECK(four_kept<B>(sel::L2Norm{}, 2) == Ints{0, 2, 4, 7});
  CHECK(four_kept<B>(sel::L2Norm{}, 1).size() == 8);
  CHECK(four_kept<B>(sel::StreamingLlm{.sinks = 1}) == Ints{0, 5, 6, 7});
}

TEST_CASE("scores are floats, so bf16 keys that are nearly as long do not tie") {
  for (const double first : {1 / 16.0, 0.0}) {
    const auto k = tensor<attn::bf16>({1, 1, 2, 2}, {1, first, 1, 1 / 16.0 - first});
    DenseCache<attn::bf16> cache;
    cache.append(attn::Cpu{}, causal(), k, k);
    sel::evict(attn::Cpu{}, causal(), cache, sel::L2Norm{}, sel::Count{1});
    CHECK(max_gap(cache.keys(), {1, 0}) == 0);
  }
}

TEST_CASE("the random control is fair, and a token keeps its draw") {
  constexpr int kDraws = 3000;
  std::vector<double> shares(8);
  for (std::uint64_t seed = 0; seed < kDraws; ++seed) {
    auto cache = counting(8);
    sel::evict(attn::Cpu{}, causal(), cache, sel::Random{seed}, sel::Count{2});
    for (const std::int32_t kept : elements(cache.positions()))
      shares[static_cast<std::size_t>(kept)] += 1.0 / kDraws;
  }
  CHECK(max_gap(shares, std::vector(8, 0.25)) < 0.032);  // four standard deviations
  auto once = counting(100);
  auto twice = counting(100);
  sel::evict(attn::Cpu{}, causal(), once, sel::Random{}, sel::Count{10});
  sel::evict(attn::Cpu{}, causal(), twice, sel::Random{}, sel::Count{50});
  sel::evict(attn::Cpu{}, causal(), twice, sel::Random{}, sel::Count{10});
  CHECK(elements(once.positions()) == elements(twice.positions()));
}

TEST_CASE("a token keeps its draw when its cache is moved") {
  auto cache = counting(8);
  const auto before = sel::score(attn::Cpu{}, causal(), cache, sel::Random{});
  cache.move_to(attn::Cpu{}, causal(), 100);
  CHECK(same_bits(sel::score(attn::Cpu{}, causal(), cache, sel::Random{}), before));
}

TEST_CASE("a control can protect and spare what a method does") {
  CHECK(four_kept<attn::Cpu>(sel::Recency{}) == Ints{4, 5, 6, 7});
  CHECK(four_kept<attn::Cpu>(sel::ProtectedLike{sel::Recency{}, sel::Vatp{.sinks = 1}}) == Ints{0, 5, 6, 7});
  CHECK(four_kept<attn::Cpu>(sel::ProtectedLike{sel::Recency{}, sel::L2Norm{}}, 1).size() == 8);
  constexpr int kDraws = 900;
  const auto cache = counting(8);
  Ints survivals(8);
  for (std::uint64_t seed = 0; seed < kDraws; ++seed) {
    const sel::ProtectedLike control{sel::Random{seed}, sel::H2O{}};
    for (const std::int32_t kept : sel::choose(kExact, causal(), cache, control, sel::Count{4}).indices)
      ++survivals[static_cast<std::size_t>(kept)];
  }
  CHECK(Ints(survivals.begin() + 6, survivals.end()) == Ints{kDraws, kDraws});
  survivals.resize(6);
  CHECK(max_gap(survivals, std::vector(6, kDraws / 3)) < 57);  // four standard deviations
}

/// The last query is (0, -2), so a key weighs e to the power of its second channel, over the sum of those.
inline double last_row_weight(std::initializer_list<int> second_channels) {
  const double e = std::exp(-std::sqrt(2.0));
  double sum = 0;
  for (const int channel : second_channels) sum += std::pow(e, channel);
  return sum / (1 / e + 2 + 3 * e + 2 * e * e);
}

TEST_CASE_TEMPLATE("VATP weighs attention by values, from all queries or the latest", B, attn::Reference,
                   attn::Cpu) {
  const auto cache = eight_tokens<B>({.mass = true, .queries = 400});
  CHECK(std::fabs(sel::score(B{}, causal(), cache, sel::Vatp{})(0, 0, 2) - 3.2306) < 1e-4);
  CHECK(four_kept<B>(sel::Vatp{.sinks = 1}) == Ints{0, 2, 6, 7});
  CHECK(four_kept<B>(sel::Vatp{.sinks = 0}).front() != 0);
  const sel::Vatp variant = sel::Vatp::scissorhands();
  CHECK(variant.protect(100).first == 20);
  CHECK(variant.protect(100).last == 10);
  CHECK(std::fabs(sel::score(B{}, causal(), cache, variant)(0, 0, 2) - 3.2306) < 1e-4);
  CHECK(sel::score(B{}, causal(), cache, sel::Vatp{.history = 1})(0, 0, 2) ==
        doctest::Approx(4 * last_row_weight({1})));
}

TEST_CASE_TEMPLATE("TOVA keeps what the newest query attends to", B, attn::Reference, attn::Cpu) {
  CHECK(four_kept<B>(sel::Tova{}) == Ints{0, 4, 6, 7});
}

TEST_CASE("TOVA matches tokens across ragged heads by their positions") {
  const Tensor<float> zero({1, 2, 4, 1});
  DenseCache<float> cache(sel::Tova::needs());
  step(kExact, causal(), cache, zero, zero, zero);
  cache.keep(kExact, attn::Selection<>{tensor<std::int32_t>({1, 2, 3}, {1, 3, 0, 0, 1, 3}),
                                       tensor<std::int32_t>({1, 2}, {2, 3})});
  const double both = (1 / 2.0 + 1 / 3.0) / 2;
  CHECK(max_gap(sel::score(kExact, causal(), cache, sel::Tova{}), {both, both, 0, 1 / 6.0, both, both}) <
        1e-6);
}

TEST_CASE_TEMPLATE("KeyDiff keeps the keys that point away from the others", B, attn::Reference, attn::Cpu) {
  CHECK(four_kept<B>(sel::KeyDiff{}) == Ints{0, 2, 4, 6});
  CHECK(std::fabs(sel::score(B{}, causal(), eight_tokens<B>({}), sel::KeyDiff{})(0, 0, 4) - 0.8829) < 1e-4);
  CHECK(max_gap(sel::score(B{}, causal(), blank_tokens({1, 1, 2}), sel::KeyDiff{}), {0, 0}) == 0);
}

TEST_CASE_TEMPLATE("Expected Attention fits all queries, however they are chunked", B, attn::Reference,
                   attn::Cpu) {
  const sel::ExpectedAttention plain{.sinks = 0};
  const sel::ExpectedAttention with_sinks{.sinks = 3};
  const auto scores = [](const sel::ExpectedAttention& scorer, std::int64_t chunk) {
    return sel::score(B{}, causal(), eight_tokens<B>(scorer.needs(), chunk), scorer);
  };
  CHECK(four_kept<B>(plain) == Ints{2, 3, 5, 7});
  for (const std::int64_t chunk : {8, 2, 1}) {
    CHECK(std::fabs(scores(plain, chunk)(0, 0, 5) - 0.5539) < 1e-4);
    CHECK(max_gap(scores(with_sinks, chunk), scores(with_sinks, 4)) < 1e-6);
  }
  check_error_line<attn::ArgumentError>(
      [&] { sel::score(B{}, causal(), eight_tokens<B>(plain.needs()), with_sinks); }, {"query_moments"});
}

TEST_CASE("Expected Attention follows its formula on heads wide enough for blocks of channels") {
  constexpr int kDim = 35;
  constexpr int kTokens = 9;
  const auto q = noise({1, 1, kTokens, kDim}, 1, 1, 0.5F);
  const auto k = noise({1, 1, kTokens, kDim}, 2);
  const sel::ExpectedAttention scorer{.sinks = 0};
  DenseCache<float> cache(scorer.needs());
  step(kExact, causal().scale(0.1), cache, q, k, filled(k.shape(), 1 / std::sqrt(kDim)));
  std::vector<double> expected;
  for (int key = 0; key < kTokens; ++key) {
    double mean = 0;
    double square = 0;
    for (int query = 0; query < kTokens; ++query) {
      const float* const row = &k(0, 0, key, 0);
      const double logit = 0.1 * std::inner_product(row, row + kDim, &q(0, 0, query, 0), 0.0);
      mean += logit / kTokens;
      square += logit * logit / kTokens;
    }
    expected.push_back(std::exp(mean + (square - mean * mean) / 2));
  }
  const double total = std::accumulate(expected.begin(), expected.end(), 0.0);
  for (double& weight : expected) weight /= total;
  CHECK(max_gap(sel::score(kExact, causal(), cache, scorer), expected) < 1e-6);
}

TEST_CASE_TEMPLATE("attention loss and ALR measure a scorer on the newest row", B, attn::Reference,
                   attn::Cpu) {
  const auto cache = eight_tokens<B>(sel::AttentionLoss::needs() | sel::H2O::needs());
  const sel::AttentionLoss l2 = sel::attention_loss(B{}, causal(), cache, sel::L2Norm{}, sel::Count{4});
  CHECK(max_gap(l2.loss, {0.1956}) < 1e-4);
  CHECK(max_gap(l2.best, {0.0868}) < 1e-4);
  CHECK(max_gap(l2.alr, {0.2703}) < 1e-4);
  CHECK(sel::attention_loss(B{}, causal(), cache, sel::L2Norm{}, sel::Count{4}, 0).loss(0, 0) == 0);
  // H2O drops tokens 2 to 5, although the two that it protects score less.
  CHECK(sel::attention_loss(B{}, causal(), cache, sel::H2O{}, sel::Count{4}).loss(0, 0) ==
        doctest::Approx(last_row_weight({1, 1, -1, 2})));
}

}  // namespace eviction_tests
