#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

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

/// One query's softmax over all the segments.
struct JoinedRow {
  double peak;
  double total;
  const double* sums;
  std::int64_t step;  ///< from one channel's sum to the next

  /// Writes the output, a channel every `stride` elements, and gives its log-sum-exp.
  template <class Out>
  [[gnu::noinline]] float write(SinkLogits sinks, std::int32_t head, int value_dim, Out* out,
                                std::int64_t stride) const {
    const bool sees_nothing = total == 0;
    const Sunk<double> sunk = sinks.join(head, sees_nothing ? -kInfinity<double> : peak + std::log(total));
    if (sees_nothing) {
      for (std::int64_t c = 0; c < value_dim; ++c) out[c * stride] = convert<Out>(0.0);
    } else {
      const double factor = sunk.kept / total;
      const JoinedRow row = *this;  // a copy stays in registers
      for (std::int64_t c = 0; c < value_dim; ++c)
        out[c * stride] = convert<Out>(row.sums[c * row.step] * factor);
    }
    return static_cast<float>(sunk.lse);
  }
};

/// A block's online softmax over all the segments so far, in double.
template <class Layout>
class JoinedSums {
  static constexpr int kRows = Layout::kRows;
  static constexpr int kInterleave = Layout::kInterleave;

 public:
  JoinedSums(int panels, int value_dim, Arena& arena)
      : width_(Layout::padded(value_dim)),
        peak_(arena.take<double>(panels * kRows)),
        total_(arena.take<double>(panels * kRows)),
        sums_(arena.take<double>(panels * kRows * width_)) {}

  void clear(int panels) {
    panels_ = panels;
    std::fill_n(peak_, panels * kRows, std::numeric_limits<float>::lowest());
    std::fill_n(total_, panels * kRows, 0.0);
    std::fill_n(sums_, panels * kRows * width_, 0.0);
  }

  /// Out of line, so that a segment gets the same bits whether it was summed by this thread or another.
  [[gnu::noinline]] void join(const SegmentSums<Layout>& segment) {
    const Softmax part = segment[0];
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
      for (int c = 0; c < width_; ++c, sums += kInterleave, added += kInterleave) {
        for (int lane = 0; lane < kInterleave; ++lane) {
          sums[lane] = sums[lane] * old_factor[lane] + added[lane] * new_factor[lane];
        }
      }
    }
  }

  JoinedRow operator[](int row) const {
    return {peak_[row], total_[row], sums_ + row / kInterleave * kInterleave * width_ + row % kInterleave,
            kInterleave};
  }

 private:
  std::int64_t width_;
  int panels_ = 0;
  double* peak_;
  double* total_;
  double* sums_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
