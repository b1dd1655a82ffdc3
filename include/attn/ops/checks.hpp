#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <limits>

#include "attn/core/error.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"

namespace attn::detail {

/// Positions, indices and counts are 32-bit in kernels, and one past the last position must fit too.
inline constexpr std::int64_t kPositionLimit = std::numeric_limits<std::int32_t>::max();

/// The largest head size. Far above any model's; it keeps a kernel's offsets within 32 bits.
inline constexpr std::int64_t kMaxHeadDim = 1 << 16;

inline void check_within(const char* owner, const char* name, std::int64_t value, std::int64_t least,
                         std::int64_t most) {
  if (value < least || value > most)
    fail<ArgumentError>(owner, ": ", name, " is ", value, "; expected ", least, " to ", most);
}

inline void check_four_axes(const char* operation, const char* name, const Shape& shape) {
  if (shape.rank() != 4) {
    fail<ShapeError>(operation, ": ", name, " is ", shape, "; expected 4 axes, [batch, heads, tokens, dim]");
  }
}

inline void check_shape(const char* operation, const char* name, const Shape& shape, const Shape& expected) {
  if (shape != expected) fail<ShapeError>(operation, ": ", name, " is ", shape, "; expected ", expected);
}

inline void check_keys_and_values(const char* operation, const Shape& k, const Shape& v) {
  check_four_axes(operation, "k", k);
  check_four_axes(operation, "v", v);
  if (k[0] != v[0] || k[1] != v[1] || k[2] != v[2]) {
    fail<ShapeError>(operation, ": k is ", k, " and v is ", v, "; expected the same batch, heads and tokens");
  }
}

inline std::int32_t checked_start(const char* operation, const char* name, std::int64_t start,
                                  std::int64_t tokens) {
  if (start < 0 || start > kPositionLimit - tokens) {
    fail<ArgumentError>(operation, ": ", name, " is ", start, " with ", tokens,
                        " tokens; expected positions from 0 to ", kPositionLimit - 1);
  }
  return static_cast<std::int32_t>(start);
}

inline Problem checked_problem(const char* operation, const Shape& q, const SourceShape& k) {
  check_four_axes(operation, "q", q);
  if (q[0] != k.batch) {
    fail<ShapeError>(operation, ": q has a batch of ", q[0], " and k of ", k.batch,
                     "; expected them to be equal");
  }
  if (q[1] < 1 || k.kv_heads < 1 || q[1] % k.kv_heads != 0) {
    fail<ShapeError>(operation, ": q has ", q[1], " heads and k has ", k.kv_heads,
                     "; query heads must divide evenly among KV heads. Check which axis holds the heads.");
  }
  if (q[3] != k.dim || k.dim < 1 || k.dim > kMaxHeadDim) {
    fail<ShapeError>(operation, ": q has dim ", q[3], " and k has dim ", k.dim,
                     "; expected equal sizes from 1 to ", kMaxHeadDim);
  }
  if (k.value_dim < 0 || k.value_dim > kMaxHeadDim) {
    fail<ShapeError>(operation, ": v has dim ", k.value_dim, "; expected at most ", kMaxHeadDim);
  }
  for (const std::int64_t extent : {q[0], q[1], q[2], k.keys}) {
    if (extent > kPositionLimit) {
      fail<ShapeError>(operation, ": q is ", q, " and there are ", k.keys, " keys; expected no extent above ",
                       kPositionLimit);
    }
  }
  return {q[0], q[1], k.kv_heads, q[2], k.keys, k.dim, k.value_dim};
}

/// Stretches a table to `full`. `axes` names the axis of `full` that each of the table's own stands for; the
/// batch and head axes may be missing or 1.
template <class Space>
View<const std::int32_t, Space> broadcast(const char* operation, const char* name,
                                          View<const std::int32_t, Space> table, const Shape& axes,
                                          const Shape& full) {
  Shape strides;
  for (int axis = 0; axis < full.rank(); ++axis) strides.push_back(0);
  bool fits = table.rank() == axes.rank();
  for (int axis = 0; fits && axis < table.rank(); ++axis) {
    const auto target = static_cast<int>(axes[axis]);
    fits = table.extent(axis) == full[target] || (table.extent(axis) == 1 && target < 2);
    if (table.extent(axis) > 1) strides[target] = table.stride(axis);
  }
  if (!fits)
    fail<ShapeError>(operation, ": ", name, " is ", table.shape(), "; expected it to broadcast to ", full);
  return {table.data(), full, strides};
}

/// Checks a table of key counts against k's shape, and stretches it to [batch, kv_heads].
template <class Space>
View<const std::int32_t, Space> checked_counts(const char* operation, View<const std::int32_t, Space> counts,
                                               const Shape& k) {
  if (!counts.given()) return counts;
  counts =
      broadcast(operation, "key_counts", counts, counts.rank() == 1 ? Shape{0} : Shape{0, 1}, {k[0], k[1]});
  for (std::int64_t head = 0; std::same_as<Space, Host> && head < k[0] * k[1]; ++head) {
    const std::int32_t count = *counts.at(head / k[1], head % k[1]);
    if (count < 0 || count > k[2]) {
      fail<ArgumentError>(operation, ": key_counts holds ", count, "; expected 0 to the ", k[2],
                          " keys of k");
    }
  }
  return counts;
}

/// Checks a table of positions against its tensor's shape, and stretches it to [batch, heads, tokens].
template <class Space>
View<const std::int32_t, Space> checked_positions(const char* operation, const char* name,
                                                  View<const std::int32_t, Space> table, const Shape& tensor,
                                                  View<const std::int32_t, Space> counts = {}) {
  if (!table.given()) return table;
  const Shape axes = table.rank() == 1 ? Shape{2} : (table.rank() == 2 ? Shape{0, 2} : Shape{0, 1, 2});
  table = broadcast(operation, name, table, axes, {tensor[0], tensor[1], tensor[2]});
  for (std::int64_t head = 0; std::same_as<Space, Host> && head < tensor[0] * tensor[1]; ++head) {
    const std::int64_t count = counts.given() ? *counts.at(head / tensor[1], head % tensor[1]) : tensor[2];
    const std::int32_t* const row = table.at(head / tensor[1], head % tensor[1]);
    for (std::int64_t index = 0; index < count; ++index) {
      const std::int32_t position = row[index * table.stride(2)];
      if (position < 0 || position == kPositionLimit) {
        fail<ArgumentError>(operation, ": ", name, " holds ", position, " at token ", index,
                            "; expected 0 to ", kPositionLimit - 1);
      }
    }
  }
  return table;
}

}  // namespace attn::detail
