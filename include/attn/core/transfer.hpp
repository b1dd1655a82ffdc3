#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/serial.hpp"
#include "attn/core/tensor.hpp"

namespace attn {
namespace detail {

/// The start of the `row`th run along the last axis, counting in row-major order.
template <class T, class Space>
ATTN_HD T* row_start(const View<T, Space>& view, std::int64_t row) {
  T* start = view.data();
  for (int axis = view.rank() - 2; axis >= 0; --axis) {
    start += row % view.extent(axis) * view.stride(axis);
    row /= view.extent(axis);
  }
  return start;
}

template <class From, class To, class Space>
struct CopyRow {
  View<const From, Space> from;
  View<To, Space> to;
  std::int64_t width;
  std::int64_t from_stride;
  std::int64_t to_stride;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    const From* const in = row_start(from, row);
    To* const out = row_start(to, row);
    for (std::int64_t i = lane.first; i < width; i += lane.step) {
      out[i * to_stride] = convert<To>(in[i * from_stride]);
    }
  }
};

/// Copies between views of one shape, whatever their strides and element types.
template <class B, class From, class FromSpace, class To, class Space>
void copy(const B& backend, View<const From, FromSpace> from, View<To, Space> to) {
  static_assert(std::same_as<FromSpace, typename B::Space> && std::same_as<Space, typename B::Space>,
                "attn: a tensor is not in the backend's memory; use attn::to");
  if (from.size() == 0) return;
  const int last = from.rank() - 1;
  const std::int64_t width = from.extent(last);
  for_each_row(backend, from.size() / width, width,
               CopyRow<From, To, Space>{from, to, width, from.stride(last), to.stride(last)});
}

}  // namespace detail

/// A contiguous copy with another element type, in the same memory space.
template <class To, Backend B, TensorLike X>
Tensor<To, typename B::Space> cast(const B& backend, const X& tensor) {
  auto result = detail::unfilled<To>(backend, tensor.shape());
  detail::copy(backend, detail::read_only(tensor), result.view());
  return result;
}

namespace detail {

/// The same elements without gaps: the view itself, or else a copy that `holder` then owns.
template <class B, class T, class Space>
View<const T, Space> packed(const B& backend, View<const T, Space> view, Tensor<T, Space>& holder) {
  if (view.contiguous()) return view;
  holder = cast<T>(backend, view);
  return holder;
}

}  // namespace detail

/// A contiguous copy in host memory of a tensor in the backend's. It waits for that backend's work alone.
template <Backend B, TensorLike X>
Tensor<typename X::Value> to_host(const B& backend, const X& tensor) {
  using T = typename X::Value;
  if constexpr (std::same_as<typename B::Space, Host>) {
    return cast<T>(backend, tensor);
  } else {
    Tensor<T> result(tensor.shape(), detail::Uninitialised{});
    Tensor<T, typename B::Space> holder;
    backend.space().download(result.data(), detail::packed(backend, detail::read_only(tensor), holder).data(),
                             result.bytes());
    return result;
  }
}

/// The same without a backend. For a device tensor, it waits for all work on the device.
template <TensorLike X>
Tensor<typename X::Value> to_host(const X& tensor) {
  if constexpr (std::same_as<typename X::Space, Host>) {
    return to_host(detail::Serial{}, tensor);
  } else {
    return to_host(X::Space::idle_backend(), tensor);
  }
}

/// A contiguous copy in the backend's memory. A copy between spaces is complete when the call returns.
template <Backend B, TensorLike X>
Tensor<typename X::Value, typename B::Space> to(const B& backend, const X& tensor) {
  using T = typename X::Value;
  if constexpr (std::same_as<typename X::Space, typename B::Space>) {
    return cast<T>(backend, tensor);
  } else if constexpr (std::same_as<typename B::Space, Host>) {
    return to_host(tensor);
  } else {
    auto result = detail::unfilled<T>(backend, tensor.shape());
    Tensor<T> holder;
    backend.space().upload(result.data(),
                           detail::packed(detail::Serial{}, detail::read_only(tensor), holder).data(),
                           result.bytes());
    return result;
  }
}

namespace detail {

/// `to_host` for a tensor that is needed no longer, and so need not be copied if it is on the host.
template <class B, class T, class Space>
Tensor<T> move_to_host([[maybe_unused]] const B& backend, Tensor<T, Space>&& tensor) {
  if constexpr (std::same_as<Space, Host>) {
    return std::move(tensor);
  } else {
    Tensor<T> result(tensor.shape(), Uninitialised{});
    backend.space().download(result.data(), tensor.data(), result.bytes());
    return result;
  }
}

}  // namespace detail
}  // namespace attn
