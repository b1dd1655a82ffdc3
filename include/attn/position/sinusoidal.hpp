#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"

namespace attn {

namespace detail {

struct SinusoidalView {
  double log_step;  ///< of the frequency, from one pair to the next
  std::int64_t pairs;
  bool split;

  ATTN_HD double operator()(std::int64_t position, std::int64_t channel) const {
    const auto pair = static_cast<double>(split ? channel % pairs : channel / 2);
    const CosSin wave = cos_sin(static_cast<double>(position) * std::exp(pair * log_step));
    return (split ? channel < pairs : channel % 2 == 0) ? wave.sin : wave.cos;
  }
};

}  // namespace detail

namespace position {

/// The Transformer's fixed waves. Use it with `attn::add_positions`.
///
/// Formula: channels 2i and 2i + 1 get the sine and cosine of position * base^(-2i / width).
///
/// Paper: Vaswani et al., "Attention Is All You Need", 2017, arXiv:1706.03762.
///
/// Pitfall: Marian and its kin store all sines and then all cosines, which is `split`.
struct Sinusoidal {
  double base = 10000.0;
  bool split = false;

  detail::SinusoidalView embedding(std::int64_t /*end*/, std::int64_t width) const {
    if (width < 2 || width % 2 != 0) {
      detail::fail<ShapeError>("position::Sinusoidal: the embeddings are ", width,
                               " wide; expected an even width");
    }
    if (!std::isfinite(base) || base <= 0) {
      detail::fail<ArgumentError>("position::Sinusoidal: base is ", base,
                                  "; expected a finite number above 0");
    }
    return {-2 * std::log(base) / static_cast<double>(width), width / 2, split};
  }
};

}  // namespace position
}  // namespace attn
