#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>

#include "attn/core/bit_cast.hpp"
#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/view.hpp"
#include "attn/cuda/destination.hpp"
#include "attn/cuda/float_cores.hpp"
#include "attn/cuda/gradient_inputs.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/softmax.hpp"
#include "attn/cuda/tiling.hpp"

namespace attn::detail::gpu {

/// A warp's share of one gradient: its rows' weighted sums of the tiles that pass.
template <class Tiles>
class GradientSums {
  using Multiplier = Products<Tiles>;
  static constexpr int kLaneRows = 2 * Tiles::kRowTiles;

  /// The logits' gradients follow the loss's scale, and may lie far outside fp16's range. So each row has a
  /// power of two, which falls as its largest factor rises.
  static constexpr bool kScales = std::same_as<typename Tiles::Value, f16>;

 public:
  ATTN_DETAIL_DEVICE GradientSums() {
    ATTN_DETAIL_GPU_UNROLL
    for (float& scale : scales_) scale = kScales ? 0x1p80F : 1;
  }

  /// sums += factors Tile, whose rows have `width` channels. It changes `factors`.
  template <class Tile>
  ATTN_DETAIL_DEVICE void add(Logits<Tiles>& factors, int width) {
    if constexpr (kScales) bring_into_range(factors);
    Multiplier::template multiply_values<Tile>(sums_, Multiplier::weights(factors), width, width);
  }

  /// Writes the rows of `run`, times `factor`.
  template <class Out>
  ATTN_DETAIL_DEVICE void write(const View<Out, Device>& to, std::int32_t batch, Run run,
                                float factor) const {
    const int channel = Tiles::first_channel() + Logits<Tiles>::column(0);
    const int width = static_cast<int>(to.extent(3)) - channel;
    ATTN_DETAIL_GPU_UNROLL
    for (int row = 0; row < kLaneRows; ++row) {
      const int token = Tiles::first_row() + Logits<Tiles>::row(row / 2, row % 2);
      if (token >= run.count || width <= 0) continue;
      write_row(to.at(batch, run.head, run.first + token, channel), to.stride(3), width,
                factor / scales_[row], sums_.at[row / 2], row % 2);
    }
  }

 private:
  /// The power of two that puts `peak` in [2^14, 2^15); a huge one for a peak near 0.
  ATTN_DETAIL_DEVICE static float scale_for(float peak) {
    constexpr std::uint32_t kBias = 127;
    const std::uint32_t exponent = detail::bit_cast<std::uint32_t>(std::fmax(peak, 0x1p-80F)) >> 23U;
    return detail::bit_cast<float>((2 * kBias + Multiplier::kWeightExponent - exponent) << 23U);
  }

  ATTN_DETAIL_DEVICE void bring_into_range(Logits<Tiles>& factors) {
    ATTN_DETAIL_GPU_UNROLL
    for (int row = 0; row < kLaneRows; ++row) {
      float peak = 0;
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < Tiles::kKeys / 4; ++i) peak = std::fmax(peak, std::fabs(element(factors, row, i)));
      const float scale = std::fmin(scales_[row], scale_for(row_peak(peak)));
      if (simt::ballot(scale != scales_[row]) != 0) {
        const float fall = scale / scales_[row];
        ATTN_DETAIL_GPU_UNROLL
        for (int i = 0; i < Tiles::kWarpChannels / 4; ++i) element(sums_, row, i) *= fall;
      }
      scales_[row] = scale;
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < Tiles::kKeys / 4; ++i) element(factors, row, i) *= scale;
    }
  }

  typename Multiplier::Sums sums_{};
  float scales_[kLaneRows];
};

}  // namespace attn::detail::gpu
