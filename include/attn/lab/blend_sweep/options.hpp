#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/sweep/options.hpp"

// What the blending tasks' settings and results have in common.

namespace attn::lab {

struct BlendSweepOptions {
  std::vector<double> recompute = {0, 0.15, 0.5, 1};  ///< shares of the chunks' tokens
  std::int64_t check_layer = 1;
  std::vector<std::int32_t> lead = {};  ///< as `BlendPrompt::lead`; the authors' code has a BOS token there

  /// If given, chunks are kept in this folder and not in memory, so each first token waits for their files.
  std::filesystem::path store = {};

  std::uint64_t seed = 0;  ///< of the seeded methods and the bootstrap
  bool timing = true;      ///< without it, two runs give the same result in every field
  Progress progress = {};
};

// The baselines' names.
inline constexpr std::string_view kFullPrefill = "full";
inline constexpr std::string_view kPrefixCaching = "prefix";  ///< reuses the first chunk alone, and is exact
inline constexpr std::string_view kPlainReuse = "reuse";      ///< reuses all chunks, and recomputes nothing

/// A baseline, or one method at one share, over all samples.
struct BlendRow {
  std::string method;
  std::optional<double> recompute;  ///< the share that was asked for; a baseline has none
  bool is_control = false;
  double recomputed = 0;  ///< the mean share of the chunks' tokens that went through the last layer
  Interval kl;            ///< KL(full || blended), in nats per token
  Interval top1;          ///< how often the likeliest token is full prefill's
  std::vector<double> kl_by_sample;
  std::optional<double> seconds;       ///< to the first token: the median
  std::optional<double> full_seconds;  ///< the same of full prefill
  std::vector<Gap> gaps;               ///< from plain reuse, and from each control at the same share

  std::optional<double> speed_up() const {
    return seconds && full_seconds ? std::optional(*full_seconds / *seconds) : std::nullopt;
  }

  /// Nothing if the sweep had no such control.
  std::optional<Interval> gap(std::string_view measure, std::string_view control) const {
    return detail::find_gap(gaps, measure, control);
  }
};

}  // namespace attn::lab
