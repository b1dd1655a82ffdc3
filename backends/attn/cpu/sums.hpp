#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/sink.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/panel.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// The online softmax of a block's panels over one segment of keys, in float.
template <class Layout>
class SegmentSums {
 public:
  /// The floats that `panels` panels take.
  static std::int64_t size(int panels, int value_dim) {
    return round_up(std::int64_t{panels} * Layout::kRows * (Layout::padded(value_dim) + 2),
                    Arena::kAlignment);
  }

  SegmentSums(float* memory, int panels, int value_dim)
      : sums_(memory), rows_(panels * Layout::kRows), width_(Layout::padded(value_dim)) {}

  void clear() const {
    std::fill_n(sums_, rows_ * (width_ + 1), 0.0F);
    std::fill_n((*this)[0].peak, rows_, std::numeric_limits<float>::lowest());
  }

  Softmax operator[](int panel) const {
    const int row = panel * Layout::kRows;
    return {.peak = sums_ + rows_ * (width_ + 1) + row,
            .total = sums_ + rows_ * width_ + row,
            .sums = sums_ + row * width_};
  }

 private:
  float* sums_;
  std::int64_t rows_;
  std::int64_t width_;
};

/// What turns one query's sums into its output, and its log-sum-exp.
struct Finish {
  double factor;
  float lse;
  bool sees_nothing;
};

[[gnu::noinline]] inline Finish finish_of(double peak, double total, SinkLogits sinks, std::int32_t head) {
  const bool sees_nothing = total == 0;
  const Sunk<double> sunk = sinks.join(head, sees_nothing ? -kInfinity<double> : peak + std::log(total));
  return {sees_nothing ? 0 : sunk.kept / total, static_cast<float>(sunk.lse), sees_nothing};
}

/// A block's online softmax over all the segments so far, in double.
template <class Layout>
class JoinedSums {
  static constexpr int kRows = Layout::kRows;
  static constexpr int kInterleave = Layout::kInterleave;

  /// A panel's sums come in whole runs of this fixed length, which -O2 vectorises.
  static constexpr int kRun = kInterleave == 1 ? kLanes : kInterleave;

 public:
  JoinedSums(int panels, int value_dim, Arena& arena)
      : width_(Layout::padded(value_dim)),
        peak_(arena.take<double>(panels * kRows)),
        total_(arena.take<double>(panels * kRows)),
        sums_(arena.take<double>(panels * kRows * width_)) {}

  void clear(int panels) {
    panels_ = panels;
    is_empty_ = true;
    std::fill_n(peak_, panels * kRows, std::numeric_limits<float>::lowest());
    std::fill_n(total_, panels * kRows, 0.0);
  }

  /// Out of line, so that a segment gets the same bits whether it was summed by this thread or another.
  [[gnu::noinline]] void join(const SegmentSums<Layout>& segment) {
    const Softmax part = segment[0];
    if (std::exchange(is_empty_, false)) return start_with(part);
    for (int first = 0; first < panels_ * kRows; first += kInterleave) {
      double old_factor[kInterleave];
      double new_factor[kInterleave];
      for (int lane = 0; lane < kInterleave; ++lane) {
        const int row = first + lane;
        const double gap = part.peak[row] - peak_[row];
        const double smaller = std::fabs(gap) > 100 ? 0 : std::exp(-std::fabs(gap));
        old_factor[lane] = gap > 0 ? smaller : 1;
        new_factor[lane] = gap > 0 ? 1 : smaller;
        peak_[row] = gap > 0 ? part.peak[row] : peak_[row];
        total_[row] = total_[row] * old_factor[lane] + part.total[row] * new_factor[lane];
      }
      double* sums = sums_ + first * width_;
      const float* added = part.sums + first * width_;
      for (std::int64_t i = 0; i < width_ * kInterleave; i += kRun) {
        for (int lane = 0; lane < kRun; ++lane) {
          sums[i + lane] = sums[i + lane] * old_factor[lane % kInterleave] +
                           added[i + lane] * new_factor[lane % kInterleave];
        }
      }
    }
  }

  Finish finish(int row, SinkLogits sinks, std::int32_t head) const {
    return finish_of(peak_[row], total_[row], sinks, head);
  }

  /// Writes the sums of the strip that starts at `row`, each times its factor, to `rows`.
  void unpack(int row, const double* factors, int value_dim, float* rows, std::int64_t stride) const {
    if (is_empty_) return;
    Layout::unpack(sums_ + row / kInterleave * kInterleave * width_ + row % kInterleave, factors, value_dim,
                   rows, stride);
  }

 private:
  void start_with(Softmax part) {
    for (int row = 0; row < panels_ * kRows; ++row) {
      peak_[row] = part.peak[row];
      total_[row] = part.total[row];
    }
    for (std::int64_t i = 0; i < panels_ * kRows * width_; i += kRun) {
      for (int lane = 0; lane < kRun; ++lane) sums_[i + lane] = part.sums[i + lane];
    }
  }

  std::int64_t width_;
  int panels_ = 0;
  bool is_empty_ = true;
  double* peak_;
  double* total_;
  double* sums_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
