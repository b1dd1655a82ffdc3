#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <limits>
#include <type_traits>
#include <utility>

#include "attn/core/macros.hpp"
#include "attn/core/rotate.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/source.hpp"
#include "attn/cpu/build.hpp"
#include "attn/cpu/coded_tile.hpp"
#include "attn/cpu/in_order.hpp"
#include "attn/cpu/lookahead.hpp"
#include "attn/cpu/pairing.hpp"
#include "attn/cpu/panel.hpp"
#include "attn/cpu/rows.hpp"
#include "attn/cpu/side.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// Writes a key as floats, rotated if the call asks for that.
template <class C>
void copy_key(const C& call, Head head, std::int32_t index, float* to) {
  Side<typename C::Source, true>::copy(call.source, head, index, static_cast<int>(call.problem.dim), to);
  if constexpr (!std::same_as<decltype(call.rotation), NoRotation>) {
    if (call.rotate_keys) rotate_row(call.rotation, call.rotary_key(head, index), to);
  }
}

/// Room for copies of a tile's rows.
struct Copies {
  float* first;
  int stride;
  int dim;
  int padded;  ///< the channels from `dim` to here are zeros

  template <class Copy>
  ATTN_DETAIL_INLINE void fill(Range indices, const float** rows, const Copy& copy) const {
    float* to = first;
    for (std::int32_t index = indices.min; index <= indices.max; ++index, to += stride) {
      copy(index, to);
      std::fill(to + dim, to + padded, 0.0F);
      *rows++ = to;
    }
  }
};

// These four stay out of line, so that they compile once for all layouts.

template <class Source>
[[gnu::noinline]] void list_sites(const Source& source, Head head, Range indices, int padded, TileSites& to) {
  for (int i = 0; i < padded; ++i) {
    const std::int32_t index = indices.min + std::min(i, indices.max - indices.min);
    to.k_index[i] = index;
    to.k_pos[i] = source.position(head, index);
  }
}

template <class C>
[[gnu::noinline]] void copy_keys(const C& call, Head head, Range indices, Copies to, const float** rows) {
  to.fill(indices, rows, [&](std::int32_t index, float* row) { copy_key(call, head, index, row); });
}

template <class Source>
[[gnu::noinline]] void copy_values(const Source& source, Head head, Range indices, Copies to,
                                   const float** rows) {
  to.fill(indices, rows, [&](std::int32_t index, float* row) {
    Side<Source, false>::copy(source, head, index, to.dim, row);
  });
}

/// With zeros in place of infinities and NaNs.
template <class Source>
[[gnu::cold, gnu::noinline]] void copy_finite_values(const Source& source, Head head, Range indices,
                                                     Copies to, const float** rows) {
  to.fill(indices, rows, [&](std::int32_t index, float* row) {
    for (int c = 0; c < to.dim; ++c) {
      const float value = source.value(head, index, c);
      row[c] = std::isfinite(value) ? value : 0;
    }
  });
}

/// One tile of keys and values. Each part is fetched on first use, so a tile that the mask hides is never
/// read.
template <class Layout, class C>
class RowTile {
  using T = typename C::Value;
  using Keys = Side<typename C::Source, true>;
  using Values = Side<typename C::Source, false>;

 public:
  /// `rotated` is every key already rotated, [batch, kv_heads, keys, dim], or null.
  RowTile(const C& call, const float* rotated, Arena& arena)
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
    lists_.move_to(head, indices);
    is_looking_ = has_sites_ = has_keys_ = has_values_ = is_checked_ = has_finite_ = false;
  }

  /// Leaves the tiles from now on to `InOrder` if it takes them, and says whether it does.
  bool read_in_order(int queries) {
    in_order_ = InOrder<Layout::kTileKeys>::takes(queries, dim_, value_dim_) && !call_.rotate_keys &&
                Keys::lies_end_to_end(call_.source, dim_) &&
                (value_dim_ == 0 || Values::lies_end_to_end(call_.source, value_dim_));
    if (in_order_) ahead_ = {};
    return in_order_;
  }

  Range indices() const { return indices_; }
  Range positions() const { return positions_; }
  int count() const { return indices_.max - indices_.min + 1; }

  const TileSites& sites() {
    if (!std::exchange(has_sites_, true))
      list_sites(call_.source, head_, indices_, Layout::padded(count()), sites_);
    return sites_;
  }

  const Rows<T>& keys() {
    if (std::exchange(has_keys_, true)) return keys_;
    if (is_rotated()) {
      for (int i = 0; i < count(); ++i) keys_.floats[i] = rotated_key(index(i));
    } else if (call_.rotate_keys || !point_at<Keys>(dim_, keys_)) {
      copy_keys(call_, head_, indices_, copies(key_copies_, dim_), keys_.floats);
      use_copies(keys_);
    }
    return keys_;
  }

  /// A product that reads along the rows gains nothing from a copy.
  const Rows<T>& values(bool along_rows = false) {
    if (std::exchange(has_values_, true)) return values_;
    if ((!along_rows && Layout::copies_values(panels_)) || !point_at<Values>(value_dim_, values_)) {
      copy_values(call_.source, head_, indices_, copies(value_copies_, value_dim_), values_.floats);
      use_copies(values_);
    }
    return values_;
  }

  bool values_are_finite() {
    if (!std::exchange(is_checked_, true)) {
      if (values().in_order != nullptr)
        return is_finite_ = all_finite(&values_.in_order, 1, count() * value_dim_);
      values_.visit([&](const auto* const* rows) { is_finite_ = all_finite(rows, count(), value_dim_); });
    }
    return is_finite_;
  }

  /// The values with zeros in place of infinities and NaNs, which a weight of 0 would not cancel.
  const Rows<T>& finite_values() {
    if (std::exchange(has_finite_, true)) return finite_;
    copy_finite_values(call_.source, head_, indices_, copies(finite_copies_, value_dim_), finite_.floats);
    use_copies(finite_);
    return finite_;
  }

  float value(int i, int channel) const { return call_.source.value(head_, index(i), channel); }

  typename Layout::Ahead& ahead() { return ahead_; }

  /// Aims the look-ahead at the next tile, to be fetched while `panels` panels pass over this one.
  void look_ahead(int panels) {
    if (in_order_ || std::exchange(is_looking_, true)) return;
    panels_ = panels;
    const std::int32_t first = indices_.max + 1;
    const int count = std::min(Layout::kTileKeys, static_cast<int>(call_.source.count(head_) - first));
    if (count > 0 && list(first, count, lists_.next())) {
      lists_.next_is_filled(first, count);
      constexpr int kBytes = sizeof(T);
      for (int i = 0; is_rotated() && i < count; ++i) lists_.next()[i].key = rotated_key(first + i);
      Layout::aim(
          ahead_, lists_.next(), count, panels,
          {dim_, value_dim_, dim_ * (is_rotated() ? int{sizeof(float)} : kBytes), value_dim_ * kBytes});
    } else {
      ahead_ = {};
    }
  }

 private:
  std::int32_t index(int i) const { return indices_.min + std::min(i, count() - 1); }

  bool is_rotated() const { return !Layout::kStreams && rotated_ != nullptr; }

  const float* rotated_key(std::int32_t at) const {
    const Problem& p = call_.problem;
    return rotated_ + ((call_.local(head_.batch) * p.kv_heads + head_.kv_head) * p.keys + at) * dim_;
  }

  /// Finds the rows of the next tile, and starts on what else it needs. False if they cannot be read in
  /// place.
  bool list(std::int32_t first, int count, Lookahead::Row* to) const {
    const auto& source = call_.source;
    if constexpr (PlacedSource<typename C::Source>) {
      if (coded_count(source, head_) == 0)
        touch_pages(source, source.rows, std::numeric_limits<std::int32_t>::max(), head_, indices_.min);
      touch_positions(source, head_, {first, first + count - 1});
      return for_each_plain_token(source, head_, first, count, [to](int i, const T* key, const T* value) {
        to[i] = {key, value};
      });
    } else {
      const auto take_key = [to](int i, const T* row) { to[i] = {row, row}; };
      const auto take_value = [to](int i, const T* row) { to[i].value = row; };
      return Keys::for_each_row(source, head_, first, count, take_key) &&
             (value_dim_ == 0 || Values::for_each_row(source, head_, first, count, take_value));
    }
  }

  template <class From>
  bool point_at(int dim, Rows<T>& rows) {
    if (!Layout::template reads_in_place<T>(dim)) return false;
    if constexpr (Layout::kMayReadInOrder) {
      rows.in_order = nullptr;
      const auto take = [&rows](int /*i*/, const T* row) { rows.in_order = row; };
      if (in_order_ && dim > 0 && count() == Layout::kTileKeys)
        return From::for_each_row(call_.source, head_, indices_.min, 1, take);
    }
    rows.are_halves = !std::same_as<T, float>;
    if (Layout::kStreams && lists_.has_own()) {
      const Lookahead::Row* const listed = lists_.own();
      for (int i = 0, end = count(); i < end; ++i)
        rows.point(i, static_cast<const T*>(std::same_as<From, Keys> ? listed[i].key : listed[i].value));
    } else if (!From::for_each_row(call_.source, head_, indices_.min, count(),
                                   [&rows](int i, const T* row) { rows.point(i, row); })) {
      return false;
    }
    rows.repeat_last(count(), Layout::padded_keys(count()));
    return true;
  }

  static Copies copies(float* room, int dim) {
    return {room, Layout::copy_stride(dim), dim, Layout::padded(dim)};
  }

  void use_copies(Rows<T>& rows) const {
    rows.are_halves = false;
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
  typename Layout::Ahead ahead_;
  int panels_ = 0;  ///< that pass over a tile
  RowLists<Layout::kTileKeys> lists_;
  bool in_order_ = false;
  bool is_looking_ = false;
  bool has_sites_ = false;
  bool has_keys_ = false;
  bool has_values_ = false;
  bool has_finite_ = false;
  bool is_checked_ = false;
  bool is_finite_ = false;
};

template <class Layout, class C>
using Tile = std::conditional_t<
    std::same_as<Layout, CodedNarrow>, CodedTile<RowTile<Layout, C>, C>,
    std::conditional_t<std::same_as<Layout, Paired>, PairedTile<RowTile<Layout, C>, C>, RowTile<Layout, C>>>;

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
