#pragma once

#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/cache/copy_tokens.hpp"
#include "attn/cache/counts.hpp"
#include "attn/cache/facts.hpp"
#include "attn/cache/needs.hpp"
#include "attn/cache/records.hpp"
#include "attn/cache/source.hpp"
#include "attn/cache/timeline.hpp"
#include "attn/ops/encode.hpp"
#include "attn/ops/move_keys.hpp"

namespace attn::detail {

// What only some `Rows` do. These are concepts because nvcc takes a requirement that calls a member of the
// enclosing class for false.

template <class Rows>
concept MakesSource = requires(const Rows& rows, HeldTokens<typename Rows::Space> held) {
  rows.source(held);
};

template <class Rows, class B>
concept Flushes = requires(Rows& rows, const B& backend, HeldTokens<typename Rows::Space> held) {
  rows.flush(backend, held);
};

template <class Rows>
concept HasWindow = requires(const Rows& rows) {
  rows.window();
};

template <class Rows>
concept RollsBack = requires(Rows& rows) {
  rows.roll_back(rows);
};

/// All that a cache holds, and the changes that keep its rows, positions and records in step. A copy is a
/// snapshot that shares memory. A change checks no argument and may fail halfway, so `KvCache` checks first
/// and keeps a snapshot.
template <class Rows>
struct CacheState : CacheFacts {
  using T = typename Rows::Value;
  using Space = typename Rows::Space;

  Rows empty;  ///< the storage as it was given
  Rows rows;
  Timeline<Space> timeline;
  Records<T, Space> records;

  CacheState(const Rows& storage, const Needs& needs)
      : empty(storage), rows(storage), timeline(first_room_of(storage)), records(needs) {}

  void roll_back([[maybe_unused]] const CacheState& saved) noexcept {
    if constexpr (RollsBack<Rows>) rows.roll_back(saved.rows);
  }

  const Counts<Space>& counts() const { return timeline.counts(); }

  HeldTokens<Space> held() const {
    if (!has_shape) fail<ArgumentError>("cache: it is new and has no shape; expected an append first");
    return {.extents = {counts().batch(), counts().kv_heads(), counts().most(), dim, value_dim},
            .counts = counts().view(),
            .positions = {timeline.positions()},
            .ends = {.added = static_cast<std::int32_t>(timeline.end())},
            .encoding = {is_rotated ? rotation : 0, records.needs().renumber, probed}};
  }

  auto source() const {
    const HeldTokens<Space> tokens = held();
    if constexpr (MakesSource<Rows>) {
      return rows.source(tokens);
    } else {
      return source_over(tokens, rows.placed());
    }
  }

  /// `v` is absent if the values are the keys' last `value_width` channels.
  template <class B, class R>
  void append(const B& backend, const R& encoder, View<const T, Space> k, View<const T, Space> v,
              std::int64_t value_width, const Scattered<Space>& scattered = {}) {
    const std::int64_t tokens = k.extent(2);
    make_way(backend, tokens > 0 ? 1 : 0);
    if (!std::exchange(has_shape, true)) {
      dim = k.extent(3);
      value_dim = value_width;
      has_values = v.given();
      is_rotated = stores_rotated(encoder);
      follows_length = detail::follows_length(encoder);
    }
    Tensor<T, Space> rotated;
    if (is_rotated && encoder.pairing().dim > 0) {
      rotated = cast<T>(backend, k);
      rotate_tensor(backend, encoder, rotated.view(), timeline.next(scattered));
      k = rotated;
    }
    const Counts<Space> added(k.extent(0), k.extent(1), tokens);
    rows.append(backend, k, v, added);
    records.append(backend, counts().most() > 0 ? counts() : added.plus(-tokens), tokens);
    timeline.append(backend, k.extent(0), k.extent(1), tokens, scattered);
    note_rotation(encoder);
  }

  /// Flushes the storage. A window leaves room for `coming` tokens, which count within it.
  template <class B>
  void make_way([[maybe_unused]] const B& backend, [[maybe_unused]] std::int64_t coming) {
    if (!has_shape) return;
    if constexpr (HasWindow<Rows>) {
      if (rows.window() > 0) {
        const auto left = timeline.within_window(backend, rows.sinks(), rows.window() - coming);
        if (left.indices.given()) cut(backend, left.indices.view(), left.counts, false);
      }
    }
    if constexpr (Flushes<Rows, B>) rows.flush(backend, held());
  }

  template <class B>
  void cut(const B& backend, View<const std::int32_t, Space> indices, const Counts<Space>& kept,
           bool is_eviction) {
    rows.keep(backend, indices, kept);
    timeline.keep(backend, indices, kept, is_eviction);
    records.keep(backend, indices, kept);
  }

  /// Even storage without tokens starts afresh, since it may remember positions.
  template <class B, class R>
  void shift(const B& backend, const R& encoder, std::int32_t offset) {
    if (offset == 0) return;
    if (!has_shape) return timeline.shift(backend, offset);
    make_way(backend, 0);
    Tensor<T, Space> k = copy_keys(backend, source());
    const Tensor<T, Space> v = own_values(backend);
    const Timeline<Space> before = timeline;
    timeline.shift(backend, offset);
    if (held().encoding.rotation != 0)
      k = move_keys(backend, encoder, k, before.positions(), timeline.positions());
    refill(backend, k, v);
    note_rotation(encoder);
  }

  /// Rotates the stored keys, if they are not and nothing needs them so. Codes stay as they are, since coding
  /// them anew would add to their error.
  template <class B, class R>
  void rotate_once(const B& backend, const R& encoder) {
    constexpr bool kIsExact = std::same_as<decltype(source()), CacheSource<T, Space>>;
    if (!kIsExact || !has_shape || is_rotated || !stores_rotated(encoder)) return;
    if (encoder.pairing().dim > 0) {
      Tensor<T, Space> k = copy_keys(backend, source());
      rotate_tensor(backend, encoder, k.view(), {.table = timeline.positions()});
      refill(backend, k, own_values(backend));
    }
    is_rotated = true;
    note_rotation(encoder);
  }

  /// Becomes a copy of a cache in other storage.
  template <class B, class Other>
  void copy_from(const B& backend, const CacheState<Other>& other) {
    static_cast<CacheFacts&>(*this) = other;
    timeline = other.timeline.clone();
    timeline.count_gaps_as_evicted();
    records = other.records;
    if (has_shape) refill(backend, copy_keys(backend, other.source()), other.own_values(backend));
  }

  /// Paged rows as they were after their first tokens, with empty records of `needs`.
  CacheState prefix(std::int64_t tokens, const Needs& needs) const {
    const auto backend = rows.backend();
    CacheState start(empty, needs);
    static_cast<CacheFacts&>(start) = *this;
    start.rows = rows.prefix(tokens);
    start.timeline.shift(backend, static_cast<std::int32_t>(timeline.first()));
    start.timeline.append(backend, counts().batch(), counts().kv_heads(), tokens);
    start.records.append(backend, start.counts().plus(-tokens), tokens);
    // A schedule may have come due and found nothing to drop. That stands only if it was within these tokens.
    if (records.last_eviction() <= tokens) start.records.note_eviction(records.last_eviction());
    if (settled_prompt > tokens) start.settled_prompt = 0;
    return start;
  }

  /// Absent if they lie in the keys.
  template <class B>
  Tensor<T, Space> own_values(const B& backend) const {
    return has_values ? copy_values(backend, source()) : Tensor<T, Space>();
  }

 private:
  template <class R>
  bool stores_rotated(const R& encoder) const {
    return !records.needs().renumber && !detail::follows_length(encoder);
  }

  /// Takes the rotation's fingerprint at the last position that it sees.
  template <class R>
  void note_rotation(const R& encoder) {
    const std::int64_t end = records.needs().renumber ? counts().most() : timeline.end();
    remember(encoder, static_cast<std::int32_t>(end - 1));
  }

  /// Stores the held tokens anew, with these rows.
  template <class B>
  void refill(const B& backend, const Tensor<T, Space>& k, const Tensor<T, Space>& v) {
    Rows fresh = empty.clone();
    fresh.append(backend, k.view(), v.view(), counts());
    rows = std::move(fresh);
    make_way(backend, 0);
  }
};

}  // namespace attn::detail
