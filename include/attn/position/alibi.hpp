#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"

namespace attn {

namespace detail {

struct AlibiView {
  const double* slopes;

  template <class Score>
  ATTN_HD ATTN_DETAIL_INLINE Score operator()(Score score, Site s) const {
    const std::int32_t distance = s.q_pos - s.k_pos;
    return score -
           static_cast<Score>(slopes[s.head]) * static_cast<Score>(distance < 0 ? -distance : distance);
  }
};

}  // namespace detail

namespace position {

/// Attention with linear biases: each query head penalises distance at its own rate.
///
/// Formula: score - slope[head] * |q_pos - k_pos|, with slopes 2^(-8 (head + 1) / heads).
///
/// Paper: Press et al., "Train Short, Test Long", 2022, arXiv:2108.12409.
///
/// Pitfall: that series holds for a power of two. Heads beyond the largest one take every other slope of the
/// series twice as long, so 6 heads get 1/4, 1/16, 1/64, 1/256, 1/2, 1/8.
class Alibi {
 public:
  ATTN_DETAIL_ON_USE
  explicit Alibi(std::int64_t heads) {
    constexpr std::int64_t kMaxHeads = 1 << 16;
    if (heads < 1 || heads > kMaxHeads) {
      detail::fail<ArgumentError>("position::Alibi: heads is ", heads, "; expected 1 to ", kMaxHeads);
    }
    const auto power = static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(heads)));
    for (std::int64_t head = 0; head < heads; ++head) {
      const std::int64_t half_steps = head < power ? 2 * (head + 1) : 2 * (head - power) + 1;
      slopes_.push_back(std::exp2(-4.0 * static_cast<double>(half_steps) / static_cast<double>(power)));
    }
  }

  /// With a model's own or learned slopes, one per query head.
  ATTN_DETAIL_ON_USE
  static Alibi from_slopes(std::vector<double> slopes) {
    Alibi alibi(static_cast<std::int64_t>(slopes.size()));
    for (const double slope : slopes) {
      if (!std::isfinite(slope)) {
        detail::fail<ArgumentError>("position::Alibi: slopes holds ", slope, "; expected finite numbers");
      }
    }
    alibi.slopes_ = std::move(slopes);
    return alibi;
  }

  const std::vector<double>& slopes() const { return slopes_; }

  template <class Score>
  Score operator()(Score score, Site site) const {
    return detail::AlibiView{slopes_.data()}(score, site);
  }

  template <class Backend>
  detail::AlibiView bind(const Backend& backend, const Problem& problem) const {
    if (problem.heads != static_cast<std::int64_t>(slopes_.size())) {
      detail::fail<ShapeError>("position::Alibi: it was made for ", slopes_.size(), " heads and q has ",
                               problem.heads, "; expected one slope per query head");
    }
    return detail::AlibiView{lend(backend, slopes_)};  // nvcc drops bare braces around one member
  }

 private:
  std::vector<double> slopes_;
};

}  // namespace position
}  // namespace attn
