#pragma once

#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <type_traits>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/rotation.hpp"
#include "attn/position/rope_pair.hpp"

namespace attn {

namespace detail {

/// A function of an int or a float. Braces allow no narrowing, and match no template.
template <class F>
concept NarrowsDouble = requires(const F& function) {
  function({0});
}
&&!requires(const F& function, double x) { function({x}); };

struct RopeView {
  Pairing pairs;
  const double* frequencies;
  double factor = 1;

  ATTN_HD Pairing pairing() const { return pairs; }
  ATTN_HD double attention_factor() const { return factor; }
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

  /// Multiplies the turned pairs of Q and of K. By default it is the scaling's, or 1.
  std::optional<double> attention_factor = {};
};

/// Rotary position embedding: turns pairs of dimensions of Q and K, so that logits depend on distance alone.
///
/// Formula: pair i turns by position * base^(-2i / dim).
///
/// Paper: Su et al., "RoFormer", 2021, arXiv:2104.09864.
///
/// Pitfall: the wrong pairing for a model's weights runs without error. Angles here are doubles;
/// transformers' are floats, so the two drift apart at long positions.
class Rope final {
 public:
  explicit Rope(const RopeOptions& options) : Rope(options, [](double frequency) { return frequency; }) {}

  /// `scaling`, such as `Yarn`, gives each pair its frequency: from the plain one as a `double`, or from a
  /// `RopePair`; an `auto` parameter gets the `double`. One with `at_length(n)` gives such a function for
  /// each length of the sequence. It may also have an `attention_factor()`.
  template <class Scaling>
  Rope(const RopeOptions& options, const Scaling& scaling) : pairing_(checked_pairing(options)) {
    if constexpr (requires { scaling.at_length(std::int64_t{}); }) {
      for_length_ = [options, scaling](std::int64_t length) {
        return scaled(options, scaling.at_length(length));
      };
      frequencies_ = for_length_(1);
    } else {
      static_assert(
          !requires(Scaling & changeable) { changeable.at_length(1); },
          "attn: a scaling's at_length() must be const");
      frequencies_ = scaled(options, scaling);
    }
    attention_factor_ = options.attention_factor.value_or(detail::attention_factor_of(scaling));
    if (!std::isnormal(attention_factor_) || attention_factor_ < 0) {
      detail::fail<ArgumentError>("position::Rope: attention_factor is ", attention_factor_,
                                  "; expected a finite number above 0");
    }
    mla_scale_factor_ = detail::mla_scale_factor_of(scaling);
  }

  Pairing pairing() const { return pairing_; }
  double attention_factor() const { return attention_factor_; }

  /// YaRN's correction to the softmax scale of latent attention; otherwise 1.
  double mla_scale_factor() const { return mla_scale_factor_; }

  /// Each pair's radians per position. If it follows the length, these are for the shortest sequences.
  const std::vector<double>& frequencies() const { return frequencies_; }

  bool follows_length() const { return static_cast<bool>(for_length_); }

  /// The same rotation, fixed as it is for a sequence of `length` tokens.
  Rope at_length(std::int64_t length) const {
    if (length < 1) detail::fail<ArgumentError>("position::Rope: length is ", length, "; expected 1 or more");
    Rope fixed = *this;
    if (follows_length()) fixed.frequencies_ = for_length_(length);
    fixed.for_length_ = nullptr;
    return fixed;
  }

  double angle(std::int32_t pair, std::int32_t position) const {
    return detail::RopeView{pairing_, frequencies_.data()}.angle(pair, position);
  }

  template <class Backend>
  detail::RopeView bind(const Backend& backend, const Problem& problem) const {
    const bool is_fixed = !follows_length() || problem.length == 0;
    return {pairing_, is_fixed ? lend(backend, frequencies_) : lend(backend, for_length_(problem.length)),
            attention_factor_};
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

  template <class Scaling>
  static std::vector<double> scaled(const RopeOptions& options, const Scaling& scaling) {
    const auto dim = static_cast<std::int32_t>(options.dim);
    std::vector<double> frequencies(static_cast<std::size_t>(dim / 2));
    for (std::int32_t i = 0; i < dim / 2; ++i) {
      const RopePair pair{i, dim, options.base, std::pow(options.base, -2.0 * i / dim)};
      double& frequency = frequencies[static_cast<std::size_t>(i)];
      if constexpr (std::is_invocable_r_v<double, const Scaling&, double>) {
        static_assert(!detail::NarrowsDouble<Scaling>,
                      "attn: a scaling takes the frequency as a double; for the pair's index, take an "
                      "attn::position::RopePair");
        frequency = scaling(pair.frequency);
      } else {
        static_assert(std::is_invocable_r_v<double, const Scaling&, RopePair>,
                      "attn: a scaling needs `double operator()(double frequency) const`, or the same of an "
                      "attn::position::RopePair; mind the const");
        frequency = scaling(pair);
      }
      if (!std::isfinite(frequency)) {
        detail::fail<ArgumentError>("position::Rope: pair ", pair.index, " has frequency ", frequency,
                                    "; expected a finite number");
      }
    }
    return frequencies;
  }

  Pairing pairing_;
  std::vector<double> frequencies_;
  std::function<std::vector<double>(std::int64_t length)> for_length_;
  double attention_factor_ = 1;
  double mla_scale_factor_ = 1;
};

}  // namespace position
}  // namespace attn
