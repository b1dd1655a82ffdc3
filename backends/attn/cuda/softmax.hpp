#pragma once

#include <cmath>
#include <concepts>

#include "attn/core/bit_cast.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/cuda/float_cores.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/tiling.hpp"

namespace attn::detail::gpu {

/// The sum over the lanes whose numbers differ in the bits from `Low` to `High`. Each gets the same bits.
template <int Low, int High, class Number>
ATTN_DETAIL_DEVICE Number sum_lanes(Number value) {
  ATTN_DETAIL_GPU_UNROLL
  for (int mask = Low; mask <= High; mask *= 2) {
    if constexpr (std::same_as<Number, float>) {
      value += simt::shuffle_xor(value, mask);
    } else {
      const auto words = detail::bit_cast<Packet<float, 2>>(value);
      value += detail::bit_cast<double>(
          Packet<float, 2>{{simt::shuffle_xor(words.at[0], mask), simt::shuffle_xor(words.at[1], mask)}});
    }
  }
  return value;
}

/// The largest among the four lanes that share a row.
ATTN_DETAIL_DEVICE float row_peak(float own) {
  const float pair = std::fmax(own, simt::shuffle_xor(own, 1));
  return std::fmax(pair, simt::shuffle_xor(pair, 2));
}

/// A row's softmax denominator, as `total` times e to the `peak`. A row that saw no key has a total of 0.
struct alignas(8) Denominator {
  float peak;
  float total;

  ATTN_DETAIL_DEVICE float log() const { return total == 0 ? -kInfinity<float> : peak + std::log(total); }
};

/// A warp's online softmax: the weighted sums of values so far, relative to each row's largest logit. Each
/// thread's totals, which it needs once a tile, wait in shared memory from `Base`.
template <class Tiles, int Base>
class Softmax {
  using Multiplier = Products<Tiles>;
  using Sum = typename Multiplier::Sum;

 public:
  static constexpr int kLaneRows = 2 * Tiles::kRowTiles;
  static constexpr int kEnd = Base + Tiles::kThreads * kLaneRows * sizeof(Sum);

  typename Multiplier::Sums sums{};

  ATTN_DETAIL_DEVICE Softmax() {
    // A finite start spares the loop a special case for rows that have seen nothing yet.
    ATTN_DETAIL_GPU_UNROLL
    for (float& peak : peaks_) peak = kLowest<float>;
    simt::store_shared(totals_offset(), Totals{});
  }

  /// Turns a tile's logits into weights, and brings the sums to their scale. `all_visible` says that a logit
  /// of minus infinity can only be an overflow. `drop` may zero weights, once the totals have them.
  template <class Drop>
  ATTN_DETAIL_DEVICE typename Multiplier::Weights weigh(Logits<Tiles>& logits, float scale_log2,
                                                        bool all_visible, const Drop& drop) {
    auto totals = simt::load_shared<Totals>(totals_offset());
    float factors[kLaneRows];
    bool rose = false;
    ATTN_DETAIL_GPU_UNROLL
    for (int row = 0; row < kLaneRows; ++row) {
      const float own = lane_peak(logits, row);
      const float peak = row_peak(std::fmax(own, peaks_[row]));
      rose = rose || peak != peaks_[row];
      factors[row] = simt::exp2((peaks_[row] - peak) * scale_log2);
      peaks_[row] = peak;
      totals.at[row] *= all_visible && own == -kInfinity<float> ? kNotANumber : factors[row];
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < kLaneColumns; ++i) {
        // The difference comes first. Fused with the scale, a huge peak's rounding error would be
        // exponentiated.
        float& x = element(logits, row, i);
        x = simt::exp2(std::fma(x - peak, scale_log2, float{Multiplier::kWeightExponent}));
        totals.at[row] += x;
      }
    }
    simt::store_shared(totals_offset(), totals);
    drop(logits);
    const auto weights = Multiplier::weights(logits);
    // Peaks soon stop rising. The branch also ends the logits' life before the second product, where ptxas
    // would otherwise overlap the two and spill.
    if (simt::ballot(rose) != 0) {
      ATTN_DETAIL_GPU_UNROLL
      for (int row = 0; row < kLaneRows; ++row) rescale(row, factors[row]);
    }
    return weights;
  }

  /// Divides one of this lane's rows by its total, and multiplies it by `gain`. `scale` is what the logits
  /// still lacked.
  ATTN_DETAIL_DEVICE Denominator normalise(int row, float scale, float gain, bool spoiled) {
    const Sum own = simt::load_shared<Totals>(totals_offset()).at[row];
    const Sum total = sum_lanes<1, 2>(spoiled ? kNotANumber : own);
    rescale(row, total == 0 ? 0 : gain / total);
    return {total == 0 ? -kInfinity<float> : simt::multiply(peaks_[row], scale),
            static_cast<float>(total) / (1 << Multiplier::kWeightExponent)};
  }

 private:
  static constexpr int kLaneColumns = Tiles::kKeys / 4;
  using Totals = Packet<Sum, kLaneRows>;  ///< of this lane's columns alone

  ATTN_DETAIL_DEVICE static int totals_offset() { return Base + simt::thread() * int{sizeof(Totals)}; }

  ATTN_DETAIL_DEVICE static float lane_peak(const Logits<Tiles>& logits, int row) {
    float peak = element(logits, row, 0);
    ATTN_DETAIL_GPU_UNROLL
    for (int i = 1; i < kLaneColumns; ++i) peak = std::fmax(peak, element(logits, row, i));
    return peak;
  }

  ATTN_DETAIL_DEVICE void rescale(int row, Sum factor) {
    ATTN_DETAIL_GPU_UNROLL
    for (int i = 0; i < Tiles::kWarpChannels / 4; ++i) element(sums, row, i) *= factor;
  }

  float peaks_[kLaneRows];
};

}  // namespace attn::detail::gpu
