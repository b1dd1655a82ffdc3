#pragma once

// A dense cache before and after eviction.

#include "eviction/fixture.hpp"

namespace eviction_tests {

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

TEST_CASE("a full cache doubles, an evicted one grows by an eighth, and spare room can be freed") {
  auto cache = counting(100);
  const Tensor<float> next({1, 1, 1, 1});
  cache.append(attn::Cpu{}, causal(), next, next);
  CHECK(cache.bytes().reserved == 99 * (8 + 4));
  sel::evict(attn::Cpu{}, causal(), cache, sel::Recency{}, sel::Count{80});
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

TEST_CASE_TEMPLATE("an evicted cache attends as its survivors do at their true positions", B, attn::Reference,
                   attn::Cpu) {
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

TEST_CASE_TEMPLATE("within the cache, encoders see ranks while masks still see the text", B, attn::Reference,
                   attn::Cpu) {
  const auto encoders = attn::spec().position(attn::position::Rope{{.dim = 4}}, attn::position::Alibi{1});
  const auto spec = encoders.mask([](attn::Site s) { return s.k_pos != 17; });
  const auto k = noise({1, 1, 20, 4}, 1);
  DenseCache<float> cache({.renumber = true});
  cache.append(B{}, spec, k, k);
  sel::evict(B{}, spec, cache, sel::StreamingLlm{.sinks = 2}, sel::Count{6});
  const auto q = noise({1, 1, 1, 4}, 2);
  const auto expected =
      attn::attend(attn::Reference{}, encoders.mask([](attn::Site s) { return s.k_pos != 3; }), q,
                   cache.values(), cache.values());
  CHECK(max_gap(attn::attend(B{}, spec, q, cache).out, expected.out) < 1e-6);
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

}  // namespace eviction_tests
