#pragma once

#include <cstdint>

#include "attn/core/call.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"

namespace attn {

/// y = x weight^T + bias, laid out as PyTorch's `nn.Linear` is.
template <Element T, class Space = Host>
struct Linear {
  Tensor<T, Space> weight = {};  ///< [outputs, inputs]
  Tensor<T, Space> bias = {};    ///< [outputs], or absent
};

namespace detail {

/// Maps the last axis of `x` through a weight and an optional bias, whose shapes the caller has checked.
template <class B, class T, class Space>
Tensor<T, Space> project(const B& backend, View<const T, Space> x, View<const T, Space> weight,
                         View<const T, Space> bias = {}) {
  const std::int64_t outputs = weight.extent(0);
  const std::int64_t inputs = weight.extent(1);
  const std::int64_t rows = x.size() / inputs;
  Shape shape = x.shape();
  shape[x.rank() - 1] = outputs;
  Tensor<T, Space> y(shape, Uninitialised{});
  if (rows == 0) return y;
  Tensor<T, Space> contiguous;
  if (!x.contiguous()) {
    contiguous = cast<T>(backend, x);
    x = contiguous;
  }
  backend.matmul(x.reshaped({rows, inputs}), weight, y.view().reshaped({rows, outputs}));
  if (bias.given()) {
    backend.for_each(rows, outputs, [=, all = y.data()] ATTN_HD(std::int64_t row) {
      T* const out = all + row * outputs;
      for (std::int64_t i = 0; i < outputs; ++i) {
        out[i] = convert<T>(convert<Real<T>>(out[i]) + convert<Real<T>>(bias.data()[i]));
      }
    });
  }
  return y;
}

template <class B, class T, class Space>
Tensor<T, Space> project(const B& backend, View<const T, Space> x, const Linear<T, Space>& linear) {
  return project(backend, x, linear.weight.view(), linear.bias.view());
}

}  // namespace detail
}  // namespace attn
