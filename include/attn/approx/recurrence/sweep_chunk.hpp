#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "attn/approx/recurrence/sweep_plan.hpp"
#include "attn/approx/recurrence/sweep_summary.hpp"
#include "attn/core/scratch.hpp"
#include "attn/core/tensor.hpp"

namespace attn::detail::recurrence {

/// Keys, and queries, go through the products this many at a time.
inline constexpr std::int64_t kTileTokens = 64;

/// A double as two floats. Sums of log-gates grow large, and their differences must stay exact.
struct Split {
  explicit Split(double x) : high(static_cast<float>(x)), low(static_cast<float>(x - high)) {}

  float high;
  float low;
};

/// One chunk of a head's keys, within one document, as features and values.
template <class Kit>
class Chunk {
  using Vector = typename Kit::Vector;

 public:
  Chunk(const Plan<Kit>& plan, std::int64_t head) : plan_(plan), head_(head) {
    Arena measure;
    lay_out(measure);
    memory_ = Tensor<std::byte>({measure.used()}, Uninitialised{});
    Arena arena(memory_.data());
    lay_out(arena);
  }

  void load(std::int64_t first, std::int64_t count) {
    first_ = first;
    count_ = count;
    is_transposed_ = false;
    const Head head = head_at(plan_.problem, head_);
    const KeyMark* const marks = plan_.marks + head_ * plan_.problem.keys + first;
    for (std::int64_t tile = 0; tile < count; tile += kTileTokens) {
      const auto read = [&](std::int64_t i, float* to) {
        plan_.tokens.read_key(head, static_cast<std::int32_t>(first + tile + i), to);
      };
      plan_.make_features(std::min(kTileTokens, count - tile), read, plan_.key_factor, plain_, key(tile),
                          peaks_ + tile);
    }
    for (std::int64_t i = 0; i < count; ++i) {
      if (marks[i].is_hidden) {
        std::fill_n(key(i), plan_.feature.padded, 0.0F);
        std::fill_n(value(i), plan_.value.padded, 0.0F);
      } else {
        plan_.tokens.read_value(head, static_cast<std::int32_t>(first + i), value(i));
        plan_.value.clear_padding(value(i));
      }
    }
    if (is_weighted()) trace(marks);
  }

  /// Adds the chunk to `summary`. It spends the values, so queries come first.
  void add_to(Summary<Kit>& summary) {
    summary.allocate(plan_);
    const float peak = peak_at(count_ - 1, summary);
    const float keep = summary.has_sums ? left_of(summary, count_ - 1) : 0;
    const Split base(decay_at(count_ - 1) - peak);
    for (std::int64_t i = 0; i < count_; i += Kit::kWidth)
      Kit::store(shares_ + i, is_weighted() ? weights(i, base) : Kit::splat(1));
    for (std::int64_t i = 0; is_weighted() && i < count_; ++i) plan_.value.scale(value(i), shares_[i]);

    const auto& f = plan_.feature;
    const auto& v = plan_.value;
    for (std::int64_t tile = 0; tile < count_; tile += kTileTokens) {
      const std::int64_t depth = std::min(kTileTokens, count_ - tile);
      const bool adds = summary.has_sums || tile > 0;
      const float kept = tile > 0 ? 1 : keep;
      Kit::multiply({f.used, v.padded, depth, key(tile), 1, f.stride, value(tile), v.stride, summary.sums(),
                     v.stride, adds, kept});
      if (!plan_.is_normalised()) continue;
      Kit::multiply({1, f.padded, depth, shares_ + tile, 0, 1, key(tile), f.stride,
                     summary.sums() + summary.totals_at(plan_), 0, adds, kept});
    }
    summary.decay += decay_at(count_ - 1);
    summary.peak = peak;
    summary.has_sums = true;
  }

  std::int64_t first() const { return first_; }
  float* value(std::int64_t i) const { return values_ + i * plan_.value.stride; }

  /// How much of the state before the chunk is left at key `i`.
  float left_of(const Summary<Kit>& before, std::int64_t i) const {
    return is_weighted() ? fading(decays_[i] + (double{before.peak} - peak_at(i, before))) : 1;
  }

  /// Lays each tile's features out as [feature][key], and looks over the values.
  void transpose() {
    if (is_transposed_) return;
    const auto& f = plan_.feature;
    std::fill(key(count_), key(round_up(count_, Kit::kWidth)), 0.0F);
    for (std::int64_t i = 0; i < count_; i += Kit::kWidth) {
      float* const to = columns_ + (i - i % kTileTokens) * f.padded + i % kTileTokens;
      for (std::int64_t c = 0; c < f.padded; c += Kit::kWidth)
        Kit::kTranspose(key(i) + c, f.stride, to + c * kTileTokens, kTileTokens);
    }
    Vector check{};
    for (std::int64_t i = 0; i < count_; ++i) {
      Vector own{};
      for (std::int64_t c = 0; c < plan_.value.padded; c += Kit::kWidth)
        own = Kit::fma(Kit::load(value(i) + c), Vector{}, own);
      check += own;
    }
    has_finite_values_ = Kit::sum(check) == 0;
    is_transposed_ = true;
  }

  /// These two follow `transpose`.
  const float* columns(std::int64_t tile) const { return columns_ + tile * plan_.feature.padded; }
  bool has_finite_values() const { return has_finite_values_; }

  /// Turns a row's scores for the keys from `tile` into weights, and gives their sums by lane.
  ATTN_DETAIL_INLINE Vector weigh(float* scores, std::int64_t tile, std::int64_t depth, std::int64_t seen,
                                  const Summary<Kit>& state) const {
    const Split base(decay_at(seen - 1) - peak_at(seen - 1, state));
    Vector sum{};
    for (std::int64_t i = 0; i < depth; i += Kit::kWidth) {
      Vector x = Kit::load(scores + i);
      if (is_weighted()) x *= weights(tile + i, base);
      x = Kit::first_lanes(x, static_cast<int>(seen - tile - i));
      Kit::store(scores + i, x);
      sum += x;
    }
    return sum;
  }

 private:
  void lay_out(Arena& arena) {
    const std::int64_t keys = round_up(plan_.chunk, Kit::kWidth);
    keys_ = arena.take<float>(keys * plan_.feature.stride);
    values_ = arena.take<float>(plan_.chunk * plan_.value.stride);
    columns_ = arena.take<float>(plan_.reads_ends ? 0 : round_up(keys, kTileTokens) * plan_.feature.padded);
    for (float** numbers : {&high_, &low_, &peaks_, &shares_}) *numbers = arena.take<float>(keys);
    decays_ = arena.take<double>(keys);
    plain_ = arena.take<float>(plan_.map == FeatureMap::Favor ? kTileTokens * plan_.dim.stride : 0);
  }

  float* key(std::int64_t i) const { return keys_ + i * plan_.feature.stride; }
  // Key j weighs e^(level_j - decay_j + decay_t - peak_t) at key t. The last two terms are t's `base`.

  bool is_weighted() const { return plan_.map != FeatureMap::Elu; }
  double decay_at(std::int64_t i) const { return is_weighted() ? decays_[i] : 0; }

  float peak_at(std::int64_t i, const Summary<Kit>& before) const {
    if (!is_weighted()) return 0;
    return before.has_sums ? std::max(before.peak, peaks_[i]) : peaks_[i];
  }

  ATTN_DETAIL_INLINE Vector weights(std::int64_t first, Split base) const {
    return Kit::exp((Kit::load(high_ + first) + base.high) + (Kit::load(low_ + first) + base.low));
  }

  /// `peaks_` comes holding Performer's levels.
  void trace(const KeyMark* marks) {
    double decay = 0;
    float peak = plan_.no_peak();
    for (std::int64_t i = 0; i < count_; ++i) {
      const float level = plan_.map == FeatureMap::Favor && !marks[i].is_hidden ? peaks_[i] : plan_.no_peak();
      decays_[i] = decay += plan_.log_gate(head_, first_ + i);
      peaks_[i] = peak = std::max(peak, level);
      const Split own(level - decay);
      high_[i] = own.high;
      low_[i] = own.low;
    }
    for (std::int64_t i = count_; i % Kit::kWidth != 0; ++i) high_[i] = low_[i] = 0;
  }

  const Plan<Kit>& plan_;
  std::int64_t head_;
  std::int64_t first_ = 0;
  std::int64_t count_ = 0;
  bool is_transposed_ = false;
  bool has_finite_values_ = false;

  Tensor<std::byte> memory_;
  float* keys_ = nullptr;
  float* values_ = nullptr;
  float* columns_ = nullptr;
  float* high_ = nullptr;  ///< with `low_`, each key's level less its decay
  float* low_ = nullptr;
  float* peaks_ = nullptr;
  float* shares_ = nullptr;
  double* decays_ = nullptr;
  float* plain_ = nullptr;
};

}  // namespace attn::detail::recurrence
