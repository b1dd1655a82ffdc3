#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstdint>
#include <utility>

#include "attn/attn.hpp"
#include "conformance/subject.hpp"
#include "support/tensors.hpp"

/// The accuracy rule of docs/numerics.md: how much of each allowance a result uses. Both must be at most 1.
struct Usage {
  double element = 0;
  double overall = 0;
};

template <class T>
inline constexpr double kRoundoff = std::same_as<T, attn::bf16>
                                        ? 0x1p-8
                                        : (std::same_as<T, attn::f16> ? 0x1p-11 : 0x1p-24);

inline double row_norm(const attn::Tensor<double>& x, std::int64_t row) {
  const double* const start = x.data() + row * x.extent(3);
  double squares = 0;
  for (std::int64_t c = 0; c < x.extent(3); ++c) squares += start[c] * start[c];
  return std::sqrt(squares);
}

/// `exact` is the fp64 result, and `spread` the same for the magnitudes of V.
inline Usage tolerance_usage(const attn::Tensor<double>& out, const attn::Tensor<double>& exact,
                             const attn::Tensor<double>& spread, const attn::Tensor<double>& q,
                             const attn::Tensor<double>& k, double roundoff) {
  constexpr double kEpsilon = 0x1p-24;
  const std::int64_t rows_per_head = q.extent(1) / k.extent(1) * q.extent(2);
  const std::int64_t dim = out.extent(3);
  Usage usage;
  double longest_key = 0;
  double largest_bound = 0;
  double error_squares = 0;
  double exact_squares = 0;
  for (std::int64_t row = 0; row < q.size() / q.extent(3); ++row) {
    if (row % rows_per_head == 0) {
      longest_key = 0;
      for (std::int64_t key = 0; key < k.extent(2); ++key) {
        longest_key = std::max(longest_key, row_norm(k, row / rows_per_head * k.extent(2) + key));
      }
    }
    const double bound = row_norm(q, row) * longest_key / std::sqrt(static_cast<double>(q.extent(3)));
    largest_bound = std::max(largest_bound, bound);
    const double size = *std::max_element(spread.data() + row * dim, spread.data() + (row + 1) * dim);
    for (std::int64_t i = row * dim; i < (row + 1) * dim; ++i) {
      const double error = std::fabs(out.data()[i] - exact.data()[i]);
      if (std::isnan(error)) return {kInf, kInf};
      if (error > 0)
        usage.element = std::max(usage.element, error / ((2 * roundoff + 4 * kEpsilon * bound) * size));
      error_squares += error * error;
      exact_squares += exact.data()[i] * exact.data()[i];
    }
  }
  const double allowed = (roundoff == kEpsilon ? 0 : roundoff) + kEpsilon * (8 + largest_bound);
  if (error_squares > 0) usage.overall = std::sqrt(error_squares / exact_squares) / allowed;
  return usage;
}

template <attn::TensorLike X>
attn::Tensor<double> widened(const X& x) {
  return attn::cast<double>(attn::Reference{}, x);
}

/// The fp64 reference's results, and what the accuracy rule needs beside them.
struct Expected {
  attn::Tensor<double> q;
  attn::Tensor<double> k;
  attn::Result<double> exact = {};
  attn::Tensor<double> spread = {};
  attn::Tensor<double> mass = {};

  template <class T>
  void check_output(const subject::Outcome<T>& result) const {
    REQUIRE(result.out.shape() == exact.out.shape());
    const Usage usage = tolerance_usage(widened(result.out), exact.out, spread, q, k, kRoundoff<T>);
    CHECK(usage.element <= 1);
    CHECK(usage.overall <= 1);
  }

  template <class T>
  void check(const subject::Outcome<T>& result) const {
    check_output(result);
    // A float log-sum-exp is good to some units in its own last place, and a mass inherits that error.
    double largest_lse = 1;
    for (const double x : exact.lse)
      largest_lse = std::isinf(x) ? largest_lse : std::max(largest_lse, std::fabs(x));
    const double lse_allowance = 16 * 0x1p-24 * largest_lse;
    CHECK(max_gap(result.lse, exact.lse) <= lse_allowance);
    const double largest_mass = mass.size() == 0 ? 0 : *std::max_element(mass.begin(), mass.end());
    CHECK(max_gap(result.mass, mass) <= 2 * lse_allowance * largest_mass);
  }
};

template <class S>
Expected expect(const S& spec, attn::Tensor<double> q, attn::Tensor<double> k, attn::Tensor<double> v,
                const attn::Options<>& options) {
  const attn::Reference reference;
  Expected all{std::move(q), std::move(k)};
  all.exact = attn::attend(reference, spec, all.q, all.k, v, options);
  for (double& x : v) x = std::fabs(x);
  all.spread = attn::attend(reference, spec, all.q, all.k, v, options).out;
  all.mass = attn::key_mass(reference, spec, all.q, all.k, all.exact.lse, options);
  return all;
}

/// Checks the subject's output, log-sum-exp and key mass against the fp64 reference on the same rounded
/// inputs.
template <class T>
void check_against_reference(const Recipe& recipe, const attn::Tensor<T>& q, const attn::Tensor<T>& k,
                             const attn::Tensor<T>& v, const attn::Options<>& options = {}) {
  INFO("q " << q.shape().text() << ", k " << k.shape().text() << ", v " << v.shape().text());
  const auto result = subject::run(recipe, q, k, v, options);
  if (recipe.rotary == 0)
    return expect(recipe.with_sinks(recipe.masked(), q.extent(1)), widened(q), widened(k), widened(v),
                  options)
        .check(result);
  const auto spec = recipe.everything(q.extent(1));
  const Expected exact = expect(spec, widened(q), widened(k), widened(v), options);
  if (std::same_as<T, float> || !subject::rounds_rotations()) return exact.check(result);

  // The rounding moves each logit by far more than a float's last place. The output must obey the rule all
  // the same; the log-sum-exp and the mass are held to the reference on the rounded queries and keys.
  exact.check_output(result);
  const attn::Reference reference;
  const auto tables = attn::detail::lender(reference);
  const auto call = attn::detail::prepare("check", tables, spec, options, q, k, v);
  attn::Tensor<T> turned_q(q.shape());
  attn::Tensor<T> turned_k(k.shape());
  attn::detail::rotate_queries_into(reference, call, turned_q.view());
  attn::detail::rotate_keys_into(reference, call, turned_k.view());
  expect(recipe.modified(q.extent(1)), widened(turned_q), widened(turned_k), widened(v), options)
      .check(result);
}
