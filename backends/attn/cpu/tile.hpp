#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/core/rotate.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/source.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/lookahead.hpp"
#include "attn/cpu/panel.hpp"
#include "attn/cpu/rows.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Reads keys, or values, from a tile source in whichever way it offers.
template <class Source, bool Keys>
struct Side {
  using T = typename Source::Value;

  ATTN_DETAIL_INLINE static const T* row(const Source& source, Head head, std::int32_t index) {
    if constexpr (!requires { source.key_row(head, index), source.value_row(head, index); }) {
      return nullptr;
    } else {
      return Keys ? source.key_row(head, index) : source.value_row(head, index);
    }
  }

  /// Calls `take(i, row)` for `count` rows from `first`. False if they cannot all be read in place.
  template <class Take>
  ATTN_DETAIL_INLINE static bool for_each_row(const Source& source, Head head, std::int32_t first, int count,
                                              const Take& take) {
    if constexpr (requires { source.key_row_stride(), source.value_row_stride(); }) {
      if (const std::int64_t stride = Keys ? source.key_row_stride() : source.value_row_stride()) {
        const T* const start = row(source, head, first);
        if (start == nullptr) return false;
        for (int i = 0; i < count; ++i) take(i, start + i * stride);
        return true;
      }
    }
    for (int i = 0; i < count; ++i) {
      const T* const at = row(source, head, first + i);
      if (at == nullptr) return false;
      take(i, at);
    }
    return true;
  }

  static void copy(const Source& source, Head head, std::int32_t index, int dim, float* to) {
    if (const T* const from = row(source, head, index)) return widen(from, 1, dim, to);
    for (std::int32_t c = 0; c < dim; ++c)
      to[c] = Keys ? source.key(head, index, c) : source.value(head, index, c);
  }
};

/// Writes a key as floats, rotated if the call asks for that.
template <class C>
void copy_key(const C& call, Head head, std::int32_t index, float* to) {
  Side<typename C::Source, true>::copy(call.source, head, index, static_cast<int>(call.problem.dim), to);
  if constexpr (!std::same_as<decltype(call.rotation), NoRotation>) {
    if (call.rotate_keys) rotate_row(call.rotation, call.rotary_key(head, index), to);
  }
}

/// One tile of keys and values. Each part is fetched on first use, so a tile that the mask hides is never
/// read.
template <class Layout, class C>
class Tile {
  using T = typename C::Value;
  using Keys = Side<typename C::Source, true>;
  using Values = Side<typename C::Source, false>;

 public:
  /// `rotated` is every key already rotated, [batch, kv_heads, keys, dim], or null.
  Tile(const C& call, const float* rotated, Arena& arena)
      : call_(call),
        dim_(static_cast<int>(call.problem.dim)),
        value_dim_(static_cast<int>(call.problem.value_dim)),
        rotated_(rotated),
        key_copies_(arena.take<float>(Layout::kTileKeys * Layout::copy_stride(dim_))),
        value_copies_(arena.take<float>(Layout::kTileKeys * Layout::copy_stride(value_dim_))),
        finite_copies_(arena.take<float>(Layout::kTileKeys * Layout::copy_stride(value_dim_))) {}

  void move_to(Head head, Range indices) {
    head_ = head;
    indices_ = indices;
    positions_ = position_range(call_.source, head, indices);
    is_looking_ = has_sites_ = has_keys_ = has_values_ = is_checked_ = has_finite_ = false;
  }

  Range indices() const { return indices_; }
  Range positions() const { return positions_; }
  int count() const { return indices_.max - indices_.min + 1; }

  const TileSites& sites() {
    if (std::exchange(has_sites_, true)) return sites_;
    for (int i = 0; i < Layout::padded(count()); ++i) {
      sites_.k_index[i] = index(i);
      sites_.k_pos[i] = call_.source.position(head_, index(i));
    }
    return sites_;
  }

  const Rows<T>& keys() {
    if (std::exchange(has_keys_, true)) return keys_;
    if (rotated_ != nullptr) {
      const std::int64_t first = (head_.batch * call_.problem.kv_heads + head_.kv_head) * call_.problem.keys;
      for (int i = 0; i < count(); ++i) keys_.floats[i] = rotated_ + (first + index(i)) * dim_;
    } else if (call_.rotate_keys || !point_at<Keys>(dim_, keys_)) {
      copy_rows(dim_, key_copies_, keys_, [&](int i, float* to) { copy_key(call_, head_, index(i), to); });
    }
    return keys_;
  }

  const Rows<T>& values() {
    if (std::exchange(has_values_, true)) return values_;
    if (Layout::kCopiesValues || !point_at<Values>(value_dim_, values_)) {
      copy_rows(value_dim_, value_copies_, values_,
                [&](int i, float* to) { Values::copy(call_.source, head_, index(i), value_dim_, to); });
    }
    return values_;
  }

  bool values_are_finite() {
    if (!std::exchange(is_checked_, true)) {
      values().visit([&](const auto* const* rows) { is_finite_ = all_finite(rows, count(), value_dim_); });
    }
    return is_finite_;
  }

  /// The values with zeros in place of infinities and NaNs, which a weight of 0 would not cancel.
  const Rows<T>& finite_values() {
    if (std::exchange(has_finite_, true)) return finite_;
    copy_rows(value_dim_, finite_copies_, finite_, [&](int i, float* to) {
      for (int c = 0; c < value_dim_; ++c) to[c] = std::isfinite(value(i, c)) ? value(i, c) : 0;
    });
    return finite_;
  }

  float value(int i, int channel) const { return call_.source.value(head_, index(i), channel); }

  Lookahead& ahead() { return ahead_; }

  /// Aims the look-ahead at the next tile, to be fetched while `panels` panels pass over this one.
  void look_ahead(int panels) {
    if (std::exchange(is_looking_, true)) return;
    const std::int32_t first = indices_.max + 1;
    const int count = std::min(Layout::kTileKeys, static_cast<int>(call_.source.count(head_) - first));
    const auto take_key = [this](int i, const T* row) { next_rows_[i] = {row, row}; };
    const auto take_value = [this](int i, const T* row) { next_rows_[i].value = row; };
    if (count > 0 && Keys::for_each_row(call_.source, head_, first, count, take_key) &&
        (value_dim_ == 0 || Values::for_each_row(call_.source, head_, first, count, take_value))) {
      constexpr int kBytes = sizeof(T);
      ahead_.aim(next_rows_, count, Layout::steps_per_key(panels, dim_, value_dim_), dim_ * kBytes,
                 value_dim_ * kBytes);
    } else {
      ahead_ = {};
    }
  }

 private:
  std::int32_t index(int i) const { return indices_.min + std::min(i, count() - 1); }

  template <class From>
  bool point_at(int dim, Rows<T>& rows) const {
    if (!Layout::template reads_in_place<T>(dim)) return false;
    rows.are_halves = !std::same_as<T, float>;
    if (!From::for_each_row(call_.source, head_, indices_.min, count(),
                            [&rows](int i, const T* row) { rows.point(i, row); })) {
      return false;
    }
    rows.repeat_last(count(), Layout::padded_keys(count()));
    return true;
  }

  template <class Copy>
  void copy_rows(int dim, float* to, Rows<T>& rows, const Copy& copy) const {
    rows.are_halves = false;
    for (int i = 0; i < count(); ++i, to += Layout::copy_stride(dim)) {
      copy(i, to);
      std::fill(to + dim, to + Layout::padded(dim), 0.0F);
      rows.floats[i] = to;
    }
    rows.repeat_last(count(), Layout::padded_keys(count()));
  }

  const C& call_;
  int dim_;
  int value_dim_;
  const float* rotated_;
  float* key_copies_;
  float* value_copies_;
  float* finite_copies_;
  Head head_;
  Range indices_;
  Range positions_;
  TileSites sites_;
  Rows<T> keys_;
  Rows<T> values_;
  Rows<T> finite_;
  Lookahead ahead_;
  Lookahead::Row next_rows_[Layout::kTileKeys];
  bool is_looking_ = false;
  bool has_sites_ = false;
  bool has_keys_ = false;
  bool has_values_ = false;
  bool has_finite_ = false;
  bool is_checked_ = false;
  bool is_finite_ = false;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
