#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/position/rope_pair.hpp"

namespace attn {

namespace detail {

struct DividedPairs {
  const char* name;
  std::vector<double> divisors;
  double magnitude;

  double attention_factor() const { return magnitude; }

  double operator()(const position::RopePair& pair) const {
    if (divisors.size() != static_cast<std::size_t>(pair.dim / 2)) {
      fail<ArgumentError>("position::LongRope: ", name, " has ", divisors.size(),
                          " entries; expected one for each of the ", pair.dim / 2, " pairs");
    }
    return pair.frequency / divisors[static_cast<std::size_t>(pair.index)];
  }
};

}  // namespace detail

namespace position {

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

  /// The scaling for one length of the sequence.
  auto at_length(std::int64_t length) const {
    check("short_factors", short_factors);
    check("long_factors", long_factors);
    const bool is_long = length > trained_length;
    return detail::DividedPairs{is_long ? "long_factors" : "short_factors",
                                is_long ? long_factors : short_factors, attention_factor()};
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
  void check(const char* name, const std::vector<double>& list) const {
    if (list.size() != short_factors.size()) {
      detail::fail<ArgumentError>("position::LongRope: ", name, " has ", list.size(), " entries; expected ",
                                  short_factors.size(), ", as short_factors has");
    }
    for (const double entry : list) {
      if (std::isfinite(entry) && entry > 0) continue;
      detail::fail<ArgumentError>("position::LongRope: ", name, " holds ", entry,
                                  "; expected finite numbers above 0");
    }
  }
};

}  // namespace position
}  // namespace attn
