#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/view.hpp"
#include "attn/cuda/destination.hpp"
#include "attn/cuda/launch.hpp"
#include "attn/cuda/shared_tile.hpp"
#include "attn/cuda/simt.hpp"

namespace attn::detail::gpu {

/// Joins the parts of split keys in a fixed order. A block takes 32 channels of one row, and its warps share
/// out the parts. Empty parts add exact zeros, so a head's bits do not depend on how many the longest head
/// needed.
template <class Out>
struct JoinKernel {
  using Share = Packet<double, 2>;  ///< a weighted sum of values, and the sum of the weights

  static constexpr int kMostWarps = 8;
  static constexpr int kThreads = kMostWarps * kWarp;
  static constexpr int kResidentBlocks = 1;
  static constexpr int kShareBytes = sizeof(Share);
  static constexpr int kSharedBytes = kThreads * kShareBytes;

  Parts parts;
  SinkLogits sinks;
  View<Out, Device> out;
  View<float, Device> lse;
  int warps;

  ATTN_HD int blocks_per_row() const { return larger(1, static_cast<int>(ceil_div(out.extent(3), kWarp))); }
  std::int64_t blocks() const { return out.extent(0) * out.extent(1) * out.extent(2) * blocks_per_row(); }

  ATTN_DETAIL_DEVICE void operator()() const {
    const std::int64_t row = simt::block() / blocks_per_row();
    const int channel = simt::block() % blocks_per_row() * kWarp + lane();
    const float peak = highest_peak(row);
    simt::store_shared(simt::thread() * kShareBytes, own_share(row, channel, peak));
    simt::sync_block();
    if (warp() > 0) return;

    double sum = 0;
    double total = 0;
    for (int other = 0; other < warps; ++other) {
      const auto share = simt::load_shared<Share>((other * kWarp + lane()) * kShareBytes);
      sum += share.at[0];
      total += share.at[1];
    }
    const Place at = place_of(row, out.extent(1), out.extent(2));
    const Sunk<float> sunk = sinks.join(at.head, Denominator{peak, static_cast<float>(total)}.log());
    if (channel < out.extent(3)) {
      // Rounded to float first, as a lone part's result is.
      const auto mean = static_cast<float>(total == 0 ? 0 : sum / total);
      *out.at(at.batch, at.head, at.token, channel) = convert<Out>(mean * sunk.kept);
    }
    if (channel == 0 && lse.given()) *lse.at(at.batch, at.head, at.token) = sunk.lse;
  }

 private:
  ATTN_DETAIL_DEVICE float highest_peak(std::int64_t row) const {
    float peak = -kInfinity<float>;
    for (int part = lane(); part < parts.count; part += kWarp) {
      peak = std::fmax(peak, parts.denominators[row * parts.count + part].peak);
    }
    for (int mask = 1; mask < kWarp; mask *= 2) peak = std::fmax(peak, simt::shuffle_xor(peak, mask));
    return peak;
  }

  ATTN_DETAIL_DEVICE Share own_share(std::int64_t row, int channel, float peak) const {
    Share share{};
    for (int part = warp(); part < parts.count; part += warps) {
      const std::int64_t slot = row * parts.count + part;
      const Denominator own = parts.denominators[slot];
      const float value = channel < out.extent(3) ? parts.values[slot * out.extent(3) + channel] : 0;
      const double weight = own.total == 0 ? 0 : double{own.total} * simt::exp2((own.peak - peak) * kLog2E);
      share.at[0] += weight * value;
      share.at[1] += weight;
    }
    return share;
  }
};

}  // namespace attn::detail::gpu
