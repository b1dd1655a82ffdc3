// A shared host's speed drifts within seconds, so contenders are timed in turns, and the best of each counts.
#include <algorithm>
#include <exception>
#include <string>

#include "attn/core/error.hpp"
#include "attn/lab/stopwatch.hpp"
#include "results.hpp"

namespace bench {
namespace measuring {

using attn::lab::detail::Stopwatch;

/// A case that has passed its check.
class Contender {
 public:
  Contender() = default;

  explicit Contender(const Case& subject) : source_(&subject), work_(subject.prepare()) {
    const double first = time();
    cost_ = work_.check();
    // Short calls are timed many at once, so that the clock and the waking of threads do not count.
    constexpr double kShortest = 1e-3;
    if (work_.reset || first > 20 * kShortest) return;
    calls_ = static_cast<int>(std::clamp(kShortest / std::min({time(), time(), time()}), 1.0, 1e4));
  }

  /// The seconds of one call.
  double time() {
    if (work_.reset) work_.reset();
    const std::int64_t before = allocations();
    Stopwatch watch;
    for (int call = 0; call < calls_; ++call) work_.run();
    if (work_.wait) work_.wait();
    const double seconds = watch.lap();
    allocations_ = (allocations() - before + calls_ - 1) / calls_;
    return seconds / calls_;
  }

  /// One round: both ceilings at about this work's size, then the work.
  void take_turn(Result& result) {
    // A shorter burst would time the waking of threads, and a longer one only repeat itself.
    constexpr double kShortestBurst = 0.004;
    constexpr double kLongestBurst = 0.25;
    const Ceilings& ceilings = work_.ceilings;
    const double rate = result.rounds > 0 ? result.flops_ceiling : ceilings.flops_per_second(1e8);
    const double flops = std::clamp(cost_.flops * calls_, kShortestBurst * rate, kLongestBurst * rate);
    result.bytes_ceiling = std::max(result.bytes_ceiling, ceilings.bytes_per_second(cost_.bytes, calls_));
    result.flops_ceiling = std::max(result.flops_ceiling, ceilings.flops_per_second(flops));
    result.seconds = std::min(result.seconds, time());
    result.allocations = allocations_;
    ++result.rounds;
  }

  const Case* source() const { return source_; }

  Result untimed() const {
    return {.source = source_,
            .shape = work_.shape,
            .cost = cost_,
            .on_cpu = work_.ceilings.is_cpu,
            .scratch_bytes = work_.scratch_bytes,
            .cache_bytes = work_.cache_bytes};
  }

 private:
  const Case* source_ = nullptr;
  Work work_;
  Cost cost_;
  int calls_ = 1;
  std::int64_t allocations_ = 0;
};

/// The cases of a table mostly share a baseline, so the last one is kept, and so is the last case, which may
/// be the next baseline.
struct Kept {
  Contender baseline;
  Contender subject;

  void choose_baseline(const std::string& path) {
    const auto is_it = [&](const Case* some) { return some != nullptr && some->path() == path; };
    if (is_it(baseline.source())) return;
    baseline = {};
    if (is_it(subject.source())) return std::swap(baseline, subject);
    for (const Case& some : cases()) {
      try {
        if (is_it(&some)) baseline = Contender(some);
      } catch (const std::exception& error) {
        attn::detail::fail<attn::Error>("its baseline, ", path, ", failed: ", error.what());
      }
    }
  }
};

Kept kept;

}  // namespace measuring

Result measure(const Case& subject, const Patience& patience) try {
  using measuring::kept;
  if (!subject.baseline.empty()) kept.choose_baseline(subject.baseline);
  kept.subject = {};
  kept.subject = measuring::Contender(subject);
  Result result = kept.subject.untimed();
  measuring::Stopwatch watch;
  double spent = 0;
  do {
    if (result.has_baseline())
      result.baseline_seconds = std::min(result.baseline_seconds, kept.baseline.time());
    kept.subject.take_turn(result);
    spent += watch.lap();
  } while (spent < patience.seconds * (result.rounds < patience.rounds ? 5 : 1));
  return result;
} catch (const std::exception& error) {
  return {.source = &subject, .error = error.what()};
}

void release_operands() { measuring::kept = {}; }

}  // namespace bench
