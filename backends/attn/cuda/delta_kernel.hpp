#pragma once

#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/gradient_job.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/cuda/launch.hpp"
#include "attn/cuda/softmax.hpp"

namespace attn::detail::gpu {

/// `WriteDelta` with a warp to a row, so that neighbouring threads read neighbouring elements.
template <class T>
struct DeltaKernel {
  static constexpr int kWarps = 8;
  static constexpr int kThreads = kWarps * kWarp;
  static constexpr int kResidentBlocks = 1;
  static constexpr int kSharedBytes = 0;

  GradientJob<T, Device> job;
  float* deltas;
  std::int64_t rows;

  std::int64_t blocks() const { return ceil_div(rows, kWarps); }

  ATTN_DETAIL_DEVICE void operator()() const {
    const std::int64_t row = std::int64_t{simt::block()} * kWarps + warp();
    if (row >= rows) return;
    const Place at = place_of(row, job.lse.extent(1), job.lse.extent(2));
    const auto read = [&](const auto& tensor, auto... channel) {
      return convert<double>(*tensor.at(at.batch, at.head, at.token, channel...));
    };
    double own = 0;
    for (int c = lane(); c < job.out.extent(3); c += kWarp) own += read(job.out, c) * read(job.grad_out, c);
    const double delta = sum_lanes<1, 16>(own) - (job.grad_lse.given() ? read(job.grad_lse) : 0);
    if (lane() == 0) deltas[row] = read(job.lse) == -kInfinity<double> ? 0 : static_cast<float>(delta);
  }
};

}  // namespace attn::detail::gpu
