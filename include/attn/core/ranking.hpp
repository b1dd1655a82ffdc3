#pragma once

#include <cstdint>

#include "attn/core/bit_cast.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/view.hpp"

namespace attn::detail {

/// An integer that sorts as the float does; both zeros give the same.
ATTN_HD inline std::uint32_t sort_key(float score) {
  const auto bits = detail::bit_cast<std::uint32_t>(score == 0 ? 0.0F : score);
  return (bits >> 31U) != 0 ? ~bits : bits | 0x80000000U;
}

/// The least sort key that is kept, and how many of the oldest scores equal to it are not.
struct Cut {
  std::uint32_t key = 0;
  std::int32_t dropped_ties = 0;

  /// Settles the key's byte at `shift`. `count(digit)` is how many scores go on from its higher bytes with
  /// that one.
  template <class Count>
  ATTN_HD void refine(int shift, const Count& count) {
    std::uint32_t digit = 0;
    for (; digit < 255 && count(digit) <= dropped_ties; ++digit) dropped_ties -= count(digit);
    key |= digit << shift;
  }
};

/// What one head keeps of its `held` tokens. Those outside [begin, end) are protected.
struct Quota {
  /// In place of a count: every token whose score is above 0.
  static constexpr std::int32_t kPositive = -1;

  std::int32_t held = 0;
  std::int32_t kept = 0;
  std::int32_t begin = 0;
  std::int32_t end = 0;

  bool operator==(const Quota&) const = default;

  ATTN_HD bool protects(std::int64_t token) const { return token < begin || token >= end; }
  ATTN_HD bool is_counted() const { return kept != kPositive; }

  /// The cut before any byte is settled. Without a count, it is final.
  ATTN_HD Cut first_cut() const { return is_counted() ? Cut{0, held - kept} : Cut{sort_key(0), held}; }
};

/// A checked top-k of each head. Each of the results may be null.
template <class Space>
struct Ranking {
  View<const float, Space> scores;  ///< [batch, kv_heads, tokens]
  Quota each = {};
  const Quota* quotas = nullptr;    ///< if given, one for each head, in place of `each`
  std::int32_t* indices = nullptr;  ///< [heads, room]: the survivors, rising
  std::int64_t room = 0;
  float* marks = nullptr;  ///< [heads, tokens]: survivors get 1

  /// For each head, how many it keeps, or -1 - the index of its first NaN, which no later ranking overwrites.
  /// They start at 0. Without them NaN is no error, and a positive one outranks every number.
  std::int32_t* verdicts = nullptr;

  ATTN_HD std::int64_t heads() const { return scores.extent(0) * scores.extent(1); }
  ATTN_HD Quota quota(std::int64_t head) const { return quotas != nullptr ? quotas[head] : each; }
  ATTN_HD const float* row(std::int64_t head) const {
    return scores.at(head / scores.extent(1), head % scores.extent(1));
  }

  ATTN_HD void report(std::int64_t head, std::int32_t verdict) const {
    if (verdicts != nullptr && verdicts[head] >= 0) verdicts[head] = verdict;
  }

  ATTN_HD void keep(std::int64_t head, std::int32_t place, std::int32_t token) const {
    if (indices != nullptr) indices[head * room + place] = token;
    if (marks != nullptr) marks[head * scores.extent(2) + token] = 1;
  }
};

/// Says that indices come from the library's own `top_k`, so that a device need not be waited for again.
struct Trusted {};

}  // namespace attn::detail
