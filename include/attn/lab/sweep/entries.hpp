#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attn/core/random.hpp"
#include "attn/lab/sweep/json_lines.hpp"
#include "attn/lab/sweep/options.hpp"

namespace attn::lab::detail {

/// The full cache, or a method at a budget.
struct Entry {
  std::optional<std::size_t> method = {};
  std::string name = std::string(kFullCache);
  double keep = 1;
  bool is_control = true;
  std::string key = std::string(kFullCache);  ///< names its trials; a method without a budget has one for all

  std::unique_ptr<Reading> reading(const Prefilled& prefilled, std::uint64_t seed) const {
    return method ? prefilled.evicted(*method, keep, seed) : prefilled.full();
  }
};

/// Each sample is another draw of the seeded methods.
inline std::uint64_t sample_seed(std::uint64_t seed, std::int64_t sample) {
  return attn::detail::hash(seed, sample);
}

/// The full cache, and then each method at each budget.
inline std::vector<Entry> entries_of(const Contest& contest, const std::vector<double>& keeps) {
  if (keeps.empty()) fail<ArgumentError>("sweep: keep is empty; expected at least one share");
  for (const double keep : keeps) {
    const bool valid = keep > 0 && keep <= 1;
    if (!valid) fail<ArgumentError>("sweep: keep is ", keep, "; expected a share above 0 and at most 1");
    if (std::count(keeps.begin(), keeps.end(), keep) > 1) {
      fail<ArgumentError>("sweep: keep has ", keep, " twice; expected each share once");
    }
  }
  std::vector<Entry> entries(1);
  for (std::size_t method = 0; method < contest.methods().size(); ++method) {
    const MethodInfo& info = contest.methods()[method];
    if (std::any_of(entries.begin(), entries.end(),
                    [&](const Entry& entry) { return entry.name == info.name; })) {
      fail<ArgumentError>("sweep: the name \"", printable(info.name),
                          "\" is taken; expected another for each method");
    }
    for (const double keep : keeps) {
      const std::string key = info.has_budget ? info.name + "@" + Json(keep).dump() : info.name;
      entries.push_back({method, info.name, keep, info.is_control, key});
    }
  }
  return entries;
}

/// The least share of so many tokens that a method accepts, in thousandths and rounded up.
inline double least_keep(const Contest& contest, std::size_t method, std::int64_t tokens) {
  int refused = 0;
  int accepted = 1000;
  while (accepted - refused > 1) {
    const int middle = (refused + accepted) / 2;
    try {
      contest.check(method, tokens, middle / 1000.0);
      accepted = middle;
    } catch (const ArgumentError&) {
      refused = middle;
    }
  }
  return accepted / 1000.0;
}

/// Throws if a budget is too small for its method. It names the neediest, whose remedy serves all. `origin`
/// starts the message.
inline void check_budgets(const Contest& contest, const std::vector<Entry>& entries, std::int64_t tokens,
                          std::string_view origin) {
  std::string cause;
  double needed = 0;
  for (const Entry& entry : entries) {
    if (!entry.method) continue;
    contest.check(*entry.method, tokens, 1);  // what fails here, no budget mends
    try {
      contest.check(*entry.method, tokens, entry.keep);
    } catch (const ArgumentError& error) {
      const double least = least_keep(contest, *entry.method, tokens);
      if (least > needed) cause = error.what();
      needed = std::max(needed, least);
    }
  }
  if (needed == 0) return;
  fail<ArgumentError>(origin, cause, ". For ", tokens, " tokens, raise keep to ", needed,
                      " or more, or protect fewer");
}

}  // namespace attn::lab::detail
