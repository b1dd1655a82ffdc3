#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/call.hpp"
#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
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

/// Copies between views of one shape, whatever their strides and element types.
template <class B, class From, class To, class Space>
void copy(const B& backend, View<const From, Space> from, View<To, Space> to) {
  if (from.size() == 0) return;
  const int last = from.rank() - 1;
  const std::int64_t width = from.extent(last);
  backend.for_each(from.size() / width, width, [=] ATTN_HD(std::int64_t row) {
    const From* const in = row_start(from, row);
    To* const out = row_start(to, row);
    for (std::int64_t i = 0; i < width; ++i)
      out[i * to.stride(last)] = convert<To>(in[i * from.stride(last)]);
  });
}

/// Runs a loop on the calling thread, for copies that have no backend at hand.
struct Serial {
  template <class Body>
  void for_each(std::int64_t count, std::int64_t /*cost*/, const Body& body) const {
    for (std::int64_t i = 0; i < count; ++i) body(i);
  }
};

}  // namespace detail

/// A contiguous copy with another element type, in the same memory space.
template <class To, Backend B, TensorLike X>
Tensor<To, typename B::Space> cast(const B& backend, const X& tensor) {
  Tensor<To, typename B::Space> result(tensor.shape(), detail::Uninitialised{});
  detail::copy(backend, detail::read_only(tensor), result.view());
  return result;
}

/// A contiguous copy in the backend's memory.
template <Backend B, TensorLike X>
Tensor<typename X::Value, typename B::Space> to(const B& backend, const X& tensor) {
  return cast<typename X::Value>(backend, tensor);
}

/// A contiguous copy in host memory, complete when the call returns.
template <TensorLike X>
Tensor<typename X::Value> to_host(const X& tensor) {
  Tensor<typename X::Value> result(tensor.shape(), detail::Uninitialised{});
  detail::copy(detail::Serial{}, detail::read_only(tensor), result.view());
  return result;
}

}  // namespace attn
