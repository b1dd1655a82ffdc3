#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/sink.hpp"
#include "attn/core/view.hpp"
#include "attn/cuda/device.hpp"
#include "attn/cuda/shared_tile.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/softmax.hpp"

namespace attn::detail::gpu {

/// The results of each part of the keys, before they are joined. Rows count through [batch, heads, queries].
struct Parts {
  float* values = nullptr;              ///< [rows, count, value dim], each part divided by its own total
  Denominator* denominators = nullptr;  ///< [rows, count]
  std::int32_t count = 1;
};

template <class Out>
ATTN_DETAIL_DEVICE Packet<Out, 2> rounded(float first, float second) {
  if constexpr (std::same_as<Out, float>) {
    return {{first, second}};
  } else {
    return detail::bit_cast<Packet<Out, 2>>(simt::pack<Out>(first, second));
  }
}

/// Writes `sums[n][2 * half]` and the next, times `kept`, at channel 8n of a row that has `width` left.
template <class Out, class Sum, int Tiles>
ATTN_DETAIL_DEVICE void write_row(Out* row, std::int64_t stride, int width, float kept,
                                  const Sum (&sums)[Tiles][4], int half) {
  const auto pair = [&](int n) {
    return rounded<Out>(static_cast<float>(sums[n][2 * half]) * kept,
                        static_cast<float>(sums[n][2 * half + 1]) * kept);
  };
  if (stride == 1 && width % 2 == 0 && reinterpret_cast<std::uintptr_t>(row) % (2 * sizeof(Out)) == 0) {
    ATTN_DETAIL_GPU_UNROLL
    for (int n = 0; n < Tiles; ++n) {
      if (8 * n < width) simt::store_global(row + 8 * n, pair(n));
    }
  } else {
    ATTN_DETAIL_GPU_UNROLL
    for (int n = 0; n < Tiles; ++n, row += 8 * stride) {
      if (8 * n < width) row[0] = pair(n).at[0];
      if (8 * n + 1 < width) row[stride] = pair(n).at[1];
    }
  }
}

/// Where the attention kernel writes: to `parts` if there are several, else to whichever of `out` and
/// `wide_out` is given. The choice is made at run time, so that one kernel serves all three.
template <class T>
struct Destination {
  View<T, Device> out = {};
  View<float, Device> wide_out = {};
  View<float, Device> lse = {};
  Parts parts = {};
  SinkLogits sinks = {};  ///< they join here only if there is one part

  /// Writes this lane's share of a row: `sums[n][2 * half]` and the next, at `channel + 8n`.
  template <class Sum, int Tiles>
  ATTN_DETAIL_DEVICE void write(const Problem& p, Place at, std::int32_t part, Denominator denominator,
                                const Sum (&sums)[Tiles][4], int half, int channel) const {
    const int width = static_cast<int>(p.value_dim) - channel;
    const std::int64_t slot = ((at.batch * p.heads + at.head) * p.queries + at.token) * parts.count + part;
    if (channel == 0 && parts.count > 1) parts.denominators[slot] = denominator;
    const Sunk<float> sunk = (parts.count == 1 ? sinks : SinkLogits{}).join(at.head, denominator.log());
    if (channel == 0 && parts.count == 1 && lse.given()) *lse.at(at.batch, at.head, at.token) = sunk.lse;
    if (width <= 0) return;
    if constexpr (!std::same_as<T, float>) {
      if (parts.count == 1 && out.given()) {
        return write_row(out.at(at.batch, at.head, at.token, channel), out.stride(3), width, sunk.kept, sums,
                         half);
      }
    }
    float* const row = parts.count > 1 ? parts.values + slot * p.value_dim + channel
                                       : wide_out.at(at.batch, at.head, at.token, channel);
    write_row(row, parts.count > 1 ? 1 : wide_out.stride(3), width, sunk.kept, sums, half);
  }
};

}  // namespace attn::detail::gpu
