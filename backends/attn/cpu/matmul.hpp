#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>

#include "attn/core/tensor.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/dot_block.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/team.hpp"

// y = x w^T. The order in which an element of y is summed depends on the depth alone, so its bits do not
// depend on the other rows, the strides, the type that holds w, or the threads. Eigen's product does not
// offer that.

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// True if the rows can be loaded as whole vectors where they lie.
template <class T>
bool has_vector_rows(View<const T> matrix) {
  return matrix.stride(1) == 1 && matrix.extent(1) % kLanes == 0;
}

/// The product in floats. The rows of x are whole vectors, with zeros beyond w's depth, and those of y are
/// contiguous.
class Matmul {
  /// The depth is summed in segments this long. A block's rows of x then stay in L1 while as many of w pass
  /// through it (21 KiB in all, or 30 with 32 registers). Shorter ones spend more on adding up lanes.
  static constexpr std::int64_t kSegment = 768;

  /// Rows of w that are widened together. Their 144 KiB stay in L2, and each block of x, which comes from
  /// further away, is used 12 times. They make three whole cache lines of y.
  static constexpr std::int64_t kPanel = 48;

  /// Widening a panel takes as long as multiplying it with a few rows, so rows are split among tasks only
  /// beyond this many.
  static constexpr std::int64_t kLeastTaskRows = 128;

  /// Beyond this, the rows of x that all panels read in turn would leave the last cache.
  static constexpr std::int64_t kMostTaskRows = 1024;

  /// Up to here, widening w again in registers for each block of rows costs less than making panels.
  static constexpr std::int64_t kFewRows = 4 * kBlockRows;

  /// The height of those blocks, which leaves registers for the widening.
  static constexpr int kStreamRows = 2 * kBlockRows / 3;

 public:
  Matmul(View<const float> x, View<float> y) : x_(x), y_(y) {}

  template <class W>
  void run(const Team& team, View<const W> w) const {
    if (rows() <= kFewRows && has_vector_rows(w)) return run_in_place(team, w);
    run_on_panels(team, w);
  }

 private:
  std::int64_t rows() const { return x_.extent(0); }
  std::int64_t depth() const { return x_.extent(1); }
  std::int64_t outputs() const { return y_.extent(1); }

  std::int64_t vectors_from(std::int64_t column) const {
    return std::min(kSegment, depth() - column) / kLanes;
  }

  /// Past the last row it repeats that one, which fills a block at the edge.
  const float* inputs_at(std::int64_t row, std::int64_t column) const {
    return x_.at(std::min(row, rows() - 1)) + column;
  }

  /// For a few rows, where reading w is the cost. Each task reads one unbroken run of it.
  template <class W>
  void run_in_place(const Team& team, View<const W> w) const {
    // Starting a task's streams costs about a microsecond, so a thread gets several only if each is this
    // long.
    constexpr std::int64_t kTaskWeights = 1 << 20;
    constexpr std::int64_t kCacheLine = 16;  // in floats: no two tasks write to one
    const std::int64_t rounds = ceil_div(outputs() * depth(), kTaskWeights * team.size());
    const std::int64_t span = round_up(ceil_div(outputs(), rounds * team.size()), kCacheLine);
    team.run(ceil_div(outputs(), span), [&](int /*worker*/, std::int64_t task) {
      const std::int64_t end = std::min(outputs(), (task + 1) * span);
      rows() == 1 ? stream<1>(w, task * span, end) : stream<kStreamRows>(w, task * span, end);
    });
  }

  /// A block takes a row from each quarter of the run. The hardware's prefetcher follows four long streams
  /// far better than four neighbouring rows, and then needs no help.
  template <int Height, class W>
  [[gnu::noinline]] void stream(View<const W> w, std::int64_t first, std::int64_t end) const {
    const std::int64_t quarter = ceil_div(end - first, kBlockOutputs);
    for (std::int64_t output = first; output < first + quarter; ++output) {
      const auto output_of = [&](int i) { return std::min(output + i * quarter, end - 1); };
      for (std::int64_t top = 0; top < rows(); top += Height) {
        BlockSums sums[Height] = {};
        for (std::int64_t column = 0; column < depth(); column += kSegment) {
          const float* inputs[Height];
          ATTN_DETAIL_UNROLL
          for (int row = 0; row < Height; ++row) inputs[row] = inputs_at(top + row, column);
          const W* weights[kBlockOutputs];
          ATTN_DETAIL_UNROLL
          for (int i = 0; i < kBlockOutputs; ++i) weights[i] = w.at(output_of(i)) + column;
          add_dots<kLanes>(inputs, weights, vectors_from(column), sums);
        }
        for (int row = 0; row < Height && top + row < rows(); ++row) {
          for (int i = 0; i < kBlockOutputs; ++i) y_.at(top + row)[output_of(i)] = sums[row][i];
        }
      }
    }
  }

  /// For many rows, where the arithmetic is the cost. A task is a panel of w and a run of rows.
  template <class W>
  void run_on_panels(const Team& team, View<const W> w) const {
    constexpr std::int64_t kTasksPerThread = 16;  // so that the last one is a small share
    const std::int64_t panels = ceil_div(outputs(), kPanel);
    const std::int64_t wanted = ceil_div(kTasksPerThread * team.size(), panels);
    const std::int64_t runs =
        std::max(ceil_div(rows(), kMostTaskRows), std::min(wanted, ceil_div(rows(), kLeastTaskRows)));
    const std::int64_t height = round_up(ceil_div(rows(), runs), kBlockRows);
    Tensor<float> scratch({team.size(), kPanel * std::min(kSegment, depth())}, Uninitialised{});
    team.run(ceil_div(rows(), height) * panels, [&](int worker, std::int64_t task) {
      const std::int64_t top = task / panels * height;
      const std::int64_t first = task % panels * kPanel;
      const std::int64_t end = std::min(outputs(), first + kPanel);
      float* const panel = scratch.view().at(worker);
      for (std::int64_t column = 0; column < depth(); column += kSegment) {
        pack(w, first, end, column, panel);
        multiply_panel(panel, first, end, column, top, std::min(rows(), top + height));
      }
    });
  }

  /// Widens a segment of some rows of w into the order in which blocks read it: [block][vector][row][lane].
  template <class W>
  void pack(View<const W> w, std::int64_t first, std::int64_t end, std::int64_t column, float* panel) const {
    const std::int64_t length = std::min(kSegment, depth() - column);
    const std::int64_t given = std::min(kSegment, w.extent(1) - column);
    const std::int64_t stride = w.stride(1);
    for (std::int64_t i = 0; i < round_up(end - first, kBlockOutputs); ++i) {
      const W* const from = w.at(std::min(first + i, end - 1), column);
      const W* const later = w.at(std::min(first + i + kBlockOutputs, end - 1), column);
      float* const to = panel + (i - i % kBlockOutputs) * length + i % kBlockOutputs * kLanes;
      std::int64_t c = 0;
      for (; stride == 1 && c + kLanes <= given; c += kLanes) {
        __builtin_prefetch(later + c);
        store(to + c * kBlockOutputs, load(from + c));
      }
      for (; c < length; ++c)
        to[(c - c % kLanes) * kBlockOutputs + c % kLanes] =
            c < given ? convert<float>(from[c * stride]) : 0.0F;
    }
  }

  /// A template, so that a program without a product does not compile it.
  ATTN_DETAIL_ON_USE
  [[gnu::noinline]] void multiply_panel(const float* panel, std::int64_t first, std::int64_t end,
                                        std::int64_t column, std::int64_t top, std::int64_t bottom) const {
    const std::int64_t vectors = vectors_from(column);
    for (; top < bottom; top += kBlockRows) {
      const float* inputs[kBlockRows];
      float* results[kBlockRows];
      ATTN_DETAIL_UNROLL
      for (int row = 0; row < kBlockRows; ++row) {
        inputs[row] = inputs_at(top + row, column);
        results[row] = y_.at(std::min(top + row, rows() - 1)) + first;
      }
      for (std::int64_t i = 0; i < end - first; i += kBlockOutputs) {
        const float* const block = panel + i * vectors * kLanes;
        const float* const weights[] = {block, block + kLanes, block + 2 * kLanes, block + 3 * kLanes};
        // The panel's blocks take turns to prefetch a part of one of the next rows of x.
        constexpr int kParts = kPanel / kBlockOutputs / kBlockRows;
        constexpr int kStep = kLanes / kParts;
        const std::int64_t turn = i / kBlockOutputs;
        const float* const later =
            inputs_at(top + kBlockRows + turn / kParts, column + turn % kParts * vectors * kStep);
        BlockSums sums[kBlockRows] = {};
        add_dots<kBlockOutputs * kLanes, kStep>(inputs, weights, vectors, sums, later);
        write_sums(sums, results, i, end - first - i, column > 0);
      }
    }
  }

  View<const float> x_;
  View<float> y_;
};

/// `x` itself if `Matmul` can read it, and otherwise a copy that `holder` then owns.
template <class T>
View<const float> as_vector_rows(const Team& team, View<const T> x, Tensor<float>& holder) {
  if constexpr (std::same_as<T, float>) {
    if (has_vector_rows(x)) return x;
  }
  holder = Tensor<float>({x.extent(0), round_up(x.extent(1), kLanes)}, Uninitialised{});
  team.run(x.extent(0), [&](int /*worker*/, std::int64_t row) {
    float* const to = holder.view().at(row);
    widen(x.at(row), x.stride(1), static_cast<int>(x.extent(1)), to);
    std::fill(to + x.extent(1), to + holder.extent(1), 0.0F);
  });
  return holder;
}

template <class T, class W>
void matmul(const Team& team, View<const T> x, View<const W> w, View<T> y) {
  if (y.size() == 0) return;
  Tensor<float> own_x;
  const View<const float> inputs = as_vector_rows(team, x, own_x);
  if constexpr (std::same_as<T, float>) {
    if (y.stride(1) == 1 && x.extent(1) > 0) return Matmul(inputs, y).run(team, w);
  }
  Tensor<float> sums(y.shape());
  if (x.extent(1) > 0) Matmul(inputs, sums).run(team, w);
  team.run(y.extent(0), [&](int /*worker*/, std::int64_t row) {
    const float* const from = sums.view().at(row);
    for (std::int64_t i = 0; i < y.extent(1); ++i) *y.at(row, i) = convert<T>(from[i]);
  });
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
