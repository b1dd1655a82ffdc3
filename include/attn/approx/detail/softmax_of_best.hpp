#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "attn/approx/detail/best_scores.hpp"
#include "attn/approx/detail/sum_rows.hpp"
#include "attn/core/math.hpp"
#include "attn/core/sink.hpp"
#include "attn/core/view.hpp"

namespace attn::detail {

/// The fold of top-k attention. A query lists the logits that beat its worst one so far, and cuts the list
/// back to `keep` whenever it has doubled.
template <class Source>
struct SoftmaxOfBest {
  using T = typename Source::Value;
  using R = Real<T>;

  Source source;
  SinkLogits sinks;
  std::int32_t keep;  ///< at most the number of keys
  std::int64_t room;
  View<T, typename Source::Space> out;

  /// A query is shown at most `keys` logits.
  static SoftmaxOfBest of(const Source& source, SinkLogits sinks, std::int64_t keep, std::int64_t keys,
                          View<T, typename Source::Space> out) {
    keep = smaller(keep, keys);
    const std::int64_t room = round_up(smaller(2 * keep, keys), kScoreRun) + kScoreRun;
    return {source, sinks, static_cast<std::int32_t>(keep), room, out};
  }

  /// Its scores and then their keys' indices follow it in memory.
  struct List {
    R floor;
    std::int32_t size;
    bool has_nan;
  };

  std::int64_t state_bytes() const {
    return round_up(std::int64_t{sizeof(List)} + room * std::int64_t{sizeof(R) + sizeof(std::int32_t)}, 64);
  }

  ATTN_HD void start(std::byte* state, Site /*query*/) const { list_in(state) = {-kInfinity<R>, 0, false}; }

  ATTN_HD void take(std::byte* state, Site /*query*/, std::int32_t first_key, const R* logits,
                    std::int32_t count) const {
    for (std::int64_t first = 0; first < count; first += kScoreRun) {
      if (list_in(state).size + kScoreRun > room) cut_back(state);
      const auto run = static_cast<std::int32_t>(smaller(count - first, std::int64_t{kScoreRun}));
      append(state, static_cast<std::int32_t>(first_key + first), logits + first, run);
    }
  }

  ATTN_HD void finish(std::byte* state, Site query) const {
    cut_back(state);
    const List list = list_in(state);
    R* const weights = scores_in(state);
    R peak = kLowest<R>;
    for (std::int32_t i = 0; i < list.size; ++i) peak = larger(peak, weights[i]);
    for (std::int64_t i = 0; i < round_up(list.size, kScoreRun) / kScoreRun * kScoreRun; ++i)
      weights[i] = math::exp(weights[i] - peak);
    double total = 0;
    for (std::int32_t i = 0; i < list.size; ++i) total += weights[i];
    double factor = list.size == 0 ? 0 : sinks.join(query.head, peak + std::log(total)).kept / total;
    if (list.has_nan) factor = kNotANumber;

    const std::int32_t* const indices = indices_in(state);
    sum_rows(
        RowsOf<Source, false>{source, {query.batch, query.kv_head}}, out.extent(3), list.size,
        [=](std::int32_t i) {
          return Term<R>{indices[i], weights[i]};
        },
        [&](std::int32_t c, double sum) {
          *out.at(query.batch, query.head, query.q_index, c) = convert<T>(sum * factor);
        });
  }

 private:
  ATTN_HD static List& list_in(std::byte* state) { return *reinterpret_cast<List*>(state); }
  ATTN_HD static R* scores_in(std::byte* state) { return reinterpret_cast<R*>(state + sizeof(List)); }
  ATTN_HD std::int32_t* indices_in(std::byte* state) const {
    return reinterpret_cast<std::int32_t*>(scores_in(state) + room);
  }

  ATTN_HD ATTN_DETAIL_INLINE void append(std::byte* state, std::int32_t first_key, const R* logits,
                                         std::int32_t count) const {
    List& list = list_in(state);
    const R floor = list.floor;
    std::uint32_t misses = 0;
    if (count == kScoreRun) {
      for (std::uint32_t i = 0; i < kScoreRun; ++i) misses |= (logits[i] <= floor ? 1U : 0U) << i;
    } else {
      misses = ~0U << count;
      for (std::int32_t i = 0; i < count; ++i) misses |= (logits[i] <= floor ? 1U : 0U) << i;
    }
    R* const scores = scores_in(state);
    std::int32_t* const indices = indices_in(state);
    std::int32_t size = list.size;
    for (std::uint32_t hits = ~misses; hits != 0; hits &= hits - 1) {
      const std::int32_t i = lowest_bit(hits);
      if (std::isnan(logits[i])) {
        list.has_nan = true;
        continue;
      }
      scores[size] = logits[i];
      indices[size++] = first_key + i;
    }
    list.size = size;
  }

  /// By a float's exponent, which host and device both have.
  ATTN_HD static std::int32_t lowest_bit(std::uint32_t bits) {
    return (detail::bit_cast<std::int32_t>(static_cast<float>(bits & (0U - bits))) >> 23) - 127;
  }

  ATTN_HD void cut_back(std::byte* state) const {
    List& list = list_in(state);
    R* const scores = scores_in(state);
    std::int32_t* const indices = indices_in(state);
    BestScores<R> best(scores, list.size, keep);
    if (list.size <= keep) return;
    std::int32_t size = 0;
    for (std::int32_t i = 0, end = list.size; i < end; ++i) {
      const R score = scores[i];
      scores[size] = score;
      indices[size] = indices[i];
      size += best.keeps(score) ? 1 : 0;
    }
    list.size = size;
    list.floor = best.floor();
  }
};

}  // namespace attn::detail
