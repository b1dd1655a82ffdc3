#pragma once

#include <benchmark/benchmark.h>

#include <algorithm>
#include <chrono>
#include <limits>

// A shared host's speed drifts within seconds, so contenders are timed in turns, and the best of each counts.

template <class Work>
double seconds(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// Each of the two does its work once and returns the seconds that count.
template <class Baseline, class Contender>
void compare(benchmark::State& state, const Baseline& time_baseline, const Contender& time_contender) {
  double baseline = std::numeric_limits<double>::infinity();
  double best = baseline;
  for ([[maybe_unused]] const auto round : state) {
    baseline = std::min(baseline, time_baseline());
    const double time = time_contender();
    state.SetIterationTime(time);
    best = std::min(best, time);
  }
  state.counters["best_ms"] = best * 1e3;
  state.counters["baseline_ms"] = baseline * 1e3;
  state.counters["time_ratio"] = best / baseline;
}

template <int Rounds>
void in_turns(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Iterations(Rounds)->Unit(benchmark::kMillisecond);
}
