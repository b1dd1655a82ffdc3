#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <utility>

#include "attn/core/macros.hpp"
#include "attn/core/scratch.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/kit.hpp"
#include "attn/cpu/sweep.hpp"
#include "attn/cpu/transpose.hpp"
#include "attn/cpu/wide.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Rows of floats, padded to whole vectors and an odd number of cache lines apart.
struct Matrix {
  Matrix(std::int64_t rows, std::int64_t dim, Arena& arena)
      : width(static_cast<int>(round_up(dim, kLanes))),
        stride(Wide::copy_stride(width)),
        data(arena.take<float>(rows * stride)) {}

  float* operator[](std::int64_t row) const { return data + row * stride; }
  void clear(std::int64_t rows) const { std::fill_n(data, rows * stride, 0.0F); }

  int width;
  std::int64_t stride;
  float* data;
};

/// Copies a row with zeros in place of infinities and NaNs, which a hidden site's zero would not cancel. At a
/// visible site they have already made the logit NaN.
inline void copy_finite(const float* from, int count, float* to) {
  int c = 0;
  for (; c + kLanes <= count; c += kLanes) {
    const Floats x = load(from + c);
    store(to + c, in_register(x) - x == 0 ? x : Floats{});
  }
  for (; c < count; ++c) to[c] = std::isfinite(from[c]) ? from[c] : 0;
}

/// Where the gradient is zero, as at a hidden site, the slope may be NaN.
ATTN_DETAIL_INLINE Floats times_slope(Floats gradient, Floats slope) {
  return gradient == 0 ? Floats{} : gradient * slope;
}

/// The arithmetic of one block of queries, which knows neither policies nor element types. Given a panel's
/// logits, four more products make its share of all three gradients.
ATTN_DETAIL_ON_USE
class BlockProducts {
  static constexpr int kRows = Wide::kRows;

  /// Weights below 2^-60 count as 0. Times a small gradient they would be subnormal, which Intel's cores
  /// multiply dozens of times more slowly.
  static constexpr float kWidestGap = 41.5F;

 public:
  /// A weight is exp(logit - shift) * share. The defaults are those of a row that sees nothing.
  struct Row {
    float shift = kInfinity<float>;
    float share = 1;
    float delta = 0;
  };

  BlockProducts(const Problem& p, int panels, Arena& arena)
      : dim_(static_cast<int>(p.dim)),
        value_dim_(static_cast<int>(p.value_dim)),
        queries_(panels * kRows, dim_, arena),
        grad_out_(panels * kRows, value_dim_, arena),
        keys_(Wide::kTileKeys, dim_, arena),
        grad_keys_(Wide::kTileKeys, dim_, arena),
        grad_values_(Wide::kTileKeys, value_dim_, arena),
        packed_grad_out_(arena.take<float>(std::int64_t{panels} * kRows * value_dim_)),
        packed_grad_q_(arena.take<float>(std::int64_t{panels} * kRows * queries_.width)),
        terms_(arena.take<Terms>(panels)),
        grad_logits_(arena.take<float>(kRows * Wide::kTileKeys)) {}

  /// Makes every row of a new block an empty one.
  void clear(int panels) {
    queries_.clear(panels * kRows);
    grad_out_.clear(panels * kRows);
    grad_keys_.clear(Wide::kTileKeys);
    grad_values_.clear(Wide::kTileKeys);
    std::fill_n(packed_grad_q_, std::int64_t{panels} * kRows * queries_.width, 0.0F);
    for (int row = 0; row < panels * kRows; ++row) set(row, {});
  }

  /// The caller fills these for each real row, the query rotated and scaled, and then calls `pack`.
  float* query(int row) const { return queries_[row]; }
  float* grad_out(int row) const { return grad_out_[row]; }
  void set(int row, Row terms) {
    Terms& panel = terms_[row / kRows];
    panel.shift[row % kRows] = terms.shift;
    panel.share[row % kRows] = terms.share;
    panel.delta[row % kRows] = terms.delta;
  }

  void pack(int panels) {
    for (int row = 0; row < panels * kRows; row += kLanes) {
      Wide::pack(grad_out_[row], grad_out_.stride, value_dim_, packed(packed_grad_out_, row, value_dim_));
    }
  }

  /// Starts on a tile. The product for q's gradient reads the keys down their columns, so they are copied.
  void take_keys(const float* const* keys, int count) {
    for (int key = 0; key < count; ++key) {
      copy_finite(keys[key], dim_, keys_[key]);
      key_rows_.floats[key] = keys_[key];
    }
  }

  /// Turns logits into weights after dropout, and gives the gradients by the logits. Those stay until `add`.
  const float* weigh(const Logits& logits, const float* const* values, const float* dropout,
                     Stretches& ahead) {
    (Wide::is_short(logits.strips)
         ? Wide::dot_strips<Wide::kLeastStrips>
         : Wide::dot_strips<Wide::kStrips>)(packed(packed_grad_out_, logits.panel * kRows, value_dim_),
                                            values, logits.count, value_dim_, grad_logits_, ahead);
    (dropout ? weigh_cells<true> : weigh_cells<false>)(terms_[logits.panel], logits.count, dropout,
                                                       logits.values, grad_logits_);
    return grad_logits_;
  }

  /// Adds the panel's share to the block's and the tile's sums. `slopes` may be null for ones.
  void add(const Logits& weights, const float* slopes, Stretches& ahead) {
    const int first = weights.panel * kRows;
    const int rows = weights.strips * kLanes;
    add_to_tile(weights.values, weights.count, grad_out_, first, rows, grad_values_);
    if (slopes != nullptr) {
      for (int i = 0; i < weights.count * kRows; i += kLanes)
        store(grad_logits_ + i, times_slope(load(grad_logits_ + i), load(slopes + i)));
    }
    add_to_tile(grad_logits_, weights.count, queries_, first, rows, grad_keys_);
    float ones[kRows];
    std::fill_n(ones, kRows, 1.0F);
    Wide::gather(grad_logits_, weights.strips, key_rows_, weights.count, dim_, ones,
                 packed(packed_grad_q_, first, queries_.width), ahead);
  }

  /// Moves the sums of one of the tile's keys into the whole call's.
  void hand_over(int key, float* to_key, std::int64_t key_step, float* to_value, std::int64_t value_step) {
    move_sums(grad_keys_[key], dim_, to_key, key_step);
    move_sums(grad_values_[key], value_dim_, to_value, value_step);
  }

  /// Replaces a strip's queries with their gradients, which are as yet rotated and unscaled.
  void unpack(int strip) {
    const float* const sums = packed(packed_grad_q_, strip * kLanes, queries_.width);
    for (std::int64_t c = 0; c < queries_.width; c += kLanes)
      transpose(sums + c * kRows, kRows, queries_[strip * kLanes] + c, queries_.stride);
  }

 private:
  struct Terms {
    float shift[kRows];
    float share[kRows];
    float delta[kRows];
  };

  /// A row's first element in panels that are [channel][row].
  static float* packed(float* panels, int row, int width) {
    return panels + std::int64_t{row} / kRows * kRows * width + row % kRows;
  }

  template <bool Drops>
  [[gnu::noinline]] static void weigh_cells(const Terms& terms, int count, const float* dropout,
                                            float* logits, float* gradients) {
    for (int row = 0; row < kRows; row += kLanes) {
      const Floats shift = load(terms.shift + row);
      const Floats share = load(terms.share + row);
      const Floats delta = load(terms.delta + row);
      const Ints is_empty = shift == kInfinity<float>;
      for (int at = row; at < count * kRows; at += kRows) {
        const Floats logit = load(logits + at);
        const Ints is_hidden = is_empty | (logit == -kInfinity<float>);
        // The forward pass may have rounded a large logit otherwise, yet no weight is above 1.
        const Floats gap = max(Floats{}, shift - logit);
        const Floats weight = gap > kWidestGap ? Floats{} : exp(-gap) * share;
        const Floats kept = Drops ? load(dropout + at) : splat(1);
        store(logits + at, is_hidden ? Floats{} : weight * kept);
        store(gradients + at, is_hidden ? Floats{} : weight * (load(gradients + at) * kept - delta));
      }
    }
  }

  /// sums[key] += the sum over the panel's rows of cells[key][row] * rows[row].
  static void add_to_tile(const float* cells, int count, const Matrix& block, int first, int rows,
                          const Matrix& sums) {
    Kit<>::multiply({.rows = count,
                     .columns = sums.width,
                     .depth = rows,
                     .a = cells,
                     .a_stride = kRows,
                     .a_step = 1,
                     .b = block[first],
                     .b_stride = block.stride,
                     .c = sums.data,
                     .c_stride = sums.stride,
                     .adds = true});
  }

  static void move_sums(float* from, int count, float* to, std::int64_t step) {
    int c = 0;
    for (; step == 1 && c + kLanes <= count; c += kLanes) {
      store(to + c, load(to + c) + load(from + c));
      store(from + c, Floats{});
    }
    for (; c < count; ++c) to[c * step] += std::exchange(from[c], 0.0F);
  }

  int dim_;
  int value_dim_;
  Matrix queries_;
  Matrix grad_out_;
  Matrix keys_;
  Matrix grad_keys_;
  Matrix grad_values_;
  float* packed_grad_out_;
  float* packed_grad_q_;
  Terms* terms_;
  float* grad_logits_;
  Rows<float> key_rows_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
