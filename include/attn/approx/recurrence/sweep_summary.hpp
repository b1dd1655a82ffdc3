#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "attn/approx/recurrence/sweep_plan.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail::recurrence {

/// e^x, or 0 where the kit's `exp` gives 0, so that no subnormal factor slows the products.
inline float fading(double x) { return x < -69 ? 0.0F : static_cast<float>(std::exp(x)); }

/// What a run of keys does to the state: it fades what came before by e^decay, or drops it, and adds sums.
template <class Kit>
struct Summary {
  Tensor<float> memory = {};  ///< [features, value.stride], then a row of the denominators' sums
  double decay = 0;
  float peak = 0;
  bool has_sums = false;
  bool drops_earlier = false;

  void clear(bool opens_document = false) {
    decay = 0;
    has_sums = false;
    drops_earlier = opens_document;
  }

  float* sums() { return memory.data(); }
  const float* sums() const { return memory.data(); }
  static std::int64_t totals_at(const Plan<Kit>& plan) { return plan.features * plan.value.stride; }

  void allocate(const Plan<Kit>& plan) {
    if (!memory.given()) memory = Tensor<float>({totals_at(plan) + plan.feature.padded}, Uninitialised{});
  }

  /// Becomes `earlier` followed by `later`. Both have sums, and either may be this one.
  void join(const Plan<Kit>& plan, const Summary& earlier, const Summary& later) {
    allocate(plan);
    const float highest = std::max(earlier.peak, later.peak);
    const auto kept = Kit::splat(fading(later.decay + (double{earlier.peak} - highest)));
    const float added = fading(double{later.peak} - highest);
    const auto join_row = [&](std::int64_t first, std::int64_t count) {
      for (std::int64_t i = first; i < first + count; i += Kit::kWidth)
        Kit::store(sums() + i,
                   Kit::fma(Kit::load(earlier.sums() + i), kept, Kit::load(later.sums() + i) * added));
    };
    for (std::int64_t f = 0; f < plan.features; ++f) join_row(f * plan.value.stride, plan.value.padded);
    if (plan.is_normalised()) join_row(totals_at(plan), plan.feature.padded);
    peak = highest;
    has_sums = true;
  }

  /// Becomes the state after its own keys, given the state before them.
  void follow(const Plan<Kit>& plan, const Summary& state) {
    if (state.has_sums && !drops_earlier) join(plan, state, *this);
  }

  /// Takes a head's state from the last call, if there was one.
  void take_over(const Plan<Kit>& plan, std::int64_t head) {
    if (plan.sums_before == nullptr) return;
    allocate(plan);
    float* const totals = sums() + totals_at(plan);
    for (std::int64_t f = 0; f < plan.features; ++f) {
      const float* const from = plan.sums_before + head * plan.state_size() + f * plan.columns();
      Kit::template kWiden<float>(from, 1, static_cast<int>(plan.value.used), sums() + f * plan.value.stride);
      plan.value.clear_padding(sums() + f * plan.value.stride);
      if (plan.is_normalised()) totals[f] = from[plan.value.used];
    }
    plan.feature.clear_padding(totals);
    peak = plan.peaks_before[head];
    has_sums = true;
  }

  void hand_on(const Plan<Kit>& plan, std::int64_t head) const {
    float* to = plan.sums_after + head * plan.state_size();
    plan.peaks_after[head] = has_sums ? peak : plan.no_peak();
    if (!has_sums) std::fill_n(to, plan.state_size(), 0.0F);
    for (std::int64_t f = 0; has_sums && f < plan.features; ++f, to += plan.columns()) {
      Kit::template kWiden<float>(sums() + f * plan.value.stride, 1, static_cast<int>(plan.value.used), to);
      if (plan.is_normalised()) to[plan.value.used] = sums()[totals_at(plan) + f];
    }
  }
};

}  // namespace attn::detail::recurrence
