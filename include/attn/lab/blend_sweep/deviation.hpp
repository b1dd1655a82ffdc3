#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "attn/lab/blend_sweep/contest.hpp"
#include "attn/lab/sweep/ledger.hpp"

// The measurements behind HKVD: how far chunks prefilled apart lie from a full prefill, and where.

namespace attn::lab {

/// The deviation of one layer's keys or values, over the tokens of all chunks but the first. What is
/// undefined, as any correlation with layer 0 is, is NaN.
struct DeviationSummary {
  double mean = 0;            ///< of a token's squared distance from full prefill's, summed over KV heads
  Interval with_previous;     ///< Spearman's correlation with the layer before
  Interval with_check_layer;  ///< and with the layer that picks the tokens
};

struct LayerDeviation {
  DeviationSummary values;
  DeviationSummary keys;
};

namespace detail {

inline constexpr double kUndefined = std::numeric_limits<double>::quiet_NaN();

inline double squared_distance(const float* first, const float* second, std::int64_t count) {
  return sum_in_lanes(static_cast<std::size_t>(count), [=](std::size_t i) {
    const double gap = double{first[i]} - second[i];
    return gap * gap;
  });
}

/// The Frobenius norm of the difference, over all heads and rows.
inline double attention_deviation(const Tensor<float>& full, const Tensor<float>& blended) {
  return std::sqrt(squared_distance(full.data(), blended.data(), full.size()));
}

/// The name of a trial's number that each layer has.
inline std::string at_layer(const std::string& name, std::int64_t layer) { return join(name, "/", layer); }

/// One sample's deviation of keys or of values, by layer and token. Layer 0 and the first chunk have none by
/// construction, so they are left out: ranks of rounding errors, or a block of ties, would pass for a
/// finding.
class TokenDeviations {
 public:
  using Side = Tensor<float> (ReadPrompt::*)(std::int64_t) const;

  /// Of the positions from `first` up to `end`.
  TokenDeviations(const ReadPrompt& full, const ReadPrompt& reused, Side side, std::int64_t layers,
                  std::int64_t first, std::int64_t end)
      : first_(first),
        by_layer_(static_cast<std::size_t>(layers),
                  std::vector<double>(static_cast<std::size_t>(end - first))) {
    for (std::int64_t layer = 1; layer < layers; ++layer) {
      const Tensor<float> exact = (full.*side)(layer);
      const Tensor<float> cached = (reused.*side)(layer);
      double* const sums = by_layer_[static_cast<std::size_t>(layer)].data();
      for (std::int64_t head = 0; head < exact.extent(1); ++head) {
        for (std::int64_t token = first; token < end; ++token)
          sums[token - first] +=
              squared_distance(&exact(0, head, token, 0), &cached(0, head, token, 0), exact.extent(3));
      }
    }
  }

  /// Gives the trial each layer's numbers under `name`, for `summary`.
  void record(const std::string& name, std::int64_t check_layer, Trial& trial) const {
    for (std::int64_t layer = 0; layer < std::ssize(by_layer_); ++layer) {
      const auto with = [&](std::int64_t other) {
        return other < 0 ? kUndefined : rank_correlation(of(layer), of(other));
      };
      trial.numbers.insert({{at_layer(name, layer), mean(of(layer))},
                            {at_layer(name + "_with_previous", layer), with(layer - 1)},
                            {at_layer(name + "_with_check", layer), with(check_layer)}});
    }
  }

  static DeviationSummary summary(const std::vector<Trial>& trials, const std::string& name,
                                  std::int64_t layer, std::uint64_t seed) {
    return {mean(column(trials, at_layer(name, layer))),
            bootstrap_mean(column(trials, at_layer(name + "_with_previous", layer)), seed),
            bootstrap_mean(column(trials, at_layer(name + "_with_check", layer)), seed)};
  }

  /// The share of a layer's total that lies at these positions; NaN if there is none.
  double share_at(std::span<const std::int32_t> positions, std::int64_t layer) const {
    const std::vector<double>& all = of(layer);
    double held = 0;
    for (const std::int32_t position : positions) {
      if (position >= first_) held += all.at(static_cast<std::size_t>(position - first_));
    }
    const double total = std::accumulate(all.begin(), all.end(), 0.0);
    return total > 0 ? held / total : kUndefined;
  }

 private:
  const std::vector<double>& of(std::int64_t layer) const {
    return by_layer_[static_cast<std::size_t>(layer)];
  }

  std::int64_t first_;
  std::vector<std::vector<double>> by_layer_;
};

}  // namespace detail
}  // namespace attn::lab
