// The dense cache, the scorers and the frame around them, against values worked out by hand.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <type_traits>
#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/tensors.hpp"

#define BACKENDS attn::Reference, attn::Cpu

namespace {

namespace sel = attn::select;
using attn::DenseCache;
using attn::Tensor;
using Ints = std::vector<std::int32_t>;

auto causal() { return attn::spec().mask(attn::mask::Causal{}); }
auto rotary() { return causal().position(attn::position::Rope{{.dim = 4}}); }

template <class B, class S, class X>
auto step(const B& backend, const S& spec, DenseCache<typename X::Value>& cache, const X& q, const X& k,
          const X& v) {
  cache.append(backend, spec, k, v);
  auto result = attn::attend(backend, spec, q, cache);
  cache.observe(backend, spec, q, result.lse);
  return result;
}

/// Eight tokens of one head, read `chunk` at a time.
template <class B>
DenseCache<float> eight_tokens(const attn::Needs& needs, std::int64_t chunk = 8) {
  const auto q = tensor({1, 1, 8, 2}, {1, 0, 0, 1, 1, 1, -1, 1, 1, 0, 0, -1, 1, -1, 0, -2});
  const auto k = tensor({1, 1, 8, 2}, {1, 0, 0, 2, -1, 1, 3, 1, 0, -1, 1, 2, -2, 0, 1, 1});
  const auto v = tensor({1, 1, 8, 2}, {0.1, 0, 1, 0, 2, -2, 0, 1, 1, 1, -3, 1, 1, 0, 0, 2});
  DenseCache<float> cache(needs);
  for (std::int64_t first = 0; first < 8; first += chunk) {
    step(B{}, causal(), cache, q.view().slice(2, first, chunk), k.view().slice(2, first, chunk),
         v.view().slice(2, first, chunk));
  }
  return cache;
}

template <class B, class Scorer>
Ints four_kept(const Scorer& scorer, std::optional<std::int32_t> layer = {}) {
  auto cache = eight_tokens<B>(sel::needs_of(scorer));
  sel::evict(B{}, causal(), cache, scorer, sel::Count{4}, layer);
  return elements(cache.positions());
}

/// Tokens whose key and value are their position.
DenseCache<float> counting(std::int64_t tokens, const attn::Needs& needs = {}) {
  Tensor<float> x({1, 1, tokens, 1});
  std::iota(x.begin(), x.end(), 0.0F);
  DenseCache<float> cache(needs);
  cache.append(attn::Cpu{}, causal(), x, x);
  return cache;
}

struct Latest {
  float operator()(const auto& token) const { return static_cast<float>(token.position()); }
};

}  // namespace

TEST_CASE_TEMPLATE("H2O sums attention over all queries, however they are chunked", B, BACKENDS) {
  for (const std::int64_t chunk : {8, 4, 1}) {
    const auto cache = eight_tokens<B>({.mass = true}, chunk);
    CHECK(max_gap(cache.mass(), {2.2740, 2.0055, 0.8077, 1.2581, 1.3352, 0.1150, 0.1695, 0.0349}) < 1e-4);
  }
  CHECK(four_kept<B>(sel::H2O{}) == Ints{0, 1, 6, 7});
}

TEST_CASE_TEMPLATE("H2O averages the query heads of a KV head", B, BACKENDS) {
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

TEST_CASE_TEMPLATE("SnapKV pools the window's attention over the keys before it", B, BACKENDS) {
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
                   BACKENDS) {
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

TEST_CASE("a share is not truncated by rounding, and never empties a cache") {
  CHECK(sel::Share{1 - 0.5}.tokens(1) == 1);
  CHECK(sel::Share{1 - 0.9}.tokens(100) == 10);
  CHECK(sel::Share{0.29}.tokens(100) == 29);
  CHECK(sel::Share{0.299}.tokens(100) == 29);
}

TEST_CASE("survivors stay in time order, and later tokens go on from those seen") {
  auto cache = counting(5);
  const std::vector<float> scores{0.3F, 0.1F, 0.5F, 0.2F, 0.9F};
  sel::evict(
      attn::Cpu{}, causal(), cache,
      [&](const auto& token) { return scores[static_cast<std::size_t>(token.index())]; }, sel::Count{3});
  CHECK(elements(cache.positions()) == Ints{0, 2, 4});
  CHECK(elements(cache.keys()) == std::vector<float>{0, 2, 4});
  CHECK(elements(cache.values()) == std::vector<float>{0, 2, 4});
  sel::evict(
      attn::Cpu{}, causal(), cache, [](const auto& token) { return static_cast<float>(token.index()); },
      sel::Count{1});
  const Tensor<float> next({1, 1, 1, 1});
  cache.append(attn::Cpu{}, causal(), next, next);
  CHECK(elements(cache.positions()) == Ints{4, 5});
}

TEST_CASE("chained shares multiply, and the memory is freed") {
  auto cache = counting(10);
  CHECK(cache.bytes().payload == 80);
  sel::evict(attn::Cpu{}, causal(), cache, Latest{}, sel::Share{1 - 0.2});
  CHECK(cache.size() == 8);
  sel::evict(attn::Cpu{}, causal(), cache, Latest{}, sel::Share{1 - 0.5});
  CHECK(elements(cache.positions()) == Ints{6, 7, 8, 9});
  CHECK(cache.bytes().total() == 4 * (8 + 4));
  const Tensor<float> next({1, 1, 1, 1});
  cache.append(attn::Cpu{}, causal(), next, next);
  CHECK(cache.bytes().total() == 5 * (8 + 4));
}

TEST_CASE("a full cache doubles, an evicted one grows by an eighth, and spare room can be freed") {
  auto cache = counting(100);
  const Tensor<float> next({1, 1, 1, 1});
  cache.append(attn::Cpu{}, causal(), next, next);
  CHECK(cache.bytes().reserved == 99 * (8 + 4));
  sel::evict(attn::Cpu{}, causal(), cache, Latest{}, sel::Count{80});
  cache.append(attn::Cpu{}, causal(), next, next);
  CHECK(cache.bytes().reserved == 9 * (8 + 4));
  cache.shrink_to_fit(attn::Cpu{});
  CHECK(cache.bytes().total() == 81 * (8 + 4));
}

TEST_CASE("attention is recorded for every query, and only once") {
  const attn::Cpu cpu;
  const auto x = noise({1, 1, 4, 2}, 1);
  DenseCache<float> cache({.mass = true});
  const auto lse = step(cpu, causal(), cache, x, x, x).lse;
  check_error_line<attn::ArgumentError>([&] { cache.observe(cpu, causal(), x, lse); },
                                        {"4 tokens", "the 0 that"});
  cache.append(cpu, causal(), x, x);
  cache.append(cpu, causal(), x, x);
  check_error_line<attn::ArgumentError>([&] { cache.observe(cpu, causal(), x, lse); },
                                        {"4 tokens", "the 8 that"});
}

TEST_CASE_TEMPLATE("an evicted cache attends as its survivors do at their true positions", B, BACKENDS) {
  const auto spec = rotary().position(attn::position::Alibi{4}).mask(attn::mask::Window{150});
  const auto k = noise({2, 2, 200, 6}, 1);
  DenseCache<float> cache;
  cache.append(B{}, spec, k, k);
  sel::evict(B{}, spec, cache, sel::Random{}, sel::Count{120});
  const auto q = noise({2, 4, 3, 6}, 2);
  const auto expected = attn::attend(attn::Reference{}, spec, q, cache.values(), cache.values(),
                                     {.q_start = 197, .k_positions = cache.positions()});
  CHECK(max_gap(attn::attend(B{}, spec, q, cache).out, expected.out) < 2e-6);
}

TEST_CASE_TEMPLATE("within the cache, encoders see ranks while masks still see the text", B, BACKENDS) {
  const auto encoders = attn::spec().position(attn::position::Rope{{.dim = 4}}, attn::position::Alibi{1});
  const auto spec = encoders.mask([](attn::Site s) { return s.k_pos != 17; });
  const auto k = noise({1, 1, 20, 4}, 1);
  DenseCache<float> cache({.within_cache = true});
  cache.append(B{}, spec, k, k);
  sel::evict(B{}, spec, cache, sel::StreamingLlm{.sinks = 2}, sel::Count{6});
  const auto q = noise({1, 1, 1, 4}, 2);
  const auto expected =
      attn::attend(attn::Reference{}, encoders.mask([](attn::Site s) { return s.k_pos != 3; }), q,
                   cache.values(), cache.values());
  CHECK(max_gap(attn::attend(B{}, spec, q, cache).out, expected.out) < 1e-6);
}

TEST_CASE("a scorer reads keys and queries rotated or not, however the cache stores them") {
  const attn::Cpu cpu;
  const auto q = noise({1, 4, 5, 6}, 1);
  const auto k = noise({1, 2, 5, 6}, 2);
  for (const bool flag : {false, true}) {
    const attn::position::Rope rope{{.dim = 4, .interleaved = flag}};
    const auto spec = causal().position(rope);
    DenseCache<float> cache({.queries = 2, .within_cache = flag});
    step(cpu, spec, cache, q, k, k);
    const auto read = [&](const auto& reader) {
      struct Scorer : std::decay_t<decltype(reader)> {
        static attn::Needs needs() { return {.queries = 2, .unrotated_keys = true}; }
      };
      return sel::score(cpu, spec, cache, Scorer{reader}, 7)(0, 1, 3);
    };
    for (int c = 0; c < 6; ++c) {
      CHECK(read([c](const auto& t) { return t.key(c); }) ==
            doctest::Approx(attn::encode(cpu, rope, k)(0, 1, 3, c)));
      CHECK(read([c](const auto& t) { return t.unrotated_key(c); }) == doctest::Approx(k(0, 1, 3, c)));
    }
    CHECK(read([](const auto& t) { return t.query(1, 0, 2) + t.unrotated_query(0, 1, 1); }) ==
          doctest::Approx(attn::encode(cpu, rope, q)(0, 3, 3, 2) + q(0, 2, 4, 1)));
    CHECK(read([](const auto& t) { return t.value(5) * static_cast<float>(t.layer()); }) ==
          k(0, 1, 3, 5) * 7);
  }
}

namespace {

/// Adds each token's position to its state at every eviction, and gives NaN once `broken`.
struct Tally {
  bool broken = false;
  static attn::Needs needs() { return {.state = true}; }
  float operator()(const auto& token) const {
    token.set_state(token.state() + static_cast<float>(token.position()));
    return broken ? kNan : token.state();
  }
};

}  // namespace

TEST_CASE("per-token state moves with its token, and a failed eviction changes nothing") {
  auto cache = counting(5, Tally::needs());
  sel::evict(attn::Cpu{}, causal(), cache, Tally{}, sel::Count{3});
  const auto copy = cache;
  check_error_line<attn::ArgumentError>(
      [&] { sel::evict(attn::Cpu{}, causal(), cache, Tally{true}, sel::Count{2}); }, {"NaN", "token 0"});
  CHECK(elements(cache.state()) == std::vector<float>{2, 3, 4});
  sel::evict(attn::Cpu{}, causal(), cache, Tally{}, sel::Count{2});
  CHECK(elements(cache.state()) == std::vector<float>{6, 8});
  CHECK(elements(copy.state()) == std::vector<float>{2, 3, 4});
}

TEST_CASE("copies of a cache do not share the room after their tokens") {
  auto first = counting(2);
  const auto add = [](DenseCache<float>& cache, double x) {
    cache.append(attn::Cpu{}, causal(), filled({1, 1, 1, 1}, x), filled({1, 1, 1, 1}, x));
  };
  add(first, 2);
  auto second = first;
  add(first, 3);
  add(second, 9);
  CHECK(elements(first.values()) == std::vector<float>{0, 1, 2, 3});
}

TEST_CASE("wrong budgets and wrong uses of a cache are named, and leave it whole") {
  using attn::ArgumentError;
  const attn::Cpu cpu;
  const auto x = noise({1, 1, 40, 4}, 1);
  DenseCache<float> cache({.queries = 32});
  check_error_line<ArgumentError>([&] { attn::attend(cpu, rotary(), x, cache); }, {"append first"});
  cache.append(cpu, rotary(), x, x);
  const auto before = attn::to_host(cache.keys());
  const auto evict = [&](auto scorer, auto budget) {
    return [=, &cache] { sel::evict(cpu, rotary(), cache, scorer, budget); };
  };
  check_error_line<ArgumentError>(evict(sel::SnapKv{}, sel::Count{8}), {"budget is 8 tokens", "last 32"});
  check_error_line<ArgumentError>(evict(sel::SnapKv{}, sel::Count{35}), {"observe() first"});
  check_error_line<ArgumentError>(evict(sel::SnapKv{.window = 2, .pool = 4}, sel::Count{8}),
                                  {"pool is 4", "odd"});
  check_error_line<ArgumentError>(evict(sel::H2O{}, sel::Count{8}), {"without mass"});
  check_error_line<ArgumentError>(evict(sel::H2O{}, sel::Count{0}), {"budget is 0"});
  check_error_line<ArgumentError>(evict(sel::H2O{}, sel::Share{20}), {"budget is 20", "at most 1"});
  check_error_line<ArgumentError>(evict([](const auto& token) { return token.mass(); }, sel::Count{8}),
                                  {"needs()"});

  const auto other = causal().position(attn::position::Rope{{.dim = 4, .base = 500}});
  check_error_line<ArgumentError>([&] { attn::attend(cpu, other, x, cache); }, {"another"});
  check_error_line<ArgumentError>([&] { attn::attend(cpu, causal(), x, cache); }, {"spec has none"});
  check_error_line<ArgumentError>([&] { cache.append(cpu, other, x, x); }, {"another"});
  const auto wide = noise({1, 2, 1, 4}, 1);
  check_error_line<attn::ShapeError>([&] { cache.append(cpu, rotary(), wide, wide); },
                                     {"[1, 2, 1, 4]", "[1, 1, 1, 4]"});
  const auto falling = tensor<std::int32_t>({1, 1, 2}, {5, 4});
  check_error_line<ArgumentError>([&] { cache.keep(cpu, falling); }, {"holds 4", "rising"});
  CHECK(same_bits(cache.keys(), before));
  CHECK(cache.seen() == 40);
}
