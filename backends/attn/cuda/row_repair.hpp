#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/cuda/gradient_inputs.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/softmax.hpp"
#include "attn/cuda/tiling.hpp"

namespace attn::detail::gpu {

/// Runs the softmax of a warp's rows again, where the result of `attend` does not serve. A coarse `lse` has
/// lost the row's sum, and a NaN in a hidden value may have spoiled `out`, and with it the delta.
template <class Tiles>
class RowRepair {
  static constexpr int kLaneRows = 2 * Tiles::kRowTiles;

 public:
  /// Every warp gets the same answer.
  template <class C>
  ATTN_DETAIL_DEVICE static bool is_needed(const GradientInputs<C>& inputs, std::int32_t batch, Run run) {
    bool found = false;
    for (int row = lane(); row < run.count; row += kWarp) {
      found = found || is_coarse(*inputs.lse.at(batch, run.head, run.first + row)) ||
              !is_finite(*inputs.deltas.at(batch, run.head, run.first + row));
    }
    return simt::ballot(found) != 0;
  }

  /// `grads` are those of the weights.
  ATTN_DETAIL_DEVICE void add(const Logits<Tiles>& logits, const Logits<Tiles>& grads) {
    ATTN_DETAIL_GPU_UNROLL
    for (int row = 0; row < kLaneRows; ++row) {
      float peak = rows_[row].peak;
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < Tiles::kKeys / 4; ++i) peak = std::fmax(peak, element(logits, row, i));
      Row& own = rows_[row];
      own.raise(row_peak(peak));
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < Tiles::kKeys / 4; ++i) {
        const float weight = own.weight(element(logits, row, i));
        own.total += weight;
        own.delta += element(logits, row, i) == -kInfinity<float> ? 0 : weight * element(grads, row, i);
      }
    }
  }

  template <class C>
  ATTN_DETAIL_DEVICE void write(const GradientInputs<C>& inputs, std::int32_t batch, Run run) {
    const double* const sinks = inputs.call.sinks.logits;
    const float sink = sinks == nullptr ? -kInfinity<float> : static_cast<float>(sinks[run.head]);
    simt::sync_block();  // every warp has asked `is_needed`
    ATTN_DETAIL_GPU_UNROLL
    for (int row = 0; row < kLaneRows; ++row) {
      Row& own = rows_[row];
      own.raise(std::fmax(own.peak, sink));
      const float total = sum_lanes<1, 2>(own.total) + own.weight(sink);
      const float delta = sum_lanes<1, 2>(own.delta) / total;
      const int place = Tiles::first_row() + Logits<Tiles>::row(row / 2, row % 2);
      if (place >= run.count || Tiles::first_channel() + Logits<Tiles>::column(0) > 0) continue;
      const auto at = [&](const auto& table) { return table.at(batch, run.head, run.first + place); };
      *at(inputs.shifts) = {own.peak, std::log2(total)};
      if (!is_finite(*at(inputs.deltas)))
        *at(inputs.deltas) = delta - (inputs.grad_lse.given() ? *at(inputs.grad_lse) : 0);
    }
  }

 private:
  /// The sums are of this lane's columns alone.
  struct Row {
    float peak = kLowest<float>;
    float total = 0;
    float delta = 0;

    ATTN_DETAIL_DEVICE float weight(float logit) const { return simt::exp2((logit - peak) * kLog2E); }

    ATTN_DETAIL_DEVICE void raise(float higher) {
      const float fall = simt::exp2((peak - higher) * kLog2E);
      *this = {higher, total * fall, delta * fall};
    }
  };

  Row rows_[kLaneRows];
};

}  // namespace attn::detail::gpu
