#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <vector>

#include "case.hpp"

namespace bench {

/// One case's figures. Times and ceilings are the best of its rounds.
struct Result {
  const Case* source = nullptr;
  std::string error = {};  ///< if there is one, the case was not timed
  std::string shape = {};
  Cost cost = {};
  int rounds = 0;
  double seconds = std::numeric_limits<double>::infinity();
  double baseline_seconds = std::numeric_limits<double>::infinity();
  double flops_ceiling = 0;
  double bytes_ceiling = 0;
  bool on_cpu = false;
  std::int64_t allocations = 0;  ///< on the host, in one call
  std::int64_t scratch_bytes = 0;
  std::int64_t cache_bytes = 0;

  bool has_baseline() const { return !source->baseline.empty(); }
  double ratio() const { return seconds / baseline_seconds; }
  double flops_per_second() const { return cost.flops / seconds; }
  double bytes_per_second() const { return cost.bytes / seconds; }
  double flops_share() const { return cost.flops > 0 ? flops_per_second() / flops_ceiling : 0; }
  double bytes_share() const { return bytes_per_second() / bytes_ceiling; }
  double share() const { return std::max(flops_share(), bytes_share()); }
};

/// The best square fp32 matrix products, in FLOP/s.
struct Products {
  double attn = 0;
  double eigen = 0;
  double ceiling = 0;  ///< bare multiply-adds, in turns with them

  double best() const { return std::max(attn, eigen); }
};

struct Run {
  std::string machine = {};
  bool is_quick = false;
  std::vector<Result> results = {};
  Products products = {};
};

/// How long a case's rounds go on: for `seconds`, and for `rounds` unless that takes five times as long.
struct Patience {
  double seconds = 0;
  int rounds = 0;
};

/// Checks a case, then times it in turns with its baseline and the ceilings.
Result measure(const Case& subject, const Patience& patience);

/// Frees what `measure` keeps between cases.
void release_operands();

Products measure_products(const Patience& patience);

/// Calls of `operator new` so far.
std::int64_t allocations();

/// The bytes that those calls asked for, whether freed since or not.
std::int64_t allocated_bytes();

/// One target of one case.
struct Verdict {
  std::string target;
  std::string measured;
  bool is_met = false;
};

std::vector<Verdict> verdicts(const Result& result);

/// Why a share cannot be trusted, or nothing.
std::string doubt(const Result& result, const Products& products);

/// The cases of one table that were timed.
struct Group {
  std::string table;
  std::vector<const Result*> results;
};

std::vector<Group> groups(const Run& run);

/// With this many digits after the point.
std::string fixed(double value, int digits);

/// To three digits or more.
std::string figure(double value);

std::string percent(double share);

/// The baseline's name, with as much of its path as differs.
std::string baseline_name(const Case& subject);

std::string to_text(const Run& run);
std::string to_json(const Run& run);
std::string to_svg(const Group& group, const Run& run);

}  // namespace bench
