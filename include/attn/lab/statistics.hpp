#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/core/random.hpp"

namespace attn::lab {

/// A mean and its 95% confidence interval.
struct Interval {
  double mean = 0;
  double low = 0;
  double high = 0;
};

/// The mean, with the 95% percentile interval of 2,000 resamples. A NaN makes all three NaN.
///
/// The same seed and count draw the same indices, so methods measured on the same samples stay paired.
///
/// Pitfall: samples must be independent, so pass one value per text, not per token. With fewer than about
/// ten the interval is too narrow, and with one it has no width.
inline Interval bootstrap_mean(std::span<const double> per_sample, std::uint64_t seed = 0) {
  constexpr std::size_t kResamples = 2000;
  constexpr std::size_t kTail = kResamples / 40;  // 2.5%
  const std::size_t count = per_sample.size();
  if (count == 0) attn::detail::fail<ArgumentError>("bootstrap_mean: got no samples; expected at least one");

  const double mean = std::accumulate(per_sample.begin(), per_sample.end(), 0.0) / static_cast<double>(count);
  if (std::isnan(mean)) return {mean, mean, mean};

  std::vector<double> means(kResamples);
  for (std::size_t resample = 0; resample < kResamples; ++resample) {
    double sum = 0;
    for (std::size_t draw = 0; draw < count; ++draw) {
      sum += per_sample[attn::detail::hash(seed, resample, draw) % count];
    }
    means[resample] = sum / static_cast<double>(count);
  }
  std::sort(means.begin(), means.end());
  return {mean, means[kTail - 1], means[kResamples - kTail]};
}

namespace detail {

/// Softmax's denominator. Its two parts stay apart, since a large `peak` would round `log_sum` away.
struct LogNormaliser {
  double peak = -std::numeric_limits<double>::infinity();
  double log_sum = 0;

  explicit LogNormaliser(std::span<const float> logits) {
    for (const double logit : logits) {
      if (logit > peak || std::isnan(logit)) peak = logit;
    }
    if (!std::isfinite(peak)) return;
    double sum = 0;
    for (const double logit : logits) sum += std::exp(logit - peak);
    log_sum = std::log(sum);
  }

  double log_probability(double logit) const { return (logit - peak) - log_sum; }
};

}  // namespace detail

/// log(sum(exp(logits))), without overflow. No logits give minus infinity.
inline double log_sum_exp(std::span<const float> logits) {
  const detail::LogNormaliser normaliser(logits);
  return normaliser.peak + normaliser.log_sum;
}

/// KL(p || q) in nats, between the softmaxes of two rows of logits.
///
/// Exactly 0 for equal rows, and never negative. Infinite if q rules out what p allows; NaN if a row holds
/// a NaN or rules out everything.
inline double kl_divergence(std::span<const float> p_logits, std::span<const float> q_logits) {
  if (p_logits.empty() || p_logits.size() != q_logits.size()) {
    attn::detail::fail<ShapeError>("kl_divergence: p has ", p_logits.size(), " logits and q has ",
                                   q_logits.size(), "; expected the same number, at least one");
  }
  const detail::LogNormaliser p(p_logits);
  const detail::LogNormaliser q(q_logits);
  if (!std::isfinite(p.peak) || !std::isfinite(q.peak)) return std::numeric_limits<double>::quiet_NaN();

  double sum = 0;
  for (std::size_t i = 0; i < p_logits.size(); ++i) {
    const double log_p = p.log_probability(p_logits[i]);
    const double log_q = q.log_probability(q_logits[i]);
    if (std::isinf(log_p)) continue;
    if (std::isinf(log_q)) return std::numeric_limits<double>::infinity();
    sum += std::exp(log_p) * (log_p - log_q);
  }
  return std::max(sum, 0.0);
}

}  // namespace attn::lab
