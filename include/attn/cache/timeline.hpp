#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "attn/cache/counts.hpp"
#include "attn/cache/storage.hpp"
#include "attn/cache/token_numbers.hpp"
#include "attn/core/macros.hpp"

namespace attn::detail {

template <class Space>
struct ShiftPosition {
  View<const std::int32_t, Space> from;
  View<std::int32_t, Space> to;
  PerHead<Space> held;
  std::int32_t offset;

  ATTN_HD void operator()(Head head, std::int32_t i) const {
    if (i < held(head)) *to.at(head.batch, head.kv_head, i) = *from.at(head.batch, head.kv_head, i) + offset;
  }
};

/// For appending only some tokens of a chunk, whose others are held elsewhere. Without `positions`, the chunk
/// is the tokens appended.
template <class Space>
struct Scattered {
  View<const std::int32_t, Space> positions = {};  ///< [batch, kv_heads, tokens], rising
  std::int64_t chunk = 0;                          ///< its tokens in all

  std::int64_t span(std::int64_t tokens) const { return positions.given() ? chunk : tokens; }
};

/// Each head's indices, less a run of `length` from `first`.
template <class Space>
struct IndexAround {
  View<std::int32_t, Space> indices;
  PerHead<Space> first;
  PerHead<Space> length;

  ATTN_HD void operator()(Head head, std::int32_t i) const {
    *indices.at(head.batch, head.kv_head, i) = i < first(head) ? i : i + length(head);
  }
};

/// The tokens that outlast a cut.
template <class Space>
struct Survivors {
  Tensor<std::int32_t, Space> indices;  ///< absent if all do
  Counts<Space> counts;
};

/// Which places in the text a cache holds. Copies share the table, and no change touches a token that an
/// earlier copy holds.
template <class Space>
class Timeline {
 public:
  explicit Timeline(std::int64_t first_room = 0) : first_room_(first_room) {}

  const Counts<Space>& counts() const { return counts_; }
  View<const std::int32_t, Space> positions() const { return positions_.first(counts_.most()); }
  std::int64_t first() const { return first_; }
  std::int64_t end() const { return end_; }
  bool was_evicted() const { return was_evicted_; }

  CacheBytes bytes() const {
    const std::int64_t used = counts_.total() * std::int64_t{sizeof(std::int32_t)};
    return {0, used + counts_.bytes(), positions_.bytes() - used};
  }

  void hand_over(Space space) const { hand_over_all(space, counts_, positions_); }

  Timeline clone() const {
    Timeline own = *this;
    own.positions_ = positions_.clone();
    return own;
  }

  template <class B>
  void append(const B& backend, std::int64_t batch, std::int64_t kv_heads, std::int64_t tokens,
              const Scattered<Space>& scattered = {}) {
    if (!positions_.given()) counts_ = {batch, kv_heads, 0};
    const std::int64_t room = positions_.view().extent(2);
    const bool was_cut = counts_.most() < end_ - first_;
    if (!positions_.given() || counts_.most() + tokens > room)
      resize(backend, grown(room, larger(counts_.most() + tokens, std::exchange(first_room_, 0)), was_cut));
    for_each_token(backend, {batch, kv_heads, tokens},
                   PlaceToken<Space>{positions_.view(), counts_.view(), next(scattered)});
    counts_ = counts_.plus(tokens);
    end_ += scattered.span(tokens);
    was_evicted_ = was_evicted_ || scattered.span(tokens) > tokens;
  }

  /// The positions that `append` would give.
  Positions<Space> next(const Scattered<Space>& scattered) const {
    return {scattered.positions, static_cast<std::int32_t>(end_)};
  }

  /// `is_eviction` is false for a cut that `within_window` asked for.
  template <class B>
  void keep(const B& backend, View<const std::int32_t, Space> indices, const Counts<Space>& kept,
            bool is_eviction) {
    positions_ = gathered(backend, positions_, indices, kept);
    was_evicted_ = was_evicted_ || (is_eviction && kept.total() < counts_.total());
    counts_ = kept;
  }

  /// For other storage, which cannot tell what a ring's window has dropped.
  void count_gaps_as_evicted() { was_evicted_ = was_evicted_ || counts_.most() < end_ - first_; }

  template <class B>
  void fit(const B& backend) {
    if (positions_.view().extent(2) > counts_.most()) resize(backend, counts_.most());
  }

  template <class B>
  void shift(const B& backend, std::int32_t offset) {
    if (positions_.given()) {
      auto moved = zeros<std::int32_t>(backend, positions_.view().shape());
      for_each_token(backend, positions().shape(),
                     ShiftPosition<Space>{positions(), moved.view(), counts_.view(), offset});
      positions_ = std::move(moved);
    }
    first_ += offset;
    end_ += offset;
  }

  /// The tokens at the text's first `sinks` and latest `recent` positions. Once a scorer has evicted, it must
  /// read the positions, and so waits for a device.
  template <class B>
  Survivors<Space> within_window(const B& backend, std::int64_t sinks, std::int64_t recent) const {
    if (end_ - first_ <= sinks + recent) return {};
    Counts<Space> before(counts_.batch(), counts_.kv_heads(), sinks);
    Counts<Space> dropped(counts_.batch(), counts_.kv_heads(), counts_.most() - sinks - recent);
    if (was_evicted_) {
      const Tensor<std::int32_t> held = to_host(backend, positions());
      const auto below = [&](std::int64_t head, std::int64_t position) {
        const std::int32_t* const row = held.data() + head * held.extent(2);
        return std::lower_bound(row, row + counts_[head], position) - row;
      };
      before = counts_.per_head(backend, [&](std::int64_t head) { return below(head, first_ + sinks); });
      dropped = counts_.per_head(
          backend, [&](std::int64_t head) { return below(head, end_ - recent) - before[head]; });
    }
    if (dropped.most() <= 0) return {};
    const auto kept =
        counts_.per_head(backend, [&](std::int64_t head) { return counts_[head] - dropped[head]; });
    auto indices = unfilled<std::int32_t>(backend, {kept.batch(), kept.kv_heads(), kept.most()});
    for_each_token(backend, indices.shape(),
                   IndexAround<Space>{indices.view(), before.view(), dropped.view()});
    return {std::move(indices), kept};
  }

 private:
  template <class B>
  void resize(const B& backend, std::int64_t room) {
    positions_ = positions_.extended(backend, counts_.most(), {counts_.batch(), counts_.kv_heads(), room});
  }

  Counts<Space> counts_;
  Column<std::int32_t, Space> positions_;
  std::int64_t first_room_;  ///< 0 once it has been made
  std::int64_t first_ = 0;
  std::int64_t end_ = 0;
  bool was_evicted_ = false;
};

}  // namespace attn::detail
