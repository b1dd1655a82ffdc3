#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "attn/analysis/all.hpp"

// The measures by their definitions, from a whole matrix of weights in which only hidden keys weigh 0.

namespace plain_measures {

struct Matrix {
  attn::Tensor<float> weights;
  std::int64_t group;
  std::function<std::int64_t(std::int64_t batch, std::int64_t kv_head)> keys;
  std::function<std::int64_t(std::int64_t batch, std::int64_t kv_head, std::int64_t i, std::int64_t j)>
      distance;
};

using Expected = attn::analysis::Measures<double>;
using Request = attn::analysis::Request<>;

inline std::int64_t size_of(const auto& list) { return static_cast<std::int64_t>(list.size()); }

/// Whatever the keys leave of a row's weight is its sink's, which stays when keys are dropped.
inline void add_retention(Expected& e, std::int64_t b, std::int64_t h, std::int64_t i,
                          const std::vector<double>& row, std::vector<double> kept) {
  const double all = std::accumulate(row.begin(), row.end(), 0.0);
  e.retained_mass(b, h, i) = std::accumulate(kept.begin(), kept.end(), 0.0);
  if (all == 0) return;
  if (all < 1 - 1e-6) kept.push_back(1 - all);
  const double left = std::accumulate(kept.begin(), kept.end(), 0.0);
  if (left == 0) e.kl_divergence(b, h, i) = HUGE_VAL;
  for (const double p : kept) e.kl_divergence(b, h, i) += p == 0 ? 0 : p / left * std::log(p / left / p);
}

inline std::vector<double> kept_of(std::vector<double> row, const Request& request, std::int64_t b,
                                   std::int64_t g) {
  if (request.top_k) {
    std::sort(row.rbegin(), row.rend());
    row.resize(static_cast<std::size_t>(*request.top_k));
    return row;
  }
  std::vector<double> kept;
  kept.reserve(row.size());
  for (std::int32_t place = 0; place < request.kept->counts(b, g); ++place)
    kept.push_back(row[static_cast<std::size_t>(request.kept->indices(b, g, place))]);
  return kept;
}

inline void add_head(Expected& e, const Matrix& m, const Request& request, std::int64_t b, std::int64_t h) {
  const std::int64_t queries = m.weights.extent(2);
  const std::int64_t keys = m.weights.extent(3);
  const std::int64_t g = h / m.group;
  const std::int64_t rows = e.heat_map.extent(2);
  const std::int64_t columns = e.heat_map.extent(3);
  const bool is_max = request.heat_map->pooling == attn::analysis::Pooling::Max;
  attn::Tensor<double> cell_pairs({rows, columns});
  double allowed = 0;
  for (std::int64_t i = 0; i < queries; ++i) {
    const std::vector<double> row(&m.weights(b, h, i, 0), &m.weights(b, h, i, 0) + keys);
    add_retention(e, b, h, i, row, kept_of(row, request, b, g));
    for (std::int64_t j = 0; j < keys; ++j) {
      const double p = row[static_cast<std::size_t>(j)];
      double& cell = e.heat_map(b, h, i * rows / queries, j * columns / keys);
      cell = is_max ? std::max(cell, p) : cell + p;
      ++cell_pairs(i * rows / queries, j * columns / keys);
      if (p == 0) continue;
      ++allowed;
      e.entropy(b, h, i) -= p * std::log(p);
      for (std::size_t t = 0; t < request.thresholds.size(); ++t)
        e.allowed_sparsity(b, h, t) += p < request.thresholds[t] ? 1 : 0;
      const auto& starts = request.distances;
      const auto bucket =
          std::upper_bound(starts.begin(), starts.end(), m.distance(b, g, i, j)) - starts.begin() - 1;
      e.distance_mass(b, h, bucket) += p;
      ++e.distance_pairs(b, h, bucket);
    }
  }
  const auto pairs = static_cast<double>(queries * m.keys(b, g));
  e.mask_density(b, h) = allowed / pairs;
  for (std::size_t t = 0; t < request.thresholds.size(); ++t) {
    e.sparsity(b, h, t) = (e.allowed_sparsity(b, h, t) + pairs - allowed) / pairs;
    e.allowed_sparsity(b, h, t) /= allowed;
  }
  for (std::size_t d = 0; d < request.distances.size(); ++d) {
    e.distance_profile(b, h, d) =
        e.distance_mass(b, h, d) / std::max(1.0, static_cast<double>(e.distance_pairs(b, h, d)));
    e.distance_mass(b, h, d) /= static_cast<double>(queries);
  }
  for (std::int64_t cell = 0; !is_max && cell < rows * columns; ++cell)
    e.heat_map(b, h, cell / columns, cell % columns) /= cell_pairs.data()[cell];
}

/// The request must ask for everything.
inline Expected expected(const Matrix& m, const Request& request) {
  using Numbers = attn::Tensor<double>;
  const std::int64_t batch = m.weights.extent(0);
  const std::int64_t heads = m.weights.extent(1);
  const Numbers by_query({batch, heads, m.weights.extent(2)});
  const Numbers by_threshold({batch, heads, size_of(request.thresholds)});
  const Numbers by_bucket({batch, heads, size_of(request.distances)});
  Expected e{by_query,
             Numbers({batch, heads}),
             by_threshold,
             by_threshold,
             by_bucket,
             by_bucket,
             attn::Tensor<std::int64_t>(by_bucket.shape()),
             Numbers({batch, heads, std::min(request.heat_map->rows, m.weights.extent(2)),
                      std::min(request.heat_map->columns, m.weights.extent(3))}),
             by_query,
             by_query};
  for (std::int64_t head = 0; head < batch * heads; ++head)
    add_head(e, m, request, head / heads, head % heads);
  return e;
}

}  // namespace plain_measures
