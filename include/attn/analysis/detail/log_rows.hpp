#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "attn/analysis/detail/run.hpp"
#include "attn/core/loop.hpp"
#include "attn/core/sink.hpp"
#include "attn/core/source.hpp"
#include "attn/core/tensor.hpp"

// Two patterns' logits cannot stream side by side, so each in turn writes those of a few queries.

namespace attn::detail::analysis {

/// What turns a row's entries into the logarithms of its weights: (entry - peak) - log_total.
template <class R>
struct RowFacts {
  std::int32_t first = 0;  ///< only the entries from here to `end` were written; the other keys are hidden
  std::int32_t end = 0;
  SplitLse<R> lse = {};
  R log_sink = -kInfinity<R>;
};

/// The rows of one pattern for a block of queries.
template <class R, class Space>
struct LogRows {
  View<R, Space> entries;          ///< [batch, heads, the block's queries, keys]
  View<RowFacts<R>, Space> facts;  ///< [batch, heads, the block's queries]
};

/// The fold that writes them.
template <class R, class Space>
struct WriteLogits {
  struct State {
    RowFacts<R> facts = {};
    Denominator<R> denominator = {};
  };

  LogRows<R, Space> rows;
  SinkLogits sinks;

  static std::int64_t state_bytes() { return sizeof(State); }
  ATTN_HD static void start(std::byte* memory, Site /*query*/) { *reinterpret_cast<State*>(memory) = {}; }

  [[gnu::noinline]] ATTN_HD void take(std::byte* memory, Site query, std::int32_t first_key, const R* logits,
                                      std::int32_t count) const {
    State& state = *reinterpret_cast<State*>(memory);
    R* const row = rows.entries.at(query.batch, query.head, query.q_index);
    if (state.facts.end == 0) state.facts.first = state.facts.end = first_key;
    for (std::int32_t key = state.facts.end; key < first_key; ++key) row[key] = -kInfinity<R>;
    Run<R, Space> run;
    for (std::int32_t done = 0; done < count; done += run.keys) {
      run.load(first_key + done, logits + done, count - done);
      Run<R, Space>::copy(run.logits, run.keys, row + run.first);
      state.denominator.add(run);
    }
    state.facts.end = first_key + count;
  }

  ATTN_HD void finish(std::byte* memory, Site query) const {
    State state = *reinterpret_cast<State*>(memory);
    const SplitLse<R> lse = state.denominator.lse(sinks, query.head);
    state.facts.lse = lse;
    if (sinks.logits != nullptr && state.denominator.total != 0)
      state.facts.log_sink = static_cast<R>(sinks.logits[query.head] - lse.peak - lse.log_total);
    *rows.facts.at(query.batch, query.head, query.q_index) = state.facts;
  }
};

/// Writes a target's row, for the sites of a call's queries from `first_query` on.
template <class C, class Weights, class R>
struct WriteTarget {
  C call;
  Weights weights;
  LogRows<R, typename C::Space> rows;
  std::int32_t first_query;

  ATTN_HD void operator()(std::int64_t index) const {
    const Place at = place_of(index, rows.facts.extent(1), rows.facts.extent(2));
    Site site = call.query_site(at.batch, at.head, first_query + at.token);
    const Head head{site.batch, site.kv_head};
    R* const row = rows.entries.at(at.batch, at.head, at.token);
    RowFacts<R> facts;
    for (const std::int32_t held = call.source.count(head); held > site.k_index; ++site.k_index) {
      site.k_pos = call.source.position(head, site.k_index);
      const auto weight = static_cast<R>(weights(site));
      row[site.k_index] = weight == 0 ? -kInfinity<R> : std::log(weight);
      if (weight == 0) continue;
      if (facts.end == 0) facts.first = site.k_index;
      facts.end = site.k_index + 1;
    }
    *rows.facts.at(at.batch, at.head, at.token) = facts;
  }
};

/// Compares one query's two rows.
template <class R, class Space>
struct CompareRow {
  LogRows<R, Space> own;
  LogRows<R, Space> other;
  const std::int32_t* other_heads;
  View<R, Space> pattern_distance;  ///< each [batch, heads, the block's queries]
  View<R, Space> kl_divergence;
  View<R, Space> retained_mass;

  ATTN_HD void operator()(std::int64_t index) const {
    const Place at = place_of(index, own.facts.extent(1), own.facts.extent(2));
    const RowFacts<R> a = *own.facts.at(at.batch, at.head, at.token);
    const RowFacts<R> b = *other.facts.at(at.batch, other_heads[at.head], at.token);
    double distance = 0;
    double divergence = b.log_sink == -kInfinity<R> ? 0 : term(std::exp(b.log_sink), b.log_sink, a.log_sink);
    double retained = 0;
    Run<R, Space> p;
    Run<R, Space> q;
    // Whole runs from key 0, so that the bits do not depend on which hidden keys a backend wrote.
    const std::int32_t first = a.end == 0 ? b.first : (b.end == 0 ? a.first : smaller(a.first, b.first));
    const std::int32_t end = larger(a.end, b.end);
    for (std::int32_t key = first - first % Run<R, Space>::kMostKeys; key < end; key += p.keys) {
      read(own.entries.at(at.batch, at.head, at.token), a, key, end, p);
      read(other.entries.at(at.batch, other_heads[at.head], at.token), b, key, end, q);
      distance += p.sum(
          [&](std::int32_t i) { return (p.weights[i] - q.weights[i]) * (p.weights[i] - q.weights[i]); });
      divergence += p.sum([&](std::int32_t i) {
        return math::select(q.allows(i), term(q.weights[i], q.logits[i], p.logits[i]), R{});
      });
      retained += p.sum([&](std::int32_t i) { return math::select(q.allows(i), p.weights[i], R{}); });
    }
    const double spoiled = distance >= 0 ? 0 : kNotANumber;
    *pattern_distance.at(at.batch, at.head, at.token) = static_cast<R>(distance);
    *kl_divergence.at(at.batch, at.head, at.token) = static_cast<R>(divergence + spoiled);
    *retained_mass.at(at.batch, at.head, at.token) = static_cast<R>(retained + spoiled);
  }

  /// P' ln(P' / P), where P' is above 0 even if it has underflowed.
  ATTN_HD ATTN_DETAIL_INLINE static R term(R weight, R log_weight, R log_own) {
    return math::select(log_own == -kInfinity<R>, kInfinity<R>, weight * (log_weight - log_own));
  }

  /// The run's logits become the logarithms of its weights.
  ATTN_HD ATTN_DETAIL_INLINE static void read(const R* row, const RowFacts<R>& facts, std::int32_t key,
                                              std::int32_t end, Run<R, Space>& run) {
    run.load(key, row + key, end - key);
    for (std::int32_t i = smaller(facts.first - key, run.keys); i > 0; --i) run.logits[i - 1] = -kInfinity<R>;
    for (std::int32_t i = larger(facts.end - key, 0); i < run.keys; ++i) run.logits[i] = -kInfinity<R>;
    run.lower(facts.lse.peak);
    run.lower(facts.lse.log_total);
    run.weigh(0);
  }
};

}  // namespace attn::detail::analysis
