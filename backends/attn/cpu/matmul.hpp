#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>

#include "attn/core/tensor.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/narrow.hpp"
#include "attn/cpu/team.hpp"
#include "attn/cpu/wide.hpp"

// y = x w^T on attention's register blocks: the rows of x stand for queries and those of w for keys. Weights
// are read where they lie, and the bits do not depend on the thread count, which Eigen's product does not
// offer.

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Points `rows` at a part of w, or at widened copies of it, `width` floats each, where it cannot be read in
/// place.
template <class Layout, class T>
void fetch_weights(View<const T> w, std::int64_t first, int count, std::int64_t column, int depth,
                   float* copies, Rows<T>& rows) {
  const bool in_place = w.stride(1) == 1 && Layout::template reads_in_place<T>(depth);
  const int width = Layout::padded(depth);
  rows.are_halves = in_place && !std::same_as<T, float>;
  for (int i = 0; i < count; ++i) {
    const T* const row = w.at(first + i, column);
    if (in_place) {
      rows.point(i, row);
    } else {
      float* const copy = copies + std::int64_t{i} * width;
      widen(row, w.stride(1), depth, copy);
      std::fill(copy + depth, copy + width, 0.0F);
      rows.floats[i] = copy;
    }
  }
  rows.repeat_last(count, Layout::padded_keys(count));
}

/// For a few rows of x, where reading w is the cost.
template <class T>
void narrow_matmul(const Team& team, View<const T> x, View<const T> w, View<T> y) {
  const auto height = static_cast<int>(x.extent(0));
  const auto depth = static_cast<int>(x.extent(1));
  const std::int64_t width = Narrow::padded(depth);
  Tensor<float> packed({height, width});
  for (int row = 0; row < height; ++row) widen(x.at(row), x.stride(1), depth, packed.data() + row * width);
  const bool copies_rows = w.stride(1) != 1 || !Narrow::reads_in_place<T>(depth);
  Tensor<float> copies({copies_rows ? team.size() : 0, Narrow::kTileKeys * width}, Uninitialised{});
  team.run(ceil_div(w.extent(0), Narrow::kTileKeys), [&](int worker, std::int64_t task) {
    const std::int64_t first = task * Narrow::kTileKeys;
    const auto count = static_cast<int>(std::min<std::int64_t>(Narrow::kTileKeys, w.extent(0) - first));
    Rows<T> weights;
    fetch_weights<Narrow>(w, first, count, 0, depth, copies_rows ? copies.view().at(worker) : nullptr,
                          weights);
    Lookahead idle;
    float sums[Narrow::kRows * Narrow::kTileKeys];
    for (int top = 0; top < height; top += Narrow::kRows) {
      const int rows = std::min(Narrow::kRows, height - top);
      Narrow::dot(packed.data() + top * width, rows, weights, count, depth, sums, idle);
      for (int row = 0; row < rows; ++row) {
        for (int i = 0; i < count; ++i)
          *y.at(top + row, first + i) = convert<T>(sums[row * Narrow::kTileKeys + i]);
      }
    }
  });
}

/// For many rows of x, packed as [panel][depth][row].
template <class T>
class WideMatmul {
  /// One panel of x this deep is 16 KiB or 32 KiB, and stays in L1 while a tile of w passes over it.
  static constexpr int kDepth = Wide::kRows > 16 ? 128 : 256;
  static constexpr int kPanels = 256 / Wide::kRows;
  static constexpr int kPanelSums = Wide::kRows * Wide::kTileKeys;

 public:
  WideMatmul(const Team& team, View<const T> x, View<const T> w, View<T> y)
      : x_(x),
        w_(w),
        y_(y),
        panels_(ceil_div(x.extent(0), Wide::kRows)),
        packed_({panels_, x.extent(1), Wide::kRows}, Uninitialised{}),
        scratch_({team.size(), kPanels * kPanelSums + Wide::kTileKeys * kDepth}, Uninitialised{}) {
    team.run(panels_, [&](int /*worker*/, std::int64_t panel) { pack(panel); });
    const std::int64_t tiles = ceil_div(w.extent(0), Wide::kTileKeys);
    team.run(ceil_div(panels_, kPanels) * tiles, [&](int worker, std::int64_t task) {
      multiply(task / tiles * kPanels, task % tiles * Wide::kTileKeys, scratch_.view().at(worker));
    });
  }

 private:
  int height(std::int64_t panel) const {
    return static_cast<int>(std::min<std::int64_t>(Wide::kRows, x_.extent(0) - panel * Wide::kRows));
  }

  void pack(std::int64_t panel) {
    float* to = packed_.view().at(panel);
    const T* const from = x_.at(panel * Wide::kRows);
    const int rows = height(panel);
    for (std::int64_t c = 0; c < x_.extent(1); ++c, to += Wide::kRows) {
      for (int row = 0; row < rows; ++row)
        to[row] = convert<float>(from[row * x_.stride(0) + c * x_.stride(1)]);
      std::fill(to + rows, to + Wide::kRows, 0.0F);
    }
  }

  void multiply(std::int64_t first_panel, std::int64_t first, float* sums) const {
    const auto panels = static_cast<int>(std::min<std::int64_t>(kPanels, panels_ - first_panel));
    const auto count = static_cast<int>(std::min<std::int64_t>(Wide::kTileKeys, w_.extent(0) - first));
    std::fill_n(sums, panels * kPanelSums, 0.0F);
    for (std::int64_t column = 0; column < x_.extent(1); column += kDepth) {
      const auto depth = static_cast<int>(std::min<std::int64_t>(kDepth, x_.extent(1) - column));
      Rows<T> weights;
      fetch_weights<Wide>(w_, first, count, column, depth, sums + kPanels * kPanelSums, weights);
      for (int panel = 0; panel < panels; ++panel) {
        add_product(packed_.view().at(first_panel + panel, column), weights.floats, count, depth,
                    sums + panel * kPanelSums);
      }
    }
    const std::int64_t stride = y_.stride(1);
    for (int panel = 0; panel < panels; ++panel) {
      for (int row = 0; row < height(first_panel + panel); ++row) {
        T* const out = y_.at((first_panel + panel) * Wide::kRows + row, first);
        for (int i = 0; i < count; ++i)
          out[i * stride] = convert<T>(sums[panel * kPanelSums + i * Wide::kRows + row]);
      }
    }
  }

  [[gnu::noinline]] static void add_product(const float* panel, const float* const* weights, int count,
                                            int depth, float* sums) {
    Wide::product(
        count, [weights](std::int64_t i, std::int64_t c) { return weights[i][c]; }, panel, depth,
        [sums](int i, int strip, Floats sum) {
          float* const at = sums + i * Wide::kRows + strip * kLanes;
          store(at, load(at) + sum);
        });
  }

  View<const T> x_;
  View<const T> w_;
  View<T> y_;
  std::int64_t panels_;
  Tensor<float> packed_;
  Tensor<float> scratch_;
};

template <class T>
void matmul(const Team& team, View<const T> x, View<const T> w, View<T> y) {
  if (2 * x.extent(0) <= Wide::kRows) {
    narrow_matmul(team, x, w, y);
  } else {
    const WideMatmul<T> product(team, x, w, y);
  }
}

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
