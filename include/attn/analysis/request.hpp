#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "attn/cache/selection.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/tensor.hpp"

namespace attn::analysis {

enum class Pooling : std::uint8_t { Mean, Max };

/// A picture of each head's weights, by index. It has no more rows than queries, nor columns than keys.
struct HeatMap {
  std::int64_t rows = 64;
  std::int64_t columns = 64;
  Pooling pooling = Pooling::Mean;  ///< over all of a cell's pairs; hidden ones weigh 0
};

/// The first of `tokens` queries or keys in this row or column of a heat map that has `cells` of them.
ATTN_HD inline std::int64_t cell_start(std::int64_t cell, std::int64_t cells, std::int64_t tokens) {
  return detail::ceil_div(cell * tokens, cells);
}

/// Buckets that start at 0, 1, 2, 4, 8 and so on, for a text of this many tokens.
inline std::vector<std::int64_t> doubling_distances(std::int64_t tokens) {
  std::vector<std::int64_t> starts{0};
  for (std::uint64_t start = 1; tokens > 0 && start < static_cast<std::uint64_t>(tokens); start *= 2)
    starts.push_back(static_cast<std::int64_t>(start));
  return starts;
}

/// What `measure` finds beyond entropy and mask density. All of it takes one pass.
template <class Space = Host>
struct Request {
  /// For sparsity: each above 0, and at most 1.
  std::vector<double> thresholds = {0.01, 0.001, 0.0001};

  /// For the distance profile: the least |q_pos - k_pos| of each bucket, rising from 0. The last has no end.
  std::vector<std::int64_t> distances = {};

  std::optional<HeatMap> heat_map = {};

  /// For retained mass and KL divergence, one of two: the keys that each KV head keeps, as an eviction
  /// chooses them, or how many of its heaviest keys each query keeps.
  const Selection<Space>* kept = nullptr;
  std::optional<std::int64_t> top_k = {};
};

/// What was not asked for is absent. A measure of a head is NaN if any of its queries' weights are, and 0 if
/// it would be a mean of nothing.
template <class R = float, class Space = Host>
struct Measures {
  /// [batch, heads, queries]: -sum P ln P.
  Tensor<R, Space> entropy = {};

  /// [batch, heads]: the share of pairs that are allowed, which are those with a logit above minus infinity.
  Tensor<R, Space> mask_density = {};

  /// [batch, heads, thresholds]: the share of weights strictly below each, among all pairs and allowed ones.
  Tensor<R, Space> sparsity = {};
  Tensor<R, Space> allowed_sparsity = {};

  /// [batch, heads, buckets]: the mean weight of a bucket's allowed pairs, the weight that a query gives the
  /// whole bucket on average, and the number of those pairs.
  Tensor<R, Space> distance_profile = {};
  Tensor<R, Space> distance_mass = {};
  Tensor<std::int64_t, Space> distance_pairs = {};

  /// [batch, heads, rows, columns].
  Tensor<R, Space> heat_map = {};

  /// [batch, heads, queries]: the kept keys' weight, and sum P' ln(P' / P), where P' attends to them alone.
  Tensor<R, Space> retained_mass = {};
  Tensor<R, Space> kl_divergence = {};
};

}  // namespace attn::analysis
