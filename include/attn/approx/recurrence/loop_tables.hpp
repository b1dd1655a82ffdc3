#pragma once

#include <cmath>
#include <cstdint>

#include "attn/approx/recurrence/job.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"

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
  A* shares;     ///< what each key weighs at the end of its chunk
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
    for (std::int64_t key = i % t.chunks * t.chunk; key < t.end_of(i % t.chunks); ++key) {
      const Trace& own = t.trace(head, key);
      t.shares[head * t.problem.keys + key] = T::weight(own.decay, own.level, trace.decay, trace.peak);
    }
  }
};

}  // namespace attn::detail::recurrence
