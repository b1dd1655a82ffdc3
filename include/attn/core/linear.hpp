#pragma once

#include <cstdint>

#include "attn/core/loop.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/core/weight_matrix.hpp"

namespace attn {

/// y = x weight^T + bias, laid out as PyTorch's `nn.Linear` is.
template <Element T, class Space = Host>
struct Linear {
  WeightMatrix<T, Space> weight = {};  ///< [outputs, inputs]; a `Linear<float>` may hold it in 16 bits
  Tensor<T, Space> bias = {};          ///< [outputs], or absent
};

namespace detail {

template <class T>
struct AddBias {
  T* rows;
  const T* bias;
  std::int64_t width;

  ATTN_HD ATTN_DETAIL_INLINE void operator()(std::int64_t row, Lane lane) const {
    T* const out = rows + row * width;
    for (std::int64_t i = lane.first; i < width; i += lane.step) {
      out[i] = convert<T>(convert<Real<T>>(out[i]) + convert<Real<T>>(bias[i]));
    }
  }
};

template <class T>
struct Rectify {
  T* values;

  ATTN_HD void operator()(std::int64_t i) const {
    if (convert<Real<T>>(values[i]) < 0) values[i] = T{};
  }
};

/// Maps the last axis of `x` through a weight and an optional bias, whose shapes the caller has checked.
template <class B, class T, class Space>
Tensor<T, Space> project(const B& backend, View<const T, Space> x, const WeightMatrix<T, Space>& weight,
                         View<const T, Space> bias = {}) {
  const std::int64_t outputs = weight.extent(0);
  const std::int64_t inputs = weight.extent(1);
  const std::int64_t rows = x.size() / inputs;
  Shape shape = x.shape();
  shape[x.rank() - 1] = outputs;
  auto y = unfilled<T>(backend, shape);
  if (rows == 0) return y;
  Tensor<T, Space> holder;
  const auto from = packed(backend, x, holder).reshaped({rows, inputs});
  const auto to = y.view().reshaped({rows, outputs});
  weight.visit([&](const auto& held) { backend.matmul(from, held.view(), to); });
  if (bias.given()) for_each_row(backend, rows, outputs, AddBias<T>{y.data(), bias.data(), outputs});
  return y;
}

template <class B, class T, class Space>
Tensor<T, Space> project(const B& backend, View<const T, Space> x, const Linear<T, Space>& linear) {
  return project(backend, x, linear.weight, linear.bias.view());
}

}  // namespace detail
}  // namespace attn
