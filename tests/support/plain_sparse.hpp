#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "attn/core/random.hpp"
#include "attn/core/site.hpp"
#include "attn/core/tensor.hpp"

// The definitions of the sparse methods, for one query in double. They start from exact attention's weights,
// and share no code with the methods.

namespace plain_sparse {

using Numbers = std::vector<double>;

struct Row {
  attn::Site site;
  Numbers given_query;
  Numbers query;  ///< rotated, as are the keys
  std::vector<Numbers> keys;
  std::vector<Numbers> values;
  std::vector<std::int32_t> positions;
  Numbers weights;  ///< 0 for a hidden key
  double sink = 0;  ///< its weight
};

/// Weights for the values, and how near the choice behind them was to another.
struct Answer {
  Numbers weights;
  double margin = 1;
};

inline double dot(const Numbers& a, const Numbers& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Marks the `keep` best of the scores that are above minus infinity.
inline std::vector<bool> best(const Numbers& scores, std::size_t keep, double& margin) {
  std::vector<std::size_t> order;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    if (std::isfinite(scores[i])) order.push_back(i);
  }
  std::stable_sort(order.begin(), order.end(), [&](auto a, auto b) { return scores[a] > scores[b]; });
  if (order.size() > keep) margin = std::min(margin, scores[order[keep - 1]] - scores[order[keep]]);
  std::vector<bool> kept(scores.size());
  for (std::size_t i = 0; i < std::min(keep, order.size()); ++i) kept[order[i]] = true;
  return kept;
}

/// Adds `share` times the softmax over just these keys and the sink.
inline void add_softmax(const Row& row, const std::function<bool(std::size_t)>& is_kept, double share,
                        Answer& answer) {
  answer.weights.resize(row.weights.size());
  double total = row.sink;
  for (std::size_t key = 0; key < row.weights.size(); ++key) total += is_kept(key) ? row.weights[key] : 0;
  for (std::size_t key = 0; key < row.weights.size(); ++key) {
    if (is_kept(key) && row.weights[key] > 0) answer.weights[key] += share * row.weights[key] / total;
  }
}

inline Answer top_k(const Row& row, std::size_t keep) {
  Numbers logits;
  for (const double weight : row.weights) logits.push_back(std::log(weight));
  Answer answer;
  const auto kept = best(logits, keep, answer.margin);
  add_softmax(
      row, [&](std::size_t key) { return kept[key]; }, 1, answer);
  return answer;
}

inline std::size_t region_of(const Row& row, std::size_t key, std::int32_t width) {
  return static_cast<std::size_t>(row.positions[key] / width);
}

/// Each region's mean of `of_key` over the keys that the query sees, or minus infinity.
inline Numbers region_means(const Row& row, std::int32_t width,
                            const std::function<double(std::size_t)>& of_key) {
  const std::size_t regions = row.keys.empty() ? 0 : region_of(row, row.keys.size() - 1, width) + 1;
  Numbers sums(regions);
  Numbers seen(regions);
  for (std::size_t key = 0; key < row.keys.size(); ++key) {
    if (row.weights[key] == 0) continue;
    sums[region_of(row, key, width)] += of_key(key);
    ++seen[region_of(row, key, width)];
  }
  for (std::size_t i = 0; i < regions; ++i) sums[i] = seen[i] == 0 ? -HUGE_VAL : sums[i] / seen[i];
  return sums;
}

inline Answer hierarchical(const Row& row, std::size_t keep, std::int32_t width) {
  Answer answer;
  const auto logit = [&](std::size_t key) {
    return dot(row.query, row.keys[key]) / std::sqrt(row.query.size());
  };
  const auto kept = best(region_means(row, width, logit), keep, answer.margin);
  add_softmax(
      row, [&](std::size_t key) { return kept[region_of(row, key, width)]; }, 1, answer);
  return answer;
}

inline Answer coarse_top_k(Row row, std::size_t keep, std::size_t regions, std::int32_t width) {
  const Answer coarse = hierarchical(row, regions, width);
  for (std::size_t key = 0; key < row.weights.size(); ++key)
    row.weights[key] *= coarse.weights[key] > 0 ? 1 : 0;
  Answer answer = top_k(row, keep);
  answer.margin = std::min(answer.margin, coarse.margin);
  return answer;
}

inline Answer routing(const Row& row, const Numbers& logits, std::size_t keep, std::int32_t width) {
  Answer answer{Numbers(row.weights.size())};
  const auto scores =
      region_means(row, width, [&](std::size_t key) { return logits[region_of(row, key, width)]; });
  const auto kept = best(scores, keep, answer.margin);
  double total = 0;
  for (std::size_t region = 0; region < kept.size(); ++region)
    total += kept[region] ? std::exp(logits[region]) : 0;
  for (std::size_t region = 0; region < kept.size(); ++region) {
    const auto is_within = [&](std::size_t key) { return region_of(row, key, width) == region; };
    if (kept[region]) add_softmax(row, is_within, std::exp(logits[region]) / total, answer);
  }
  return answer;
}

inline Answer argmax(const Row& row) {
  Numbers logits;
  for (const double weight : row.weights) logits.push_back(std::log(weight));
  logits.push_back(std::log(row.sink));
  Answer answer;
  const auto kept = best(logits, 1, answer.margin);
  answer.weights.assign(kept.begin(), kept.end() - 1);
  return answer;
}

inline Answer sample(const Row& row, std::uint64_t stream) {
  const double draw = attn::detail::uniform(stream, row.site.batch, row.site.head, row.site.q_pos);
  Answer answer;
  double sum = 0;
  for (const double weight : row.weights) {
    answer.weights.push_back(sum <= draw && sum + weight > draw ? 1 : 0);
    sum += weight;
    answer.margin = std::min(answer.margin, 10 * std::fabs(sum - draw));
  }
  return answer;
}

/// weight x + bias.
inline Numbers affine(const attn::Tensor<float>& weight, const attn::Tensor<float>& bias, const Numbers& x) {
  Numbers y;
  for (std::int64_t i = 0; i < weight.extent(0); ++i)
    y.push_back(std::inner_product(x.begin(), x.end(), &weight(i, 0), bias.given() ? double{bias(i)} : 0.0));
  return y;
}

}  // namespace plain_sparse
