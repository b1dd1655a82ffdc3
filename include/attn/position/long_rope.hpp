#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/position/rope_pair.hpp"

namespace attn::position {

/// LongRoPE, a scaling for `Rope`: each pair has its own divisor, from one list up to the trained length and
/// from another beyond it.
///
/// Formula: f'_i = f_i / factors[i], with the attention factor sqrt(1 + ln factor / ln trained_length).
///
/// Paper: Ding et al., "LongRoPE", 2024, arXiv:2402.13753.
///
/// Pitfall: the sequence's length chooses the list for all of its tokens, not each token's position.
struct LongRope {
  std::vector<double> short_factors;
  std::vector<double> long_factors;
  double factor = 1.0;  ///< sets the attention factor alone
  std::int64_t trained_length = 0;

  auto at_length(std::int64_t length) const {
    return [this, length](const RopePair& pair) {
      const double within = divisor("short_factors", short_factors, pair);
      const double beyond = divisor("long_factors", long_factors, pair);
      return pair.frequency / (length > trained_length ? beyond : within);
    };
  }

  double attention_factor() const {
    detail::check_factor("LongRope", factor);
    if (trained_length < 2) {
      detail::fail<ArgumentError>("position::LongRope: trained_length is ", trained_length,
                                  "; expected 2 or more");
    }
    return std::sqrt(1 + std::log(factor) / std::log(static_cast<double>(trained_length)));
  }

 private:
  static double divisor(const char* name, const std::vector<double>& list, const RopePair& pair) {
    if (list.size() != static_cast<std::size_t>(pair.dim / 2)) {
      detail::fail<ArgumentError>("position::LongRope: ", name, " has ", list.size(),
                                  " entries; expected one for each of the ", pair.dim / 2, " pairs");
    }
    const double entry = list[static_cast<std::size_t>(pair.index)];
    if (!std::isfinite(entry) || entry <= 0) {
      detail::fail<ArgumentError>("position::LongRope: ", name, " holds ", entry,
                                  "; expected finite numbers above 0");
    }
    return entry;
  }
};

}  // namespace attn::position
