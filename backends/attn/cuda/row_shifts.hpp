#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/sink.hpp"
#include "attn/core/view.hpp"
#include "attn/cuda/gradient_inputs.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/softmax.hpp"
#include "attn/cuda/tiling.hpp"

namespace attn::detail::gpu {

/// Finds the peak and the sum of each of a warp's rows again, where a float `lse` is too coarse to hold both.
template <class Tiles>
class RowShifts {
  static constexpr int kLaneRows = 2 * Tiles::kRowTiles;

 public:
  ATTN_DETAIL_DEVICE RowShifts() {
    ATTN_DETAIL_GPU_UNROLL
    for (Denominator& row : rows_) row = {kLowest<float>, 0};
  }

  ATTN_DETAIL_DEVICE void add(const Logits<Tiles>& logits) {
    ATTN_DETAIL_GPU_UNROLL
    for (int row = 0; row < kLaneRows; ++row) {
      float peak = rows_[row].peak;
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < Tiles::kKeys / 4; ++i) peak = std::fmax(peak, element(logits, row, i));
      peak = row_peak(peak);
      float total = 0;
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < Tiles::kKeys / 4; ++i) total += power(element(logits, row, i), peak);
      rows_[row] = {peak, rows_[row].total * power(rows_[row].peak, peak) + total};
    }
  }

  ATTN_DETAIL_DEVICE void write(const View<Shift, Device>& to, SinkLogits sinks, std::int32_t batch,
                                Run run) const {
    const float sink =
        sinks.logits == nullptr ? -kInfinity<float> : static_cast<float>(sinks.logits[run.head]);
    ATTN_DETAIL_GPU_UNROLL
    for (int row = 0; row < kLaneRows; ++row) {
      const float peak = std::fmax(rows_[row].peak, sink);
      const float total =
          sum_lanes<1, 2>(rows_[row].total) * power(rows_[row].peak, peak) + power(sink, peak);
      const int token = Tiles::first_row() + Logits<Tiles>::row(row / 2, row % 2);
      if (token < run.count && Tiles::first_channel() + Logits<Tiles>::column(0) == 0)
        *to.at(batch, run.head, run.first + token) = {peak, std::log2(total)};
    }
  }

 private:
  ATTN_DETAIL_DEVICE static float power(float logit, float peak) {
    return simt::exp2((logit - peak) * kLog2E);
  }

  Denominator rows_[kLaneRows];  ///< with the totals of this lane's columns alone
};

}  // namespace attn::detail::gpu
