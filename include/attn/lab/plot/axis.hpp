#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "attn/lab/plot/svg.hpp"

namespace attn::lab::detail {

/// Spans some values with round ticks, and places a value between 0, the axis's start, and 1, its end.
///
/// A logarithmic axis that is given a zero, such as the KL of a full cache, sets a row apart for it.
class Axis {
 public:
  struct Tick {
    double place;
    std::string label;
  };

  /// Values that are not finite are ignored. A linear axis has its ticks at least `least_step` apart.
  Axis(const std::vector<double>& values, bool logarithmic, double least_step = 0)
      : logarithmic_(logarithmic) {
    double least = std::numeric_limits<double>::infinity();
    double most = -least;
    for (const double value : values) {
      if (!std::isfinite(value)) continue;
      if (logarithmic && value <= 0) {
        if (value < 0 || zero_label_.empty()) zero_label_ = value < 0 ? "\xE2\x89\xA4 0" : "0";  // U+2264
        continue;
      }
      least = std::min(least, scaled(value));
      most = std::max(most, scaled(value));
    }
    if (least > most) least = most = 0;
    if (logarithmic) {
      fit_logarithmic(least, most);
    } else {
      fit_linear(least, most, least_step);
    }
    if (has_zero_row()) ticks_.push_back({0, zero_label_});
  }

  double place(double value) const {
    if (logarithmic_ && value <= 0) return 0;
    const double share = std::clamp((scaled(value) - first_) / (last_ - first_), 0.0, 1.0);
    return has_zero_row() ? kZeroRow + (1 - kZeroRow) * share : share;
  }

  const std::vector<Tick>& ticks() const { return ticks_; }
  bool has_zero_row() const { return !zero_label_.empty(); }

  /// The share of the axis between the row of zeros and the scale proper.
  static constexpr double kZeroRow = 0.08;

 private:
  // Beyond these, the difference of two values or a power of ten could overflow or vanish.
  static constexpr double kHuge = 1e300;
  static constexpr double kTiny = 1e-300;

  double scaled(double value) const {
    return logarithmic_ ? std::log10(std::clamp(value, kTiny, kHuge)) : std::clamp(value, -kHuge, kHuge);
  }

  /// The least of 1, 2 or 5 times a power of ten that is at least `value`, give or take rounding.
  static double round_up(double value) {
    const double power = std::pow(10.0, std::floor(std::log10(value)));
    for (const double factor : {1.0, 2.0, 5.0}) {
      if (factor * power >= value * (1 - 1e-9)) return factor * power;
    }
    return 10 * power;
  }

  /// Widens the axis to whole steps, and returns their multiples.
  std::vector<double> fit_steps(double least, double most, double step) {
    constexpr double kSlack = 1e-6;  // 0.3 / 0.1 must count as 3
    const auto first = static_cast<std::int64_t>(std::floor(least / step + kSlack));
    const auto last = std::max(first + 1, static_cast<std::int64_t>(std::ceil(most / step - kSlack)));
    std::vector<double> multiples;
    for (std::int64_t i = first; i <= last; ++i) multiples.push_back(static_cast<double>(i) * step);
    first_ = multiples.front();
    last_ = multiples.back();
    return multiples;
  }

  void fit_linear(double least, double most, double least_step) {
    const double size = std::max(std::abs(least), std::abs(most));
    if (most - least <= std::max(size * 1e-6, kTiny)) {
      const double margin = size > kTiny ? size / 10 : 1;
      least -= margin;
      most += margin;
    }
    const double step = std::max(least_step, round_up((most - least) / 8));
    for (const double value : fit_steps(least, most, step)) add_tick(value);
  }

  void fit_logarithmic(double least, double most) {
    if (most - least > 3) {
      const double step = std::max(1.0, round_up((most - least) / 8));
      for (const double exponent : fit_steps(least, most, step)) add_tick(std::pow(10.0, exponent));
      return;
    }
    // Over few decades, powers of ten alone would be too sparse.
    const bool flat = most - least < 1e-6;
    const double low = std::pow(10.0, flat ? least - 0.1 : least);
    const double high = std::pow(10.0, flat ? most + 0.1 : most);
    std::vector<double> values = {1 / round_up(1 / low)};  // 1, 2, 5 are the reciprocals of 10, 5, 2
    while (values.back() < high * (1 - 1e-9)) values.push_back(round_up(values.back() * 1.5));
    first_ = std::log10(values.front());
    last_ = std::log10(values.back());
    for (const double value : values) add_tick(value);
  }

  // Nine digits tell any two ticks apart and hide the rounding in their values.
  void add_tick(double value) { ticks_.push_back({place(value), svg::number(value, 9)}); }

  bool logarithmic_;
  double first_ = 0;
  double last_ = 1;
  std::string zero_label_;
  std::vector<Tick> ticks_;
};

}  // namespace attn::lab::detail
