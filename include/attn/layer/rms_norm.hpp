#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail {

/// Scales each run of `gain.size()` elements to a root mean square of 1, then by `gain`, in place.
template <class B, class T, class Space>
void rms_norm(const B& backend, Tensor<T, Space>& x, const Tensor<T, Space>& gain, double epsilon) {
  const std::int64_t width = gain.size();
  backend.for_each(x.size() / width, 2 * width,
                   [=, all = x.data(), gains = gain.data()] ATTN_HD(std::int64_t index) {
                     T* const row = all + index * width;
                     double squares = 0;
                     for (std::int64_t i = 0; i < width; ++i)
                       squares += convert<double>(row[i]) * convert<double>(row[i]);
                     const auto factor =
                         static_cast<Real<T>>(1 / std::sqrt(squares / static_cast<double>(width) + epsilon));
                     for (std::int64_t i = 0; i < width; ++i) {
                       row[i] = convert<T>(convert<Real<T>>(row[i]) * factor * convert<Real<T>>(gains[i]));
                     }
                   });
}

}  // namespace attn::detail
