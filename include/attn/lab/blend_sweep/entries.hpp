#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "attn/lab/blend_sweep/contest.hpp"
#include "attn/lab/blend_sweep/options.hpp"
#include "attn/lab/json.hpp"

namespace attn::lab::detail {

/// A baseline, or a method at a share.
struct BlendEntry {
  std::string name;
  std::optional<double> share = {};
  bool is_control = false;
  BlendChoice choice = {};

  /// An earlier entry that recomputes the very same tokens, whose trials serve for both.
  std::optional<std::size_t> twin = {};

  bool is_exact_baseline() const { return name == kFullPrefill || name == kPrefixCaching; }
};

inline void check_blend_options(const BlendSweepOptions& options, const ModelConfig& config) {
  const std::vector<double>& shares = options.recompute;
  if (shares.empty()) fail<ArgumentError>("blend: recompute is empty; expected at least one share");
  for (const double share : shares) {
    const bool valid = share >= 0 && share <= 1;
    if (!valid) fail<ArgumentError>("blend: recompute has ", share, "; expected shares from 0 to 1");
    if (std::count(shares.begin(), shares.end(), share) > 1)
      fail<ArgumentError>("blend: recompute has ", share, " twice; expected each share once");
  }
  if (options.check_layer < 0 || options.check_layer >= config.layers) {
    fail<ArgumentError>("blend: the check layer is ", options.check_layer, "; expected 0 to ",
                        config.layers - 1, ", as the model has ", config.layers, " layers");
  }
}

/// Full prefill, prefix caching and plain reuse, and then each method at each share.
inline std::vector<BlendEntry> blend_entries(const BlendContest& contest, const BlendSweepOptions& options) {
  check_blend_options(options, contest.config());
  contest.check_ids(options.lead);
  std::vector<BlendEntry> entries{
      {std::string(kFullPrefill)}, {std::string(kPrefixCaching)}, {std::string(kPlainReuse)}};
  const std::size_t baselines = entries.size();
  for (std::size_t method = 0; method < contest.methods().size(); ++method) {
    const BlendMethodInfo& info = contest.methods()[method];
    if (std::any_of(entries.begin(), entries.end(),
                    [&](const BlendEntry& entry) { return entry.name == info.name; })) {
      fail<ArgumentError>("blend: the name \"", printable(info.name),
                          "\" is taken; expected another for each method");
    }
    for (std::size_t step = 0; step < options.recompute.size(); ++step) {
      const double share = options.recompute[step];
      BlendEntry entry{info.name, share, info.is_control, {{share, options.check_layer}, method}};
      const bool has_choice = share > 0 && share < 1;
      if (has_choice && info.is_gradual) entry.choice.recompute.first_share = std::min(1.0, share * 4 / 3);
      if (!has_choice && method > 0) entry.twin = baselines + step;
      entries.push_back(entry);
    }
  }
  return entries;
}

}  // namespace attn::lab::detail
