#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "attn/core/error.hpp"
#include "attn/core/math.hpp"
#include "attn/core/random.hpp"
#include "attn/core/tensor.hpp"
#include "attn/ops/checks.hpp"

namespace attn {

namespace detail::recurrence {

inline void check_feature_count(const char* operation, std::int64_t features) {
  if (features < 1 || features > kMaxHeadDim) {
    fail<ArgumentError>(operation, ": there are ", features, " features; expected 1 to ", kMaxHeadDim);
  }
}

/// Standard normal numbers that depend on `stream` and their place alone, by Box and Muller's method.
inline void fill_normal(std::uint64_t stream, double* row, std::int64_t count) {
  for (std::int64_t i = 0; i < count; i += 2) {
    const std::uint64_t bits = hash(stream, i);
    const double radius = std::sqrt(-2 * std::log((static_cast<double>(bits >> 32U) + 0.5) * 0x1p-32));
    const CosSin turn = cos_sin(static_cast<double>(bits & 0xFFFFFFFFU) * 0x1p-31 * std::numbers::pi);
    row[i] = radius * turn.cos;
    if (i + 1 < count) row[i + 1] = radius * turn.sin;
  }
}

inline double dot_of(const double* x, const double* y, std::int64_t count) {
  double sum = 0;
  for (std::int64_t i = 0; i < count; ++i) sum += x[i] * y[i];
  return sum;
}

}  // namespace detail::recurrence

namespace approx {

/// FAVOR+'s random directions, [features, dim] on the host. Each row is a standard normal vector, and the
/// rows of each block of `dim` are orthogonal. More features only add rows.
inline Tensor<float> orthogonal_features(std::int64_t features, std::int64_t dim, std::uint64_t seed) {
  namespace steps = detail::recurrence;
  steps::check_feature_count("approx::orthogonal_features", features);
  if (dim < 1 || dim > detail::kMaxHeadDim) {
    detail::fail<ArgumentError>("approx::orthogonal_features: dim is ", dim, "; expected 1 to ",
                                detail::kMaxHeadDim);
  }
  Tensor<float> rows({features, dim}, detail::Uninitialised{});
  Tensor<double> block({std::min(features, dim), dim});
  Tensor<double> other({dim});
  for (std::int64_t feature = 0; feature < features; ++feature) {
    // Gram-Schmidt is the QR whose R has a positive diagonal. With other signs the estimate would be biased.
    double* const row = block.view().at(feature % dim);
    steps::fill_normal(detail::hash(seed, feature, 0), row, dim);
    for (const double* earlier = block.data(); earlier < row; earlier += dim) {
      const double overlap = steps::dot_of(row, earlier, dim);
      for (std::int64_t c = 0; c < dim; ++c) row[c] -= overlap * earlier[c];
    }
    steps::fill_normal(detail::hash(seed, feature, 1), other.data(), dim);
    const double length = std::sqrt(steps::dot_of(other.data(), other.data(), dim));
    const double norm = std::sqrt(steps::dot_of(row, row, dim));
    for (std::int64_t c = 0; c < dim; ++c) {
      row[c] /= norm;
      rows(feature, c) = static_cast<float>(length * row[c]);
    }
  }
  return rows;
}

}  // namespace approx
}  // namespace attn
