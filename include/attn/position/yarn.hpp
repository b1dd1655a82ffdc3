#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>

#include "attn/core/error.hpp"
#include "attn/position/rope_pair.hpp"

namespace attn::position {

/// YaRN, a scaling for `Rope`: fast pairs stay, slow pairs are divided by `factor`, and logits are sharpened.
///
/// Formula: f' = f * (1 - t + t / factor), where t rises from 0 at the pair that goes round `beta_fast` times
/// in `trained_length` positions to 1 at the pair that does so `beta_slow` times.
///
/// Paper: Peng et al., "YaRN", 2023, arXiv:2309.00071.
///
/// Pitfall: the attention factor multiplies both Q and K, so logits grow by its square.
struct Yarn {
  double factor = 1.0;
  std::int64_t trained_length = 0;
  double beta_fast = 32.0;
  double beta_slow = 1.0;
  bool truncate = true;  ///< rounds the ramp's ends outwards to whole pairs; false in gpt-oss
  double mscale = 0.0;   ///< DeepSeek's; it counts only together with `mscale_all_dim`
  double mscale_all_dim = 0.0;

  double operator()(const RopePair& pair) const {
    check(pair.base);
    const auto pair_that_turns = [&](double turns) {
      const double per_radian = static_cast<double>(trained_length) / (2 * std::numbers::pi * turns);
      return pair.dim * std::log(per_radian) / (2 * std::log(pair.base));
    };
    const double fast = pair_that_turns(beta_fast);
    const double slow = pair_that_turns(beta_slow);
    const double low = std::max(truncate ? std::floor(fast) : fast, 0.0);
    const double high = std::min(truncate ? std::ceil(slow) : slow, pair.dim - 1.0);
    const double scaled = std::clamp((pair.index - low) / (high == low ? 0.001 : high - low), 0.0, 1.0);
    return pair.frequency * (1 - scaled + scaled / factor);
  }

  double attention_factor() const {
    return mscale != 0 && mscale_all_dim != 0 ? magnitude(mscale) / magnitude(mscale_all_dim) : magnitude(1);
  }

  /// What DeepSeek's latent attention multiplies its whole softmax scale by.
  double mla_scale_factor() const { return magnitude(mscale_all_dim) * magnitude(mscale_all_dim); }

 private:
  double magnitude(double weight) const { return 1 + 0.1 * weight * std::log(factor); }

  void check(double base) const {
    detail::check_factor("Yarn", factor);
    detail::check_trained_length("Yarn", trained_length);
    const bool ramps = beta_slow > 0 && beta_slow <= beta_fast && std::isfinite(beta_fast) && base > 1;
    if (!ramps) {
      detail::fail<ArgumentError>("position::Yarn: beta_fast is ", beta_fast, ", beta_slow ", beta_slow,
                                  " and base ", base, "; expected 0 < beta_slow <= beta_fast and base > 1");
    }
    if (mscale < 0 || mscale_all_dim < 0 || !std::isfinite(mscale + mscale_all_dim)) {
      detail::fail<ArgumentError>("position::Yarn: mscale is ", mscale, " and mscale_all_dim ",
                                  mscale_all_dim, "; expected finite numbers, 0 or more");
    }
  }
};

}  // namespace attn::position
