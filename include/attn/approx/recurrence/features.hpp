#pragma once

#include <cmath>
#include <cstdint>
#include <utility>

#include "attn/approx/recurrence/job.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"

// The feature maps, over `for_each` and `matmul`.

namespace attn::detail::recurrence {

/// Performer's features of a token are kept as e^level times numbers whose largest is 1.
template <class A>
struct FindLevel {
  const A* tokens;
  const A* projected;
  std::int64_t dim;
  std::int64_t features;
  A factor;
  A* tops;
  double* levels;

  ATTN_HD void operator()(std::int64_t row) const {
    A top = kLowest<A>;
    for (std::int64_t f = 0; f < features; ++f) top = larger(top, factor * projected[row * features + f]);
    A square = 0;
    for (std::int64_t c = row * dim; c < (row + 1) * dim; ++c) square += tokens[c] * tokens[c];
    tops[row] = top;
    levels[row] = top - factor * factor * square / 2;
  }
};

template <class A>
struct MapFeatures {
  FeatureMap map;
  std::int64_t features;
  A factor;
  const A* tops;
  const KeyMark* marks;  ///< null for queries
  A* rows;

  ATTN_HD void operator()(std::int64_t row, Lane lane) const {
    const bool is_hidden = marks != nullptr && marks[row].is_hidden;
    for (std::int64_t i = row * features + lane.first; i < (row + 1) * features; i += lane.step) {
      A x = factor * rows[i];
      if (map == FeatureMap::Elu) x = x > 0 ? x + 1 : std::exp(x);
      if (map == FeatureMap::Favor) x = std::exp(x - tops[row]);
      rows[i] = is_hidden ? 0 : x;
    }
  }
};

template <class A, class Space>
struct Features {
  Tensor<A, Space> rows;              ///< [tokens, features]
  Tensor<double, Space> levels = {};  ///< Performer's alone
};

/// `tokens` are rotated queries or keys.
template <class B, class A, class R, class Space>
Features<A, Space> features_of(const B& backend, const Job<R, Space>& job, Tensor<A, Space> tokens,
                               double factor, const KeyMark* marks) {
  const std::int64_t dim = job.problem.dim;
  const std::int64_t count = tokens.size() / dim;
  Features<A, Space> made{std::move(tokens)};
  Tensor<A, Space> tops;
  if (job.map == FeatureMap::Favor) {
    const auto plain = std::exchange(made.rows, unfilled<A>(backend, {count, job.features}));
    const auto projection =
        cast<A>(backend, View<const float, Space>(job.projection, {dim, job.features}).transposed(0, 1));
    backend.matmul(plain.view().reshaped({count, dim}), projection.view(), made.rows.view());
    tops = unfilled<A>(backend, {count});
    made.levels = unfilled<double>(backend, {count});
    backend.for_each(count, job.features + dim,
                     FindLevel<A>{plain.data(), made.rows.data(), dim, job.features, static_cast<A>(factor),
                                  tops.data(), made.levels.data()});
  }
  for_each_row(
      backend, count, job.features,
      MapFeatures<A>{job.map, job.features, static_cast<A>(factor), tops.data(), marks, made.rows.data()});
  return made;
}

}  // namespace attn::detail::recurrence
