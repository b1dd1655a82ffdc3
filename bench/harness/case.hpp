#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

namespace bench {

/// What a backend can do at best. Each member works once, and returns the rate that it reached.
struct Ceilings {
  std::function<double(double flops)> flops_per_second;
  std::function<double(double bytes, int passes)> bytes_per_second;
  bool is_cpu = false;  ///< the arithmetic is bare fp32 multiply-adds, which no matrix product may beat
};

/// The host's, on all of `attn::Cpu`'s threads.
Ceilings cpu_ceilings();

/// What one call must do, however it is written. Hidden pairs and keys do not count.
struct Cost {
  double flops = 0;
  double bytes = 0;
};

/// A case with its operands in place.
struct Work {
  std::string shape = {};
  std::function<void()> run = {};

  /// Follows one `run`. It throws if that gave a wrong result.
  std::function<Cost()> check = {};

  std::function<void()> reset = {};  ///< if given, it precedes each run and is not timed
  std::function<void()> wait = {};   ///< for a device, after the runs that are timed together
  Ceilings ceilings = cpu_ceilings();
  std::int64_t scratch_bytes = 0;
  std::int64_t cache_bytes = 0;
};

/// What the library sets itself for a case. 0 sets nothing.
struct Targets {
  double least_share = 0;  ///< of the roofline
  double most_ratio = 0;   ///< to the baseline's time
  bool no_allocation = false;
};

struct Case {
  std::string table;  ///< the cases that are shown together, such as "cpu/masks/prefill"
  std::string name;
  std::function<Work()> prepare;
  std::string baseline = {};  ///< the path of a case that takes turns with this one
  Targets targets = {};
  bool is_slow = false;  ///< left out of the quick form

  std::string path() const { return table + '/' + name; }
};

inline std::vector<Case>& cases() {
  static std::vector<Case> all;
  return all;
}

inline void add(Case added) { cases().push_back(std::move(added)); }

/// What the report should say about cases that are absent.
inline std::vector<std::string>& notes() {
  static std::vector<std::string> all;
  return all;
}

inline std::vector<void (*)()>& registrations() {
  static std::vector<void (*)()> all;
  return all;
}

}  // namespace bench

/// Starts a function that adds cases. `main` calls it, so that a policy's error is reported as one.
#define BENCH_CASES(name)                                                              \
  static void add_##name();                                                            \
  static const bool has_##name = (bench::registrations().push_back(add_##name), true); \
  static void add_##name()
