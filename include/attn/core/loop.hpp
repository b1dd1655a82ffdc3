#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"

namespace attn {

/// A value that owns no tensors and says where and how operations run: `Reference`, `Cpu` or `Cuda`.
/// docs/architecture.md lists its members.
template <class B>
concept Backend = requires(const B& backend, void (*body)(std::int64_t)) {
  { backend.space() } -> std::same_as<typename B::Space>;
  backend.synchronise();
  backend.for_each(std::int64_t{}, std::int64_t{}, body);
};

// The library's loop bodies are structs, since nvcc takes lambdas only under an experimental flag.
namespace detail {

/// One thread's share of a row: the elements `first`, `first + step` and so on.
struct Lane {
  int first = 0;
  int step = 1;
};

template <class Body, int Lanes>
struct SharedRows {
  Body body;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t i) const {
    body(i / Lanes, Lane{static_cast<int>(i % Lanes), Lanes});
  }
};

/// Calls `body(row, lane)` for each lane of each row. A GPU reads memory fast only if neighbouring threads
/// read neighbouring elements, so there a row has many lanes; on the host it has one.
template <class B, class Body>
void for_each_row(const B& backend, std::int64_t rows, std::int64_t cost, const Body& body) {
  constexpr int kLanes = B::Space::kRowLanes;
  backend.for_each(rows * kLanes, cost / kLanes, SharedRows<Body, kLanes>{body});
}

template <class T>
struct AddElement {
  T* to;
  const T* from;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t i) const {
    to[i] = convert<T>(convert<Real<T>>(to[i]) + convert<Real<T>>(from[i]));
  }
};

/// A row of [batch, heads, tokens, ...], by its three indices.
struct Place {
  std::int32_t batch;
  std::int32_t head;
  std::int32_t token;
};

ATTN_HD inline Place place_of(std::int64_t row, std::int64_t heads, std::int64_t tokens) {
  const std::int64_t head = row / tokens;
  const std::int64_t batch = head / heads;
  return {static_cast<std::int32_t>(batch), static_cast<std::int32_t>(head - batch * heads),
          static_cast<std::int32_t>(row - head * tokens)};
}

}  // namespace detail
}  // namespace attn
