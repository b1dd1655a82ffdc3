#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/policy.hpp"

namespace attn {

namespace detail {

struct RopeView {
  Pairing pairs;
  const double* frequencies;

  ATTN_HD Pairing pairing() const { return pairs; }
  ATTN_HD double angle(std::int32_t pair, std::int32_t position) const {
    return position * frequencies[pair];
  }
};

}  // namespace detail

namespace position {

struct RopeOptions {
  std::int64_t dim = 0;  ///< how many of a head's dimensions turn; fewer than all is partial rotary
  double base = 10000.0;
  bool interleaved = false;  ///< pairs (2i, 2i + 1), as in GPT-J, in place of Llama's (i, i + dim / 2)
};

/// Rotary position embedding: turns pairs of dimensions of Q and K, so that logits depend on distance alone.
///
/// Formula: pair i turns by position * base^(-2i / dim).
///
/// Paper: Su et al., "RoFormer", 2021, arXiv:2104.09864.
///
/// Pitfall: the wrong pairing for a model's weights runs without error. Angles here are doubles;
/// transformers' are floats, so the two drift apart at long positions.
class Rope {
 public:
  explicit Rope(const RopeOptions& options) : Rope(options, [](double frequency) { return frequency; }) {}

  /// `scaling` maps each frequency to a new one, as `Llama3` does.
  template <std::invocable<double> Scaling>
  Rope(const RopeOptions& options, const Scaling& scaling) : pairing_(checked_pairing(options)) {
    for (std::int32_t pair = 0; pair < pairing_.dim / 2; ++pair) {
      const double frequency = scaling(std::pow(options.base, -2.0 * pair / pairing_.dim));
      if (!std::isfinite(frequency)) {
        detail::fail<ArgumentError>("position::Rope: pair ", pair, " has frequency ", frequency,
                                    "; expected a finite number");
      }
      frequencies_.push_back(frequency);
    }
  }

  Pairing pairing() const { return pairing_; }

  double angle(std::int32_t pair, std::int32_t position) const {
    return detail::RopeView{pairing_, frequencies_.data()}.angle(pair, position);
  }

  template <class Backend>
  detail::RopeView bind(const Backend& backend, const Problem& /*problem*/) const {
    return {pairing_, lend(backend, frequencies_)};
  }

 private:
  static Pairing checked_pairing(const RopeOptions& options) {
    constexpr std::int64_t kMaxDim = 1 << 16;
    if (options.dim < 2 || options.dim % 2 != 0 || options.dim > kMaxDim) {
      detail::fail<ArgumentError>("position::Rope: dim is ", options.dim,
                                  "; expected an even number from 2 to ", kMaxDim);
    }
    if (!std::isfinite(options.base) || options.base <= 0) {
      detail::fail<ArgumentError>("position::Rope: base is ", options.base,
                                  "; expected a finite number above 0");
    }
    return {static_cast<std::int32_t>(options.dim), options.interleaved};
  }

  Pairing pairing_;
  std::vector<double> frequencies_;
};

}  // namespace position
}  // namespace attn
