#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/approx/recurrence/sweep_chunk.hpp"
#include "attn/approx/recurrence/sweep_plan.hpp"
#include "attn/approx/recurrence/sweep_summary.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail::recurrence {

/// Answers a head's queries, a tile at a time, from a state and a chunk.
template <class Kit>
class QueryTile {
  using Vector = typename Kit::Vector;

 public:
  QueryTile(const Plan<Kit>& plan, std::int64_t head) : plan_(plan), head_(head) {
    const std::int64_t rows = std::min(kTileTokens, plan.rows_per_head());
    memory_ =
        Tensor<float>({rows * (plan.dim.stride + plan.feature.stride + plan.value.stride)}, Uninitialised{});
    queries_ = memory_.data() + rows * plan.dim.stride;
    results_ = queries_ + rows * plan.feature.stride;
  }

  /// Writes the results of up to a tile of rows, by rising reach. `state` is that before the chunk, or after
  /// it if the plan `reads_ends`.
  void answer(const std::int64_t* rows, std::int64_t count, const Summary<Kit>& state, Chunk<Kit>& chunk) {
    const Head head = head_at(plan_.problem, head_);
    const auto read = [&](std::int64_t i, float* to) { plan_.tokens.read_query(head, rows[i], to); };
    float levels[kTileTokens];  // they cancel in the division
    plan_.make_features(count, read, plan_.query_factor, memory_.data(), queries_, levels);

    Vector denominators[kTileTokens];
    read_state(count, state, denominators);
    if (!plan_.reads_ends) read_keys(rows, count, state, chunk, denominators);
    for (std::int64_t i = 0; i < count; ++i) {
      if (plan_.is_normalised()) {
        const float denominator = Kit::sum(denominators[i]);
        for (float* at = result(i); at < result(i) + plan_.value.padded; at += Kit::kWidth)
          Kit::store(at, denominator == 0 ? Vector{} : Kit::load(at) / denominator);
      }
      plan_.tokens.write_result(head, rows[i], result(i));
    }
  }

  void answer_with_zeros(std::int64_t row) {
    std::fill_n(results_, plan_.value.padded, 0.0F);
    plan_.tokens.write_result(head_at(plan_.problem, head_), row, results_);
  }

 private:
  /// Rows that take as many of the chunk's keys as the last of them needs.
  static constexpr std::int64_t kStepRows = 16;

  float* query(std::int64_t i) const { return queries_ + i * plan_.feature.stride; }
  float* result(std::int64_t i) const { return results_ + i * plan_.value.stride; }

  void read_state(std::int64_t count, const Summary<Kit>& state, Vector* denominators) {
    const auto& f = plan_.feature;
    const auto& v = plan_.value;
    std::fill_n(denominators, count, Vector{});
    if (!state.has_sums) return std::fill(result(0), result(count), 0.0F);
    Kit::multiply(
        {count, v.padded, f.used, queries_, f.stride, 1, state.sums(), v.stride, results_, v.stride});
    const float* const totals = state.sums() + state.totals_at(plan_);
    for (std::int64_t i = 0; plan_.is_normalised() && i < count; ++i) {
      Vector sum{};
      for (std::int64_t c = 0; c < f.padded; c += Kit::kWidth)
        sum = Kit::fma(Kit::load(query(i) + c), Kit::load(totals + c), sum);
      denominators[i] = sum;
    }
  }

  /// Fades the state's share of each row, and adds that of the chunk's own keys.
  void read_keys(const std::int64_t* rows, std::int64_t count, const Summary<Kit>& state, Chunk<Kit>& chunk,
                 Vector* denominators) {
    chunk.transpose();
    alignas(Host::kAlignment) float scores[kStepRows * kTileTokens];
    std::int64_t seen[kTileTokens];
    for (std::int64_t i = 0; i < count; ++i) {
      seen[i] = plan_.reach[head_ * plan_.rows_per_head() + rows[i]] - chunk.first();
      if (!state.has_sums || plan_.map == FeatureMap::Elu) continue;
      const float left = chunk.left_of(state, seen[i] - 1);
      plan_.value.scale(result(i), left);
      denominators[i] *= left;
    }
    // A weight of 0 would not hide a later key's NaN, so then each row stops at its own last key.
    const std::int64_t step = chunk.has_finite_values() ? kStepRows : 1;
    const auto& f = plan_.feature;
    const auto& v = plan_.value;
    for (std::int64_t tile = 0; tile < seen[count - 1]; tile += kTileTokens) {
      for (std::int64_t top = 0; top < count; top += step) {
        const std::int64_t height = std::min(step, count - top);
        const std::int64_t depth = std::min(kTileTokens, seen[top + height - 1] - tile);
        if (depth <= 0) continue;
        Kit::multiply({height, round_up(depth, Kit::kWidth), f.used, query(top), f.stride, 1,
                       chunk.columns(tile), kTileTokens, scores, kTileTokens});
        for (std::int64_t i = top; i < top + height; ++i)
          denominators[i] += chunk.weigh(scores + (i - top) * kTileTokens, tile, depth, seen[i], state);
        Kit::multiply({height, v.padded, depth, scores, kTileTokens, 1, chunk.value(tile), v.stride,
                       result(top), v.stride, true});
      }
    }
  }

  const Plan<Kit>& plan_;
  std::int64_t head_;
  Tensor<float> memory_;  ///< rotated queries, their features, and their results
  float* queries_ = nullptr;
  float* results_ = nullptr;
};

}  // namespace attn::detail::recurrence
