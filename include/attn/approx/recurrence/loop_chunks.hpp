#pragma once

#include <cstdint>

#include "attn/approx/recurrence/loop_tables.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"

// The chunked form as plain loops; the parallel form is one chunk. Each body makes one number, and neighbours
// read neighbouring columns.

namespace attn::detail::recurrence {

/// For each head, chunk and element of a state: what the chunk alone adds.
template <class A, class T>
struct SumChunk {
  T t;

  ATTN_HD void operator()(std::int64_t i) const {
    const std::int64_t element = i % t.state_size();
    const std::int64_t chunk = i / t.state_size() % t.chunks;
    const std::int64_t head = i / t.state_size() / t.chunks;
    const A* const feature = t.keys + head * t.problem.keys * t.features + element / t.columns();
    const A* const value = t.values + head * t.problem.keys * t.columns() + element % t.columns();
    const A* const share = t.shares + head * t.problem.keys;
    const std::int64_t columns = t.columns();
    const std::int64_t end = t.end_of(chunk);
    A sum = 0;
    for (auto key = larger<std::int64_t>(chunk * t.chunk, t.trace(head, end - 1).opened); key < end; ++key)
      sum += share[key] * feature[key * t.features] * value[key * columns];
    t.states[(head * (t.chunks + 1) + chunk) * t.state_size() + element] = sum;
  }
};

/// For each head and element of a state: puts the state before each chunk in place of the chunk's own sum.
template <class A, class T>
struct CarrySums {
  T t;

  ATTN_HD void operator()(std::int64_t i) const {
    const std::int64_t head = i / t.state_size();
    const std::int64_t element = i % t.state_size();
    A sum = t.first_sum(head, element);
    float peak = t.first_peak(head);
    for (std::int64_t chunk = 0;; ++chunk) {
      A& slot = t.states[(head * (t.chunks + 1) + chunk) * t.state_size() + element];
      const A added = chunk == t.chunks ? 0 : slot;
      slot = sum;
      if (element == 0) t.peaks[head * (t.chunks + 1) + chunk] = peak;
      if (chunk == t.chunks) break;
      const Trace& last = t.trace(head, t.end_of(chunk) - 1);
      sum = T::left_of(sum, peak, last) + added * T::weight(0, last.peak, 0, T::peak_at(last, peak));
      peak = T::peak_at(last, peak);
    }
    t.hand_on(head, element, sum, peak);
  }
};

/// For each row and column: the share of the state before the query's chunk.
template <class A, class T>
struct ReadState {
  T t;

  ATTN_HD void operator()(std::int64_t i) const {
    const std::int64_t row = i / t.columns();
    if (t.reach[row] <= 0) return;
    const std::int64_t head = row / t.rows_per_head();
    const std::int64_t slot =
        head * (t.chunks + 1) + (t.reads_last() ? t.chunks : (t.reach[row] - 1) / t.chunk);
    const A* const column = t.states + slot * t.state_size() + i % t.columns();
    A sum = 0;
    for (std::int64_t f = 0; f < t.features; ++f)
      sum += t.queries[row * t.features + f] * column[f * t.columns()];
    t.totals[i] = t.reads_last() ? sum : T::left_of(sum, t.peaks[slot], t.trace(head, t.reach[row] - 1));
  }
};

/// One tile of each query's own chunk: the keys from `offset` within it, and their scores.
template <class A, class T>
struct Tile {
  T t;
  std::int64_t offset;
  std::int64_t width;
  A* scores;  ///< [rows, width]

  struct Keys {
    std::int64_t head;
    std::int64_t origin;  ///< the tile's first key
    std::int64_t first;   ///< those that the query sees
    std::int64_t end;
  };

  ATTN_HD Keys keys_of(std::int64_t row) const {
    const std::int64_t reach = t.reach[row];
    if (reach <= 0) return {0, 0, 0, 0};
    const std::int64_t head = row / t.rows_per_head();
    const std::int64_t origin = (reach - 1) / t.chunk * t.chunk + offset;
    return {head, origin, larger<std::int64_t>(origin, t.trace(head, reach - 1).opened),
            smaller(origin + width, reach)};
  }
};

/// For each row and key of the tile.
template <class A, class T>
struct ScoreTile {
  Tile<A, T> tile;

  ATTN_HD void operator()(std::int64_t i) const {
    const T& t = tile.t;
    const std::int64_t row = i / tile.width;
    const auto seen = tile.keys_of(row);
    const std::int64_t key = seen.origin + i % tile.width;
    if (seen.first > key || key >= seen.end) return;
    const A* const features = t.keys + (seen.head * t.problem.keys + key) * t.features;
    A dot = 0;
    for (std::int64_t f = 0; f < t.features; ++f) dot += t.queries[row * t.features + f] * features[f];
    const Trace& own = t.trace(seen.head, key);
    const Trace& last = t.trace(seen.head, t.reach[row] - 1);
    const float peak = T::peak_at(last, t.peaks[seen.head * (t.chunks + 1) + key / t.chunk]);
    tile.scores[i] = dot * T::weight(own.decay, own.level, last.decay, peak);
  }
};

/// For each row and column.
template <class A, class T>
struct AddTile {
  Tile<A, T> tile;

  ATTN_HD void operator()(std::int64_t i) const {
    const T& t = tile.t;
    const std::int64_t row = i / t.columns();
    const auto seen = tile.keys_of(row);
    const A* const value = t.values + seen.head * t.problem.keys * t.columns() + i % t.columns();
    A sum = 0;
    for (std::int64_t key = seen.first; seen.end > key; ++key)
      sum += tile.scores[row * tile.width + key - seen.origin] * value[key * t.columns()];
    t.totals[i] += sum;
  }
};

}  // namespace attn::detail::recurrence
