#pragma once

#include <cstdint>
#include <type_traits>

#include "attn/core/bit_cast.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/shape.hpp"

namespace attn::detail {

/// Lists of scores are padded with minus infinity to a multiple of this, so that counting them vectorises.
inline constexpr std::int32_t kScoreRun = 32;

template <class R>
ATTN_HD ATTN_DETAIL_INLINE std::int32_t count_from(const R* scores, std::int64_t padded, R least) {
  std::int32_t count = 0;
  for (std::int64_t i = 0; i < padded / kScoreRun * kScoreRun; ++i) count += scores[i] >= least ? 1 : 0;
  return count;
}

/// Says which scores are the `keep` best, when asked about each in order. Ties go to the earlier one, and
/// minus infinity is never kept.
template <class R>
class BestScores {
  using Bits = std::conditional_t<sizeof(R) == 4, std::uint32_t, std::uint64_t>;
  static constexpr Bits kSign = Bits{1} << (8 * sizeof(R) - 1);

 public:
  /// `scores` holds no NaN, and has room for its padding.
  ATTN_HD BestScores(R* scores, std::int32_t count, std::int32_t keep) {
    const std::int64_t padded = round_up(count, kScoreRun);
    for (std::int64_t i = count; i < padded; ++i) scores[i] = -kInfinity<R>;
    std::int32_t reached = count_from(scores, padded, floor_);
    // Bisects on the bits of the least score kept. Unlike a partition, a count has no branch to mispredict.
    Bits key = 0;
    for (Bits bit = kSign; reached > keep && bit != 0; bit >>= 1U) {
      const R trial = score_of(key | bit);
      const std::int32_t above = count_from(scores, padded, trial);
      if (above < keep) continue;
      key |= bit;
      floor_ = trial;
      reached = above;
    }
    ties_ = keep;
    for (std::int32_t i = 0; reached > keep && i < count; ++i) ties_ -= scores[i] > floor_ ? 1 : 0;
  }

  ATTN_HD ATTN_DETAIL_INLINE bool keeps(R score) {
    const bool is_tie = score == floor_;
    ties_ -= is_tie ? 1 : 0;
    return is_tie ? ties_ >= 0 : score > floor_;
  }

  /// No score that is kept lies below this.
  ATTN_HD R floor() const { return floor_; }

 private:
  /// The keys sort as the scores do.
  ATTN_HD static R score_of(Bits key) { return detail::bit_cast<R>((key & kSign) != 0 ? key ^ kSign : ~key); }

  R floor_ = kLowest<R>;
  std::int32_t ties_ = 0;
};

}  // namespace attn::detail
