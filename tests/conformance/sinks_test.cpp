// A sink joins each row's denominator exactly once, however the keys are split.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <numbers>
#include <numeric>

#include "conformance/subject.hpp"
#include "conformance/tolerance.hpp"
#include "support/tensors.hpp"

TEST_CASE_TEMPLATE("one key shares its weight with a sink, whichever part is empty", T, float, attn::bf16) {
  const Recipe recipe{.sink = 0};
  const auto q = filled<T>({1, 1, 1, 1}, 0);
  const auto one = filled<T>({1, 1, 1, 1}, 1);
  for (const auto& result : {subject::run(recipe, q, one, one), subject::run_in_parts(recipe, q, one, one, 0),
                             subject::run_in_parts(recipe, q, one, one, 1)}) {
    CHECK(max_gap(result.out, {0.5}) <= 1e-7);
    CHECK(max_gap(result.lse, {std::numbers::ln2}) <= 1e-7);
    CHECK(max_gap(result.mass, {0.5}) <= 1e-7);
  }
}

TEST_CASE_TEMPLATE("a sink as heavy as all the keys halves the output, when a backend splits them", T, float,
                   attn::bf16, attn::f16) {
  const auto ones = filled<T>({1, 1, 2100, 16}, 1);
  for (const std::int64_t queries : kQueryCounts) {
    const auto result =
        subject::run({.sink = std::log(2100.0)}, filled<T>({1, 1, queries, 16}, 0), ones, ones);
    CHECK(max_gap(result.out, filled({1, 1, queries, 16}, 0.5)) <= 1e-6);
    CHECK(max_gap(result.lse, filled({1, 1, queries}, std::log(4200.0))) <= 2e-6);
    const double mass = std::accumulate(result.mass.begin(), result.mass.end(), 0.0);
    CHECK(mass == doctest::Approx(0.5 * static_cast<double>(queries)).epsilon(1e-5).scale(0));
  }
}

TEST_CASE_TEMPLATE("each head's sink matches the reference, in decode and prefill, split or not", T, float,
                   attn::bf16, attn::f16) {
  for (const std::int64_t keys : {150, 2100}) {
    const auto k = noise<T>({2, 2, keys, 16}, 2);
    const auto v = noise<T>({2, 2, keys, 16}, 3);
    for (const std::int64_t queries : {1, 48}) {
      // The window leaves the first parts of the longer keys empty.
      check_against_reference({.mask = {MaskKind::Window, 300}, .sink = 7}, noise<T>({2, 4, queries, 16}, 1),
                              k, v);
    }
  }
}

TEST_CASE_TEMPLATE("sinks follow rotation and modifiers, and a caller's own split", T, float, attn::bf16) {
  const auto k = noise<T>({1, 2, 200, 16}, 2);
  const auto v = noise<T>({1, 2, 200, 16}, 3);
  for (const std::int64_t queries : kQueryCounts) {
    const auto q = noise<T>({1, 4, queries, 16}, 1);
    check_against_reference({.mask = {MaskKind::Causal}, .rotary = 16, .sink = 3}, q, k, v);
    const Recipe recipe{.mask = {MaskKind::Causal}, .sink = 5};
    expect(recipe.with_sinks(recipe.masked(), 4), widened(q), widened(k), widened(v), {})
        .check(subject::run_in_parts(recipe, q, k, v, 77));
  }
}

TEST_CASE_TEMPLATE("a row that sees no key ignores its sink, and a huge sink takes all the weight", T, float,
                   attn::f16) {
  for (const std::int64_t keys : {0, 5, 2100}) {
    const auto x = noise<T>({1, 1, keys, 16}, 2);
    for (const std::int64_t queries : {1, 48}) {
      const auto q = noise<T>({1, 2, queries, 16}, 1);
      const auto blind =
          subject::run({.mask = {MaskKind::Causal}, .sink = 3}, q, x, x, {.q_start = 0, .k_start = 100});
      CHECK(max_gap(blind.out, filled(q.shape(), 0)) == 0);
      CHECK(max_gap(blind.lse, filled({1, 2, queries}, -kInf)) == 0);
      CHECK(max_gap(blind.mass, filled({1, 1, keys}, 0)) == 0);
      if (keys == 0) continue;
      const auto drained = subject::run({.sink = 1e30}, q, x, x);
      CHECK(max_gap(drained.out, filled(q.shape(), 0)) == 0);
      CHECK(max_gap(drained.lse, filled({1, 2, queries}, 1e30)) == 0);
      CHECK(max_gap(drained.mass, filled({1, 1, keys}, 0)) == 0);
    }
  }
}
