#pragma once

#include <cmath>
#include <concepts>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/sink.hpp"
#include "attn/core/space.hpp"

namespace attn::detail::analysis {

/// Some consecutive keys of one query. On the host they are padded with hidden keys to whole groups, whose
/// loops have a fixed length, and so vectorise at -O2.
template <class R, class Space>
struct Run {
  static constexpr std::int32_t kGroup = std::same_as<Space, Host> ? 16 : 1;
  static constexpr std::int32_t kMostKeys = std::same_as<Space, Host> ? 128 : 8;

  std::int32_t first;
  std::int32_t keys;
  alignas(kGroup * sizeof(float)) R logits[kMostKeys];
  alignas(kGroup * sizeof(float)) R weights[kMostKeys];

  /// Takes the first `kMostKeys` of `count` logits.
  ATTN_HD ATTN_DETAIL_INLINE void load(std::int32_t first_key, const R* from, std::int32_t count) {
    first = first_key;
    keys = count < kMostKeys ? count : kMostKeys;
    if (keys % kGroup != 0) {
      for (int i = 0; i < kGroup; ++i) logits[keys - keys % kGroup + i] = -kInfinity<R>;
    }
    copy(from, keys, logits);
  }

  ATTN_HD ATTN_DETAIL_INLINE static void copy(const R* from, std::int32_t count, R* to) {
    std::int32_t at = 0;
    for (; at + kGroup <= count; at += kGroup) {
      ATTN_DETAIL_INDEPENDENT
      for (int i = 0; i < kGroup; ++i) to[at + i] = from[at + i];
    }
    for (; at < count; ++at) to[at] = from[at];
  }

  ATTN_HD ATTN_DETAIL_INLINE void lower(R by) {
    for (std::int32_t at = 0; at < keys; at += kGroup) {
      for (int i = 0; i < kGroup; ++i) logits[at + i] -= by;
    }
  }

  ATTN_HD ATTN_DETAIL_INLINE void weigh(R peak, R log_total = 0) {
    const std::int32_t end = keys;
    for (std::int32_t at = 0; at < end; at += kGroup) {
      for (int i = 0; i < kGroup; ++i) weights[at + i] = math::exp(logits[at + i] - peak - log_total);
    }
  }

  ATTN_HD ATTN_DETAIL_INLINE bool allows(std::int32_t i) const { return logits[i] != -kInfinity<R>; }

  /// Of `term(i)` over the keys and the padding, to which it must give 0.
  template <class Term>
  ATTN_HD ATTN_DETAIL_INLINE auto sum(const Term& term) const {
    return reduce(decltype(term(0)){}, term, [](auto a, auto b) { return a + b; });
  }

  template <class V, class Term>
  ATTN_HD ATTN_DETAIL_INLINE V largest(V floor, const Term& term) const {
    return reduce(floor, term, [](V a, V b) { return a < b ? b : a; });
  }

 private:
  template <class V, class Term, class Join>
  ATTN_HD ATTN_DETAIL_INLINE V reduce(V start, const Term& term, const Join& join) const {
    V lanes[kGroup];
    for (int i = 0; i < kGroup; ++i) lanes[i] = start;
    for (std::int32_t at = 0; at < keys; at += kGroup) {
      for (int i = 0; i < kGroup; ++i) lanes[i] = join(lanes[i], term(at + i));
    }
    return halve<kGroup / 2>(lanes, join);
  }

  template <int Half, class V, class Join>
  ATTN_HD ATTN_DETAIL_INLINE static V halve(V* lanes, [[maybe_unused]] const Join& join) {
    if constexpr (Half == 0) {
      return lanes[0];
    } else {
      for (int i = 0; i < Half; ++i) lanes[i] = join(lanes[i], lanes[i + Half]);
      return halve<Half / 2>(lanes, join);
    }
  }
};

/// An lse in two terms. Near a large peak, a float could not hold their sum well enough.
template <class R>
struct SplitLse {
  R peak = 0;
  R log_total = 0;
};

/// A softmax's denominator so far, in units of e^peak.
template <class R>
struct Denominator {
  R peak = kLowest<R>;
  double total = 0;

  template <class Space>
  ATTN_HD ATTN_DETAIL_INLINE void add(Run<R, Space>& run) {
    const R higher = run.largest(peak, [&](std::int32_t i) { return run.logits[i]; });
    if (higher > peak) total *= std::exp(double{peak} - higher);
    peak = higher;
    run.weigh(peak);
    total += run.sum([&](std::int32_t i) { return run.weights[i]; });
  }

  /// With the head's sink. A row that saw no key has zeros.
  ATTN_HD SplitLse<R> lse(SinkLogits sinks, std::int32_t head) const {
    if (total == 0) return {};
    const double sink = sinks.logits == nullptr ? -kInfinity<double> : sinks.logits[head];
    const auto top = static_cast<R>(larger<double>(peak, sink));
    return {top, static_cast<R>(std::log(total * std::exp(double{peak} - top) + std::exp(sink - top)))};
  }
};

/// The length of a table's row with an entry for each key, from which a run's padding may read too.
template <class Space>
std::int64_t padded_keys(std::int64_t keys) {
  return keys + Run<float, Space>::kGroup;
}

/// `part / whole`, or 0 if there is no whole.
template <class R, class Part>
ATTN_HD R share(Part part, std::int64_t whole) {
  return whole == 0 ? 0 : static_cast<R>(static_cast<double>(part) / static_cast<double>(whole));
}

/// Whether any of these queries has weights that are NaN, as its entropy then is.
template <class R>
ATTN_HD bool any_spoiled(const R* entropy, std::int64_t first, std::int64_t end) {
  bool is_spoiled = false;
  for (std::int64_t row = first; row < end; ++row) is_spoiled = is_spoiled || !(entropy[row] >= 0);
  return is_spoiled;
}

}  // namespace attn::detail::analysis
