#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/linear.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail {

template <class T>
struct RmsNormRow {
  T* rows;
  const T* gains;
  std::int64_t width;
  double epsilon;

  ATTN_HD void operator()(std::int64_t index) const {
    T* const row = rows + index * width;
    double squares = 0;
    for (std::int64_t i = 0; i < width; ++i) squares += convert<double>(row[i]) * convert<double>(row[i]);
    const auto factor = static_cast<Real<T>>(1 / std::sqrt(squares / static_cast<double>(width) + epsilon));
    for (std::int64_t i = 0; i < width; ++i) {
      row[i] = convert<T>(convert<Real<T>>(row[i]) * factor * convert<Real<T>>(gains[i]));
    }
  }
};

/// Scales each run of `gain.size()` elements to a root mean square of 1, then by `gain`, in place.
template <class B, class T, class Space>
void rms_norm(const B& backend, Tensor<T, Space>& x, const Tensor<T, Space>& gain, double epsilon) {
  const std::int64_t width = gain.size();
  backend.for_each(x.size() / width, 2 * width, RmsNormRow<T>{x.data(), gain.data(), width, epsilon});
}

/// `project`, then `rms_norm` unless `gain` is absent.
template <class B, class T, class Space>
Tensor<T, Space> project_and_norm(const B& backend, View<const T, Space> x, const Linear<T, Space>& linear,
                                  const Tensor<T, Space>& gain, double epsilon) {
  auto y = project(backend, x, linear);
  if (gain.given()) rms_norm(backend, y, gain, epsilon);
  return y;
}

}  // namespace attn::detail
