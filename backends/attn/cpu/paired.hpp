#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/pair_dot.hpp"
#include "attn/cpu/paired_values.hpp"
#include "attn/cpu/paired_weights.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/stretches.hpp"
#include "attn/cpu/wide.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// A tile's values for the second product: as pairs if they are all bf16 numbers, and else as `Wide`'s rows.
struct PairsOrRows {
  const PairedValues* pairs;
  const Rows<bf16>* rows;
  bool finite_only;
};

/// `Wide` with both products on pairs of bf16, which halves their instructions. Panels and tiles keep their
/// shapes, and the softmax stays in fp32.
struct Paired : Wide {
  /// For NEON, GCC loads all of a step's operands first, and 6 rows would then spill.
  static constexpr int kPairHeight = kLanes == 4 ? 4 : kBlockHeight;

  /// Calls `finish(row, strip, sum)` with the sum over i of a(row, i) . b[i][strip], for `Height` rows.
  template <int Height, class A, class Finish>
  ATTN_DETAIL_INLINE static void pair_block(int first, const A& a, const std::uint32_t* b, int depth,
                                            const Finish& finish, Stretches::Stretch stretch = {}) {
    Floats sums[Height * kStrips];
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * kStrips; ++n) sums[n] = Floats{};
    for (std::int64_t i = 0; i < depth; ++i, b += kRows) {
      stretch.step();
      Bits strips[kStrips];
      ATTN_DETAIL_UNROLL
      for (int strip = 0; strip < kStrips; ++strip)
        strips[strip] = in_register(load_as<Bits>(b + strip * kLanes));
      ATTN_DETAIL_UNROLL
      for (int n = 0; n < Height * kStrips; ++n)
        sums[n] = dot_pairs(a(std::int64_t{first} + n / kStrips, i), strips[n % kStrips], sums[n]);
    }
    ATTN_DETAIL_UNROLL
    for (int n = 0; n < Height * kStrips; ++n) finish(first + n / kStrips, n % kStrips, sums[n]);
  }

  template <class A, class Finish>
  ATTN_DETAIL_INLINE static void pair_product(int height, const A& a, const std::uint32_t* b, int depth,
                                              const Finish& finish, Ahead& ahead) {
    int row = 0;
    for (; row + kPairHeight <= height && (kPairHeight == 4 || height - row != 8); row += kPairHeight) {
      pair_block<kPairHeight>(row, a, b, depth, finish, ahead.next(depth));
    }
    for (; row + 4 <= height; row += 4) pair_block<4>(row, a, b, depth, finish);
    for (; row < height; ++row) pair_block<1>(row, a, b, depth, finish);
  }

  /// logits = scale * queries . keys, over `depth` pairs of channels.
  [[gnu::noinline]] static void pair_dot(const std::uint32_t* queries, const bf16* const* keys, int count,
                                         int depth, float scale, float* logits, Ahead& ahead) {
    pair_product(
        count, [keys](std::int64_t key, std::int64_t i) { return load_as<std::uint32_t>(keys[key] + 2 * i); },
        queries, depth,
        [logits, scale](int key, int strip, Floats sum) {
          store(logits + key * kRows + strip * kLanes, flag_overflow(sum * scale));
        },
        ahead);
  }

  /// Pairs always take whole panels.
  static void weigh(float* logits, int /*strips*/, int count, Softmax state, float* shrink) {
    weigh_strips<kStrips>(logits, count, state, shrink);
  }

  [[gnu::noinline]] static void gather(const float* weights, int strips, PairsOrRows values, int count,
                                       int dim, const float* shrink, float* sums, Ahead& ahead) {
    if (values.pairs == nullptr)
      return Wide::gather(weights, strips, *values.rows, count, dim, shrink, sums, ahead);
    PairedWeights rounded(weights, count);
    const int depth = (count + 1) / 2;
    pair_gather(rounded.pairs(), *values.pairs, depth, dim, shrink, sums, ahead);
    if (rounded.take_remainders()) {
      float ones[kRows];
      std::fill_n(ones, kRows, 1.0F);
      pair_gather(rounded.pairs(), *values.pairs, depth, dim, ones, sums, ahead);
    }
    values.pairs->add_strays(weights, count, values.finite_only, sums);
  }

 private:
  /// sums = sums * shrink + weights . values, over `depth` pairs of keys.
  [[gnu::noinline]] static void pair_gather(const std::uint32_t* weights, const PairedValues& paired,
                                            int depth, int dim, const float* shrink, float* sums,
                                            Ahead& ahead) {
    const std::uint32_t* const values = paired.pairs();
    const std::int64_t stride = paired.stride();
    pair_product(
        dim, [values, stride](std::int64_t c, std::int64_t i) { return values[i * stride + c]; }, weights,
        depth,
        [shrink, sums](int c, int strip, Floats sum) {
          float* const at = sums + c * kRows + strip * kLanes;
          store(at, fma(load(at), load(shrink + strip * kLanes), sum));
        },
        ahead);
  }
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
