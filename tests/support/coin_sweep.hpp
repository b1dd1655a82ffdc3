#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/sweep.hpp"
#include "support/scripted_contest.hpp"

namespace sweep_test {

namespace fs = std::filesystem;
namespace lab = attn::lab;
using Tokens = ScriptedContest::Tokens;
using State = ScriptedContest::State;
using doctest::Approx;
using nlohmann::json;

inline fs::path fixture(const std::string& name) { return fs::path(ATTN_FIXTURES) / name; }
inline std::string bytes_of(const fs::path& path) { return lab::detail::read_file(path, 1U << 20U); }
inline bool holds(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

inline std::size_t occurrences(const std::string& text, const std::string& part) {
  return text.size() - lab::detail::replace_all(text, part, part.substr(1)).size();
}

// In the text task the vocabulary is a coin, and the full cache finds it fair.

/// Two passages of 10 + 3 tokens. The first's context ends in 0 and it goes on 1, 0, 0; the second's ends in
/// 1, and it goes on 0, 0, 1.
inline Tokens coin_text() { return {1, 1, 1, 1, 1, 1, 1, 1, 1, 0, 1, 0, 0, 1}; }
inline constexpr lab::TextTask kCoinTask{.context = 10, .continuation = 3, .samples = 2};

/// Evicted caches give 0 odds of 9 to 1, but "good" gives it 1 to 3 in the second passage.
inline ScriptedContest coin_contest(std::vector<lab::MethodInfo> methods = {
                                        {"good", {{"window", std::int64_t{4}}}},
                                        {.name = "recency", .is_control = true}}) {
  return {std::move(methods), 2, [](const State& state, float* logits) {
            if (state.keep == 1) return;
            logits[0] = state.method == "good" && state.seen[9] == 1 ? -std::log(3.0F) : std::log(9.0F);
          }};
}

inline lab::SweepOptions untimed(const fs::path& resume = {}) {
  lab::SweepOptions options{.keep = {0.5, 1}, .seed = 7, .timing = false};
  if (!resume.empty()) options.resume = {resume, "coin"};
  return options;
}

inline void check_interval(const lab::Interval& interval, double low, double mean, double high) {
  CHECK(interval.low == Approx(low).epsilon(1e-6));
  CHECK(interval.mean == Approx(mean).epsilon(1e-6));
  CHECK(interval.high == Approx(high).epsilon(1e-6));
}

}  // namespace sweep_test
