#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/gradient_job.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/view.hpp"
#include "attn/cuda/device.hpp"
#include "attn/cuda/plan.hpp"
#include "attn/cuda/shared_tile.hpp"

// What the kernels of `backward` read.

namespace attn::detail::gpu {

/// Neighbouring tokens of one head: the queries or the keys of a tile.
struct alignas(16) Run {
  std::int32_t head;
  std::int32_t first;
  std::int32_t count;

  ATTN_HD static Run of(QueryBlock block) { return {block.first_head, block.first_token, block.tokens}; }

  /// The `tile`th `size` of a head's `count` tokens. It may have none.
  ATTN_HD static Run cut(std::int32_t head, std::int32_t count, std::int32_t tile, int size) {
    return {head, tile * size, larger(0, smaller(size, count - tile * size))};
  }

  ATTN_HD QueryBlock block() const { return {head, 1, first, count}; }
  ATTN_HD Range indices() const { return {first, first + count - 1}; }

  /// Places beyond the last repeat it, so that policies see only real sites.
  ATTN_HD std::int32_t index(int place) const { return first + smaller(place, count - 1); }
};

/// A row's weight is 2 to the power of (logit - peak) log2(e) - log2_total.
struct alignas(8) Shift {
  float peak;
  float log2_total;
};

ATTN_HD inline bool is_finite(float x) { return std::fabs(x) < kInfinity<float>; }
ATTN_HD inline bool is_coarse(float lse) { return std::fabs(lse) >= kCoarseLse && is_finite(lse); }

template <class C, class T = typename C::Value>
struct GradientInputs {
  C call;
  View<const T, Device> q;  ///< rotated, as `k` is
  View<const T, Device> k;
  View<const T, Device> grad_out;
  View<const float, Device> lse;
  View<const float, Device> grad_lse;  ///< may be absent
  View<float, Device> deltas;
  View<Shift, Device> shifts;  ///< valid for the rows whose `lse` is coarse
  float scale;
};

/// One head of a tensor, as `SharedTile::load` asks for it.
template <class T>
struct RowReader {
  static constexpr bool kHasCodes = false;

  const View<const T, Device>& tensor;
  const T* head;

  ATTN_DETAIL_DEVICE int width() const { return static_cast<int>(tensor.extent(3)); }
  ATTN_DETAIL_DEVICE EvenRows<T> even() const { return EvenRows<T>::of(row(0), tensor.stride(2), width()); }

  ATTN_DETAIL_DEVICE const T* row(std::int32_t index) const {
    return tensor.stride(3) == 1 ? head + index * tensor.stride(2) : nullptr;
  }

  ATTN_DETAIL_DEVICE float element(std::int32_t index, int channel) const {
    return convert<float>(head[index * tensor.stride(2) + channel * tensor.stride(3)]);
  }
};

template <class Tile, class T>
ATTN_DETAIL_DEVICE void load_run(const View<const T, Device>& tensor, std::int32_t batch, Run run) {
  Tile::load(RowReader<T>{tensor, tensor.at(batch, run.head)}, run.first, run.count);
}

}  // namespace attn::detail::gpu
