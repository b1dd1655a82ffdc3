// A backend against the fp64 reference, under the accuracy rule.
#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <random>
#include <utility>

#include "conformance/subject.hpp"
#include "conformance/tolerance.hpp"
#include "support/tensors.hpp"

// An emulated CPU has time for fewer.
#if !defined(ATTN_TEST_SHAPES)
#define ATTN_TEST_SHAPES 140
#endif

namespace {

using attn::Tensor;

class Draw {
 public:
  explicit Draw(std::uint32_t seed) : random_(seed) {}
  std::int32_t between(std::int64_t low, std::int64_t high) {
    return static_cast<std::int32_t>(low + static_cast<std::int64_t>(random_()) % (high - low + 1));
  }
  std::int64_t one_of(std::initializer_list<std::int64_t> choices) {
    return choices.begin()[random_() % choices.size()];
  }

 private:
  std::mt19937 random_;
};

}  // namespace

TEST_CASE_TEMPLATE("random odd shapes match the reference under every mask" * doctest::test_suite("long"), T,
                   float, attn::bf16, attn::f16) {
  for (std::uint32_t seed = 0; seed < ATTN_TEST_SHAPES; ++seed) {
    CAPTURE(seed);
    Draw draw(seed);
    const std::int64_t batch = draw.between(1, 2);
    const std::int64_t kv_heads = draw.between(1, 2);
    const std::int64_t heads = kv_heads * draw.one_of({1, 1, 2, 3, 5});
    const std::int64_t queries = draw.one_of({1, 1, 2, 7, 15, 16, 33, 63, 64, 131});
    const std::int64_t keys = draw.one_of({1, 3, 17, 63, 64, 65, 130, 257});
    const std::int64_t dim = draw.one_of({1, 3, 8, 17, 32, 40, 64, 79, 128});
    const std::int64_t value_dim = seed % 2 == 0 ? dim : draw.between(1, 80);
    const Recipe recipe{{static_cast<MaskKind>(seed % 7), draw.between(1, 150)}};
    check_against_reference(recipe, noise<T>({batch, heads, queries, dim}, seed),
                            noise<T>({batch, kv_heads, keys, dim}, seed + 1000),
                            noise<T>({batch, kv_heads, keys, value_dim}, seed + 2000));
  }
}

TEST_CASE_TEMPLATE("every head size has a kernel for decode and for prefill", T, float, attn::bf16,
                   attn::f16) {
  constexpr std::int64_t kSizes[][2] = {{32, 32},   {64, 64},   {96, 96},  {128, 128}, {192, 128},
                                        {256, 256}, {131, 255}, {24, 300}, {576, 512}, {575, 576}};
  for (const auto& [dim, value_dim] : kSizes) {
    for (const std::int64_t queries : {1, 19}) {
      check_against_reference(kCausal, noise<T>({1, 4, queries, dim}, 1), noise<T>({1, 1, 150, dim}, 2),
                              noise<T>({1, 1, 150, value_dim}, 3));
    }
  }
}

TEST_CASE_TEMPLATE("a mask may differ between the heads of a group, however large", T, float, attn::bf16) {
  for (const auto& [heads, queries] : {std::pair{4, 1}, {19, 1}, {3, 50}, {2, 130}, {150, 1}}) {
    check_against_reference({{MaskKind::ByHead, 128}}, noise<T>({1, heads, queries, 32}, 1),
                            noise<T>({1, 1, 200, 32}, 2), noise<T>({1, 1, 200, 32}, 3));
  }
}

TEST_CASE_TEMPLATE("rotation, modifiers and biases together match the reference", T, float, attn::bf16) {
  for (const std::int64_t queries : {1, 3, 64, 300}) {
    for (const MaskKind kind :
         {MaskKind::None, MaskKind::Causal, MaskKind::Window, MaskKind::CausalSpeckle}) {
      const Recipe recipe{{kind, 70},
                          kind == MaskKind::Causal ? 64 : 38,
                          kind == MaskKind::None || kind == MaskKind::CausalSpeckle};
      check_against_reference(recipe, noise<T>({1, 6, queries, 64}, 1), noise<T>({1, 2, 300, 64}, 2),
                              noise<T>({1, 2, 300, 24}, 3));
    }
  }
  for (const std::int64_t dim : {29, 128}) {
    check_against_reference({{MaskKind::Causal}, 28}, noise<T>({1, 2, 70, dim}, 1),
                            noise<T>({1, 1, 100, dim}, 2), noise<T>({1, 1, 100, dim}, 3));
  }
}

TEST_CASE_TEMPLATE("a scale may be negative or zero", T, float, attn::bf16) {
  for (const double scale : {-0.25, 0.0}) {
    check_against_reference({.mask = {MaskKind::Causal}, .scale = scale}, noise<T>({1, 2, 40, 16}, 1),
                            noise<T>({1, 1, 200, 16}, 2), noise<T>({1, 1, 200, 16}, 3));
  }
}

TEST_CASE("tiny heads, whose allowance is a few roundings, stay within it when values share a sign") {
  for (const std::int64_t dim : {1, 2, 3, 5, 8}) {
    for (const std::int64_t queries : kQueryCounts) {
      check_against_reference(kCausal, noise({1, 2, queries, dim}, 1), noise({1, 1, 200, dim}, 2),
                              noise({1, 1, 200, 33}, 3, 1, 3));
    }
  }
}

TEST_CASE_TEMPLATE("rounding does not build up over 65,536 keys whose values share a sign" *
                       doctest::test_suite("long"),
                   T, float, attn::f16) {
  const auto k = noise<T>({1, 1, 65536, 64}, 2);
  const auto v = noise<T>({1, 1, 65536, 16}, 3, 1, 3);
  check_against_reference(kCausal, noise<T>({1, 1, 1, 64}, 1), k, v);
  check_against_reference({{MaskKind::Window, 40000}}, noise<T>({1, 4, 16, 64}, 1), k, v);
}

TEST_CASE("many fp16 weights, each below 2^-25 of the largest, still add up") {
  // The first key's logit is 18 above the others', and they hold all of the value.
  auto k = filled<attn::f16>({1, 1, 250, 16}, 0);
  auto v = filled<attn::f16>({1, 1, 250, 16}, 30000);
  k(0, 0, 0, 0) = attn::f16(72);
  std::fill_n(v.begin(), 16, attn::f16(0));
  const double others = 249 * std::exp(-18.0);
  const auto result = subject::run(kUnmasked, filled<attn::f16>({1, 1, 1, 16}, 1), k, v);
  CHECK(static_cast<float>(result.out(0, 0, 0, 3)) ==
        doctest::Approx(30000 * others / (1 + others)).epsilon(0x1p-10).scale(0));
}

TEST_CASE_TEMPLATE("logits 30 times larger match the reference", T, float, attn::f16) {
  for (const std::int64_t queries : kQueryCounts) {
    check_against_reference(kCausal, noise<T>({1, 2, queries, 64}, 1, 30), noise<T>({1, 1, 1200, 64}, 2),
                            noise<T>({1, 1, 1200, 64}, 3));
  }
}

TEST_CASE_TEMPLATE("scattered positions and ragged key counts match the reference" *
                       doctest::test_suite("long"),
                   T, float, attn::bf16) {
  for (const std::int64_t queries : kQueryCounts) {
    Draw draw(7);
    Tensor<std::int32_t> q_positions({2, queries});
    Tensor<std::int32_t> k_positions({2, 2, 1100});
    for (std::int32_t& position : q_positions) position = draw.between(0, 3000);
    for (std::int32_t i = 0; i < k_positions.size(); ++i)
      k_positions.data()[i] = i % 1100 * 3 + draw.between(0, 40);
    const auto counts = tensor<std::int32_t>({2, 2}, {1100, 0, 1025, 37});
    const auto q = noise<T>({2, 4, queries, 32}, 1);
    const auto k = noise<T>({2, 2, 1100, 32}, 2);
    const auto v = noise<T>({2, 2, 1100, 32}, 3);
    for (const MaskKind kind : {MaskKind::Causal, MaskKind::Window, MaskKind::CausalSpeckle}) {
      check_against_reference({{kind, 500}}, q, k, v,
                              {.q_positions = q_positions, .k_positions = k_positions, .key_counts = counts});
      check_against_reference({{kind, 70}, 32}, q, k, v, {.key_counts = counts});
    }
  }
}

TEST_CASE_TEMPLATE("a few queries on long keys match the reference, with any number of rows to a KV head", T,
                   float, attn::bf16) {
  const auto k = noise<T>({1, 1, 2200, 16}, 2);
  const auto v = noise<T>({1, 1, 2200, 40}, 3);
  for (const auto& [heads, queries] : {std::pair{4, 1}, {20, 1}, {3, 20}, {1, 140}}) {
    check_against_reference({{MaskKind::Window, 1500}}, noise<T>({1, heads, queries, 16}, 1), k, v);
  }
}

TEST_CASE("a window far along a long text skips to its keys, and many queries to theirs" *
          doctest::test_suite("long")) {
  const auto x = noise<attn::bf16>({1, 1, 4500, 16}, 1);
  const auto v = noise<attn::bf16>({1, 1, 4500, 16}, 2);
  check_against_reference({{MaskKind::Window, 100}}, noise<attn::bf16>({1, 1, 4500, 16}, 3), x, v);
}

TEST_CASE_TEMPLATE("the matrix product matches Eigen's in double", T, float, attn::bf16, attn::f16) {
  for (const std::int64_t rows : {1, 3, 40, 300}) {
    for (const std::int64_t depth : {5, 64, 531}) {
      const auto x = noise<T>({rows, depth}, 1);
      const auto w = noise<T>({151, depth}, 2, 1 / std::sqrt(static_cast<float>(depth)));
      const auto wide_x = attn::cast<double>(attn::Reference{}, x);
      const auto wide_w = attn::cast<double>(attn::Reference{}, w);
      Tensor<double> exact({rows, 151});
      attn::Reference{}.matmul(wide_x.view(), wide_w.view(), exact.view());
      CHECK(max_gap(subject::multiply(x, w), exact) <= 4e-6 + 8 * kRoundoff<T>);  // results stay below 8
    }
  }
}
