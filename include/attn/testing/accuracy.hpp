#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "attn/core/element.hpp"
#include "attn/core/error.hpp"
#include "attn/core/tensor.hpp"
#include "attn/testing/sites.hpp"

// The accuracy rule of docs/numerics.md, with terms for what policies do to the logits.

namespace attn::detail::checking {

inline constexpr double kEpsilon = 0x1p-24;

template <class T>
inline constexpr double kRoundoff = std::same_as<T, bf16> ? 0x1p-8
                                                          : (std::same_as<T, f16> ? 0x1p-11 : kEpsilon);

/// A call's results, widened. `mass` may be absent.
struct Outcome {
  Tensor<double> out;
  Tensor<double> lse;
  Tensor<double> mass = {};
};

struct Precision {
  double element;         ///< the element type's roundoff
  double rotated;         ///< the roundoff of rotated queries and keys, if they are stored; else 0
  double squared_factor;  ///< what the rotation's attention factor does to the logits; at least 1
};

/// How far each result of one call may lie from the reference's.
class Allowance {
 public:
  /// `spread` is the reference's output for the magnitudes of V.
  Allowance(const Sites& sites, View<const double> q, View<const double> k, const Tensor<double>& lse,
            const Tensor<double>& spread, const Precision& precision)
      : sites_(sites) {
    const Problem& p = sites.problem;
    double longest_key = 0;
    for (std::int64_t row = 0; row < sites.rows(); ++row) {
      const Site query = sites.row(row);
      if (query.q_index == 0) {
        longest_key = 0;
        for (std::int32_t key = 0; key < sites.keys(query); ++key)
          longest_key = std::max(longest_key, norm(k.at(query.batch, query.kv_head, key), p.dim));
      }
      const double raw = std::fabs(sites.scale) * precision.squared_factor * longest_key *
                         norm(q.at(query.batch, query.head, query.q_index), p.dim);
      const double bound = std::max(kLeastBound, raw * modifier_gain(sites, query, raw));
      const double size = std::isfinite(lse.data()[row]) ? std::fabs(lse.data()[row]) : 0;
      const double logit = 4 * kEpsilon * std::max(bound, size) + precision.rotated * bound;
      const double* const magnitudes = spread.data() + row * p.value_dim;
      out_.push_back((2 * precision.element + logit) *
                     *std::max_element(magnitudes, magnitudes + p.value_dim));
      lse_.push_back(16 * kEpsilon * std::max(1.0, size) + logit);
    }
  }

  /// The first place where two outcomes differ by more than `times` allowances. NaN differs from everything.
  std::optional<std::string> mismatch(const Outcome& got, const Outcome& expected, const char* expected_name,
                                      double times = 1) const {
    const Problem& p = sites_.problem;
    const auto differ = [times](double a, double b, double allowed) {
      return a != b && !(std::fabs(a - b) <= times * allowed);
    };
    const auto figures = [&](double a, double b, double allowed) {
      return join(" is ", a, " and ", expected_name, " gives ", b, ": ", std::fabs(a - b), " apart, where ",
                  times * allowed, " is allowed");
    };
    for (std::size_t row = 0; row < lse_.size(); ++row) {
      const auto flat = static_cast<std::int64_t>(row);
      for (std::int64_t channel = 0; channel < p.value_dim; ++channel) {
        const double a = got.out.data()[flat * p.value_dim + channel];
        const double b = expected.out.data()[flat * p.value_dim + channel];
        if (differ(a, b, out_[row]))
          return join("out at ", query_text(sites_.row(flat)), ", channel ", channel,
                      figures(a, b, out_[row]));
      }
      const double a = got.lse.data()[row];
      const double b = expected.lse.data()[row];
      if (differ(a, b, lse_[row]))
        return join("lse at ", query_text(sites_.row(flat)), figures(a, b, lse_[row]));
    }
    if (!got.mass.given()) return {};

    // A mass inherits the error of the log-sum-exps that it was computed from.
    const double allowed = 2 * *std::max_element(lse_.begin(), lse_.end()) *
                           *std::max_element(expected.mass.begin(), expected.mass.end());
    for (std::int64_t i = 0; i < got.mass.size(); ++i) {
      if (!differ(got.mass.data()[i], expected.mass.data()[i], allowed)) continue;
      const Place at = place_of(i, p.kv_heads, p.keys);
      return join("key_mass at batch ", at.batch, ", kv_head ", at.head, ", k_index ", at.token,
                  figures(got.mass.data()[i], expected.mass.data()[i], allowed));
    }
    return {};
  }

 private:
  /// The rule does not hold for smaller logits than this.
  static constexpr double kLeastBound = 3;

  static double norm(const double* row, std::int64_t dim) {
    double squares = 0;
    for (std::int64_t c = 0; c < dim; ++c) squares += row[c] * row[c];
    return std::sqrt(squares);
  }

  const Sites& sites_;
  std::vector<double> out_;
  std::vector<double> lse_;
};

}  // namespace attn::detail::checking
