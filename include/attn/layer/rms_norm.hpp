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
  const T* from;
  T* to;  ///< may be `from`
  const T* gains;
  std::int64_t width;
  double epsilon;

  ATTN_HD void operator()(std::int64_t index) const {
    const T* const row = from + index * width;
    T* const out = to + index * width;
    const auto factor =
        static_cast<Real<T>>(1 / std::sqrt(squares(row) / static_cast<double>(width) + epsilon));
    std::int64_t first = 0;
    for (; first + kRun <= width; first += kRun) scale<kRun>(row + first, gains + first, factor, out + first);
    for (; first < width; ++first) scale<1>(row + first, gains + first, factor, out + first);
  }

  /// Runs of a fixed length let -O2 vectorise, and their separate sums do not wait for one another.
  static constexpr int kRun = 16;

  ATTN_HD ATTN_DETAIL_INLINE double squares(const T* row) const {
    double sums[kRun] = {};
    std::int64_t first = 0;
    for (; first + kRun <= width; first += kRun) {
      for (int i = 0; i < kRun; ++i)
        sums[i] += convert<double>(row[first + i]) * convert<double>(row[first + i]);
    }
    double total = 0;
    for (; first < width; ++first) total += convert<double>(row[first]) * convert<double>(row[first]);
    for (const double sum : sums) total += sum;
    return total;
  }

  template <int Count>
  ATTN_HD ATTN_DETAIL_INLINE static void scale(const T* values, const T* by, Real<T> factor, T* out) {
    ATTN_DETAIL_INDEPENDENT
    for (int i = 0; i < Count; ++i)
      out[i] = convert<T>(convert<Real<T>>(values[i]) * factor * convert<Real<T>>(by[i]));
  }
};

/// Fills `y` from as many elements at `x`, which may be its own: each run of `gain.size()` is scaled to a
/// root mean square of 1, then by `gain`.
template <class B, class T, class Space>
void rms_norm(const B& backend, const T* x, const Tensor<T, Space>& gain, double epsilon,
              Tensor<T, Space>& y) {
  const std::int64_t width = gain.size();
  backend.for_each(y.size() / width, 2 * width, RmsNormRow<T>{x, y.data(), gain.data(), width, epsilon});
}

/// `project`, then `rms_norm` unless `gain` is absent.
template <class B, class T, class Space>
Tensor<T, Space> project_and_norm(const B& backend, View<const T, Space> x, const Linear<T, Space>& linear,
                                  const Tensor<T, Space>& gain, double epsilon) {
  auto y = project(backend, x, linear);
  if (gain.given()) rms_norm(backend, y.data(), gain, epsilon, y);
  return y;
}

}  // namespace attn::detail
