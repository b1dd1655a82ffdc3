#pragma once

#include <cmath>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/site.hpp"

namespace attn::score {

/// Flattens the softmax above 1, and sharpens it below.
///
/// Formula: score / temperature.
///
/// Pitfall: position biases and sinks come after it, and so are not divided.
struct Temperature {
  float temperature;

  template <class Score>
  ATTN_HD ATTN_DETAIL_INLINE Score operator()(Score score, Site /*site*/) const {
    return score * (1 / static_cast<Score>(temperature));
  }

  template <class Backend>
  Temperature bind(const Backend& /*backend*/, const Problem& /*problem*/) const {
    if (!std::isnormal(temperature) || temperature < 0) {
      detail::fail<ArgumentError>("score::Temperature: temperature is ", temperature,
                                  "; expected a finite number above 0");
    }
    return *this;
  }
};

}  // namespace attn::score
