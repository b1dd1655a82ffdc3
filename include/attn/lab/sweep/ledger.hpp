#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <numeric>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "attn/lab/method_names.hpp"
#include "attn/lab/stopwatch.hpp"
#include "attn/lab/sweep/entries.hpp"
#include "attn/lab/sweep/resume_file.hpp"

namespace attn::lab::detail {

/// A trial that knows what a reading holds, and what evicting took.
inline Trial start_trial(const Reading& reading, bool timing) {
  const CacheBytes bytes = reading.bytes();
  Trial trial{{{"payload_bytes", static_cast<double>(bytes.payload)},
               {"bookkeeping_bytes", static_cast<double>(bytes.bookkeeping)},
               {"reserved_bytes", static_cast<double>(bytes.reserved)}}};
  if (timing) trial.numbers["eviction_seconds"] = reading.eviction_seconds();
  return trial;
}

/// Others' work only ever slows a step, and the first one also grows the cache, so the fastest counts.
inline void record_step(Trial& trial, double seconds) {
  double& fastest = trial.numbers.try_emplace("decode_seconds", seconds).first->second;
  fastest = std::min(fastest, seconds);
}

/// One number of each of an entry's trials, in the order of the samples.
inline std::vector<double> column(const std::vector<Trial>& trials, const std::string& name) {
  std::vector<double> numbers;
  for (const Trial& trial : trials) {
    const auto found = trial.numbers.find(name);
    if (found == trial.numbers.end()) {
      fail<FileError>("sweep: a trial in the resume file has no \"", name, "\"; expected an undamaged file");
    }
    numbers.push_back(found->second);
  }
  return numbers;
}

inline double mean(const std::vector<double>& numbers) {
  return std::accumulate(numbers.begin(), numbers.end(), 0.0) / static_cast<double>(numbers.size());
}

/// In how many trials this number is 1.
inline std::int64_t count_of(const std::vector<Trial>& trials, const std::string& name) {
  const std::vector<double> flags = column(trials, name);
  return std::count(flags.begin(), flags.end(), 1.0);
}

/// Over the trials that have this number.
inline std::optional<double> median(const std::vector<Trial>& trials, const std::string& name) {
  std::vector<double> numbers;
  for (const Trial& trial : trials) {
    if (trial.numbers.contains(name)) numbers.push_back(trial.numbers.at(name));
  }
  if (numbers.empty()) return std::nullopt;
  std::sort(numbers.begin(), numbers.end());
  return (numbers[(numbers.size() - 1) / 2] + numbers[numbers.size() / 2]) / 2;
}

inline CacheBytes mean_bytes(const std::vector<Trial>& trials) {
  const auto part = [&](const char* name) { return std::llround(mean(column(trials, name))); };
  return {part("payload_bytes"), part("bookkeeping_bytes"), part("reserved_bytes")};
}

/// The name under which `control` serves as a control for `entry`, if it does.
inline std::optional<std::string> control_name(const Entry& entry, const Entry& control) {
  if (!control.is_control || control.name == entry.name) return std::nullopt;
  if (control.method && (!entry.method || control.keep != entry.keep)) return std::nullopt;
  if (!control.name.starts_with(kControlPrefix)) return control.name;
  if (control.name.substr(kControlPrefix.size()) == entry.name) return std::string(kMatchedControl);
  return std::nullopt;
}

/// What every task reports of one entry. `trials` has each entry's, and `measures` names the numbers to
/// compare with the controls'.
inline SweepRow summarise(const std::vector<Entry>& entries, const std::vector<std::vector<Trial>>& trials,
                          std::size_t index, const std::vector<std::string>& measures, std::uint64_t seed) {
  const Entry& entry = entries[index];
  SweepRow row{entry.name,
               entry.keep,
               entry.is_control,
               mean_bytes(trials[index]),
               mean_bytes(trials.front()),
               median(trials[index], "eviction_seconds"),
               median(trials[index], "decode_seconds"),
               {}};
  for (std::size_t other = 0; other < entries.size(); ++other) {
    const auto control = control_name(entry, entries[other]);
    if (!control) continue;
    const std::int64_t bytes = mean_bytes(trials[other]).total();
    const bool is_at_equal_bytes = 20 * std::abs(row.cache.total() - bytes) <= bytes;
    for (const std::string& measure : measures) {
      row.gaps.push_back(
          {measure, *control,
           bootstrap_difference(column(trials[index], measure), column(trials[other], measure), seed),
           is_at_equal_bytes});
    }
  }
  return row;
}

/// Adds the settings that every task has to its own.
inline Json with_shared_settings(Json settings, const std::vector<MethodInfo>& methods,
                                 const SweepOptions& options) {
  settings.update({{"keep", options.keep}, {"seed", options.seed}, {"timing", options.timing}});
  Json& list = settings["methods"] = Json::array();
  for (const MethodInfo& method : methods) {
    Json fields = {{"name", method.name}, {"control", method.is_control}, {"settings", Json::object()}};
    for (const Setting& setting : method.settings) {
      std::visit([&](auto value) { fields["settings"][setting.name] = value; }, setting.value);
    }
    list.push_back(fields);
  }
  return settings;
}

/// Runs each trial once, in this run or an earlier one, and reports progress.
class Ledger {
 public:
  /// `settings` is all that the trials depend on, but for the model; `steps` is how often `trial` is called.
  Ledger(const SweepOptions& options, Json settings, std::int64_t steps)
      : progress_(options.progress), steps_(steps) {
    if (!options.resume) return;
    if (options.resume->model.empty()) {
      fail<ArgumentError>("sweep: resume.model is empty; expected a name that tells this model from others");
    }
    settings["model"] = options.resume->model;
    file_.emplace(options.resume->file, settings, trials_);
    resumed_ = std::ssize(trials_);
  }

  const Trial& trial(const std::string& name, const std::function<Trial()>& run) {
    auto found = trials_.find(name);
    if (found == trials_.end()) {
      found = trials_.emplace(name, run()).first;
      if (file_) file_->add(name, found->second);
    }
    if (progress_) progress_("evicting", ++done_, steps_);
    return found->second;
  }

  std::int64_t resumed() const { return resumed_; }

 private:
  Progress progress_;
  std::int64_t steps_;
  std::int64_t done_ = 0;
  std::int64_t resumed_ = 0;
  Trials trials_;
  std::optional<ResumeFile> file_;
};

}  // namespace attn::lab::detail
