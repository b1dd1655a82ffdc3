#pragma once

#include <cmath>
#include <cstdint>

#include "attn/approx/recurrence/job.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"

// The recurrence as plain loops. Each body makes one number, and neighbours read neighbouring columns.

namespace attn::detail::recurrence {

/// A key within its chunk. All of it counts from the chunk's start, or from a later start of a document.
struct Trace {
  double decay;         ///< the sum of the log-gates up to this key's
  double level;         ///< see `FindLevel`
  float peak;           ///< the highest level so far
  std::int32_t opened;  ///< the key that opened the document, or -1 if it began before the chunk
};

/// The loops' memory. `A` is the type of their arithmetic.
template <class A, class R, class Space>
struct Tables : Job<R, Space> {
  std::int64_t chunks;
  const A* queries;  ///< features, a row a token
  const A* keys;
  const A* values;  ///< [heads, keys, columns]
  const double* levels;
  Trace* traces;
  A* states;     ///< [heads, chunks + 1, features, columns]: before each chunk, and at the end
  float* peaks;  ///< [heads, chunks + 1]
  A* totals;     ///< [rows, columns]: the results, before the division

  ATTN_HD std::int64_t end_of(std::int64_t number) const {
    return smaller((number + 1) * this->chunk, this->problem.keys);
  }

  ATTN_HD const Trace& trace(std::int64_t head, std::int64_t key) const {
    return traces[head * this->problem.keys + key];
  }

  /// How much a term of this decay and level weighs in a state of a later decay and this peak.
  ATTN_HD static A weight(double decay, double level, double later_decay, float peak) {
    return std::exp(static_cast<A>((later_decay - decay) + (level - peak)));
  }

  /// The peak after a key, given that of the state before its chunk.
  ATTN_HD static float peak_at(const Trace& key, float before) {
    return key.opened >= 0 ? key.peak : larger(before, key.peak);
  }

  /// What is left of that state's `sum` by then. A select, since another document's NaN must not linger.
  ATTN_HD static A left_of(A sum, float before, const Trace& key) {
    return key.opened >= 0 ? 0 : sum * weight(0, before, key.decay, peak_at(key, before));
  }

  ATTN_HD A first_sum(std::int64_t head, std::int64_t element) const {
    if (this->sums_before == nullptr) return 0;
    return static_cast<A>(this->sums_before[head * this->state_size() + element]);
  }

  ATTN_HD float first_peak(std::int64_t head) const {
    return this->peaks_before == nullptr ? this->no_peak() : this->peaks_before[head];
  }

  ATTN_HD void hand_on(std::int64_t head, std::int64_t element, A sum, float peak) const {
    if (this->sums_after == nullptr) return;
    this->sums_after[head * this->state_size() + element] = static_cast<R>(sum);
    if (element == 0) this->peaks_after[head] = peak;
  }

  /// Without a causal mask or documents, every query reads the last state and nothing else.
  ATTN_HD bool reads_last() const { return !this->is_causal && !this->has_documents; }
};

/// For each head and chunk.
template <class T>
struct TraceChunk {
  T t;

  ATTN_HD void operator()(std::int64_t i) const {
    const std::int64_t head = i / t.chunks;
    Trace trace{0, 0, t.no_peak(), -1};
    for (std::int64_t key = i % t.chunks * t.chunk; key < t.end_of(i % t.chunks); ++key) {
      const std::int64_t at = head * t.problem.keys + key;
      if (t.marks[at].opens_document) trace = {0, 0, t.no_peak(), static_cast<std::int32_t>(key)};
      trace.decay += t.log_gate(head, key);
      trace.level = t.levels == nullptr || t.marks[at].is_hidden ? t.no_peak() : t.levels[at];
      trace.peak = larger(trace.peak, static_cast<float>(trace.level));
      t.traces[at] = trace;
    }
  }
};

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
    const Trace last = t.trace(head, t.end_of(chunk) - 1);
    A sum = 0;
    for (std::int64_t key = larger<std::int64_t>(chunk * t.chunk, last.opened); key < t.end_of(chunk);
         ++key) {
      const Trace& own = t.trace(head, key);
      sum += T::weight(own.decay, own.level, last.decay, last.peak) * feature[key * t.features] *
             value[key * t.columns()];
    }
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

/// The recurrent form, for each query head and column. Chunks are single keys, and `states` holds one state
/// for each query head.
template <class A, class T>
struct Recur {
  T t;

  ATTN_HD void operator()(std::int64_t i) const {
    const std::int64_t query_head = i / t.columns();
    const std::int64_t column = i % t.columns();
    const std::int64_t group = t.problem.heads / t.problem.kv_heads;
    const std::int64_t head = query_head / group;
    A* const sums = t.states + query_head * t.state_size() + column;
    std::int64_t taken = -1;
    float peak = 0;
    for (std::int64_t row = query_head * t.problem.queries; row < (query_head + 1) * t.problem.queries;
         ++row) {
      if (t.reach[row] <= 0) continue;
      advance(head, column, sums, t.reach[row], taken, peak);
      A sum = 0;
      for (std::int64_t f = 0; f < t.features; ++f)
        sum += t.queries[row * t.features + f] * sums[f * t.columns()];
      t.totals[row * t.columns() + column] = sum;
    }
    if (query_head % group != 0 || t.sums_after == nullptr) return;
    advance(head, column, sums, t.problem.keys, taken, peak);
    for (std::int64_t f = 0; f < t.features; ++f)
      t.hand_on(head, f * t.columns() + column, sums[f * t.columns()], peak);
  }

  /// Takes keys until there are `wanted`. A query that comes out of order makes it start again.
  ATTN_HD void advance(std::int64_t head, std::int64_t column, A* sums, std::int64_t wanted,
                       std::int64_t& taken, float& peak) const {
    if (taken < 0 || taken > wanted) {
      for (std::int64_t f = 0; f < t.features; ++f)
        sums[f * t.columns()] = t.first_sum(head, f * t.columns() + column);
      peak = t.first_peak(head);
      taken = 0;
    }
    for (; taken < wanted; ++taken) {
      const std::int64_t at = head * t.problem.keys + taken;
      const Trace key = t.traces[at];
      const A kept = T::left_of(1, peak, key);
      peak = T::peak_at(key, peak);
      const A value = T::weight(0, key.level, 0, peak) * t.values[at * t.columns() + column];
      for (std::int64_t f = 0; f < t.features; ++f) {
        A& sum = sums[f * t.columns()];
        sum = (key.opened >= 0 ? 0 : kept * sum) + t.keys[at * t.features + f] * value;
      }
    }
  }
};

}  // namespace attn::detail::recurrence
