#pragma once

#include <algorithm>
#include <cstdint>

#include "attn/core/scratch.hpp"
#include "attn/core/view.hpp"
#include "attn/cpu/backward/products.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/sweep.hpp"

// One task's share of the gradients of learned tables. Each gathers it in memory of its own, and adds it to
// the call's sums in the task's turn.

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Adds each row's sum over the keys of gradient * slope to `sum_of(row)`.
template <class SumOf>
void add_row_sums(const float* gradients, const float* slopes, int count, const SumOf& sum_of) {
  for (int row = 0; row < Wide::kRows; row += kLanes) {
    Floats sum{};
    for (int at = row; at < count * Wide::kRows; at += Wide::kRows)
      sum += times_slope(load(gradients + at), load(slopes + at));
    for (int lane = 0; lane < kLanes; ++lane) sum_of(row + lane) += sum[lane];
  }
}

/// The sums of a bias's gradient: the caller's floats, or doubles for a table that is broadcast along the
/// queries or the keys, which is small and takes many terms. Broadcast axes have a stride of 0.
struct BiasSums {
  View<float> floats;
  View<double> doubles;

  bool given() const { return floats.given(); }
  bool by_rows() const { return floats.extent(3) == 1; }
};

ATTN_DETAIL_ON_USE
class BiasShare {
  static constexpr int kRows = Wide::kRows;
  static constexpr int kCells = kRows * Wide::kTileKeys;

 public:
  BiasShare(int panels, Arena& arena)
      : panels_(panels),
        cells_(arena.take<float>(std::int64_t{panels} * kCells)),
        counts_(arena.take<int>(panels)),
        row_sums_(arena.take<double>(std::int64_t{panels} * kRows)) {}

  void clear() {
    std::fill_n(counts_, panels_, 0);
    std::fill_n(row_sums_, panels_ * kRows, 0.0);
  }

  void gather(const BiasSums& sums, const Logits& logits, const float* gradients, const float* slopes) {
    if (sums.by_rows()) {
      return add_row_sums(gradients, slopes, logits.count,
                          [&](int row) -> double& { return row_sums_[logits.panel * kRows + row]; });
    }
    counts_[logits.panel] = logits.count;
    float* const cells = cells_ + std::int64_t{logits.panel} * kCells;
    for (int at = 0; at < logits.count * kRows; at += kLanes)
      store(cells + at, times_slope(load(gradients + at), load(slopes + at)));
  }

  /// Adds what `gather` got of the tile from `first_key` on.
  template <class S>
  void add_tile(const BiasSums& sums, const S& sweep, std::int32_t first_key) {
    sweep.for_each_row([&](int row, Site query) {
      const float* const cells = cells_ + std::int64_t{row} / kRows * kCells + row % kRows;
      const auto add = [&](auto table) {
        auto* const to = table.at(query.batch, query.head, query.q_index, first_key);
        const std::int64_t step = table.stride(3);
        for (std::int64_t key = 0, end = counts_[row / kRows]; key < end; ++key)
          to[key * step] += cells[key * kRows];
      };
      sums.doubles.given() ? add(sums.doubles) : add(sums.floats);
    });
    std::fill_n(counts_, panels_, 0);
  }

  template <class S>
  void add_rows(const BiasSums& sums, const S& sweep) const {
    sweep.for_each_row([&](int row, Site query) {
      *sums.doubles.at(query.batch, query.head, query.q_index) += row_sums_[row];
    });
  }

 private:
  int panels_;
  float* cells_;
  int* counts_;
  double* row_sums_;
};

/// `T5` is the bound policy.
template <class T5>
class DistanceShare {
 public:
  DistanceShare(const T5& t5, std::int32_t group, Arena& arena)
      : t5_(t5), group_(group), width_(2 * t5.reach + 1), sums_(arena.take<double>(group * width_)) {}

  void clear() { std::fill_n(sums_, group_ * width_, 0.0); }

  void gather(const PanelSites<Wide>& panel, const TileSites& tile, Range k_pos, int count,
              const float* gradients, const float* slopes) {
    const std::int32_t first_head = panel.bounds[0].kv_head * group_;
    const auto sum_of = [&](int row, std::int32_t position) -> double& {
      return sums_[(panel.head[row] - first_head) * width_ +
                   t5_.entry({.q_pos = panel.q_pos[row], .k_pos = position})];
    };
    // Most tiles lie beyond the table's reach, where all of a row's keys share one entry.
    bool is_far = true;
    for (int row = 0; is_far && row < Wide::kRows; ++row)
      is_far = &sum_of(row, k_pos.min) == &sum_of(row, k_pos.max);
    if (is_far) {
      return add_row_sums(gradients, slopes, count,
                          [&](int row) -> double& { return sum_of(row, k_pos.min); });
    }
    for (int row = 0; row < panel.strips * kLanes; ++row) {
      for (int key = 0, at = row; key < count; ++key, at += Wide::kRows) {
        if (gradients[at] != 0) sum_of(row, tile.k_pos[key]) += gradients[at] * slopes[at];
      }
    }
  }

  void add_to(View<double> by_distance, Head head) const {
    double* const to = by_distance.at(head.kv_head * group_);
    for (std::int64_t i = 0; i < group_ * width_; ++i) to[i] += sums_[i];
  }

 private:
  T5 t5_;
  std::int32_t group_;
  std::int64_t width_;
  double* sums_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
