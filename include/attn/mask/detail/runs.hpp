#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "attn/core/lend.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/site.hpp"
#include "attn/mask/detail/checks.hpp"

// A label for every position, stored as runs of equal labels. The size follows the number of runs and not of
// positions, so a GPU gets it cheaply at each call, and a range is uniform if both ends lie in one run.

namespace attn::detail {

inline constexpr std::int32_t kNoLabel = -1;

/// It lasts until the next run starts.
struct LabelRun {
  std::int32_t start = INT32_MIN;
  std::int32_t label = kNoLabel;
  std::int32_t group = 0;  ///< never falls from run to run; equal labels share one
};

/// One sequence's runs. Neighbours differ in label.
class LabelRuns {
 public:
  /// Labels the positions from `start` on. Starts must not fall; a repeated one replaces the earlier label.
  ATTN_DETAIL_ON_USE
  void from(std::int32_t start, std::int32_t label) {
    if (runs_.back().start == start) runs_.pop_back();
    if (runs_.back().label != label) runs_.push_back({start, label, 0});
  }

  std::vector<LabelRun>& runs() { return runs_; }
  const std::vector<LabelRun>& runs() const { return runs_; }

 private:
  std::vector<LabelRun> runs_{LabelRun{}};
};

/// Finds a position's run. A directory of equal buckets leaves the binary search next to nothing to do.
struct RunFinder {
  const LabelRun* runs = nullptr;
  const std::int32_t* directory =
      nullptr;              ///< per sequence: the run at each bucket's start, then its last run
  std::int32_t stride = 0;  ///< between sequences' directories; 0 if all share one
  std::int32_t shift = 0;
  std::int32_t last_bucket = 0;  ///< bucket -1 holds the negative positions, and this one all that are left

  /// Each sequence's labels from position -1 to `last_start`, which spare the CPU the search. Null on a
  /// device, and where they would be too many.
  const std::int32_t* labels = nullptr;
  std::int32_t label_stride = 0;
  std::int32_t last_start = 0;

  ATTN_HD const LabelRun* find(std::int32_t batch, std::int32_t position) const {
    const std::int32_t bucket = smaller(larger(position >> shift, -1), last_bucket);
    const std::int32_t* const entry = directory + std::int64_t{batch} * stride + bucket + 1;
    std::int32_t low = entry[0];
    for (std::int32_t high = entry[1]; low < high;) {
      const std::int32_t middle = high - (high - low) / 2;
      if (runs[middle].start <= position) {
        low = middle;
      } else {
        high = middle - 1;
      }
    }
    return runs + low;
  }

  ATTN_HD ATTN_DETAIL_INLINE std::int32_t label(std::int32_t batch, std::int32_t position) const {
    if (labels != nullptr)
      return labels[batch * label_stride + smaller(larger(position, -1), last_start) + 1];
    return find(batch, position)->label;
  }

  /// How many of the positions have a label, where there is only one label.
  ATTN_HD Coverage labelled(std::int32_t batch, Range positions) const {
    const LabelRun* const run = find(batch, positions.min);
    if (run != find(batch, positions.max)) return Coverage::Partial;
    return run->label == kNoLabel ? Coverage::Empty : Coverage::Full;
  }
};

/// Owns the runs of a mask. `Bound` is an aggregate of one `RunFinder`, and holds the mask's formula
/// as `label` and `keeps_labels`, which let the CPU look each token up once a tile.
template <class Bound>
class RunMask {
 public:
  /// Calls that go beyond `length` positions are refused.
  RunMask(const char* name, const std::vector<LabelRuns>& sequences, std::int64_t length = INT64_MAX)
      : name_(name), sequences_(static_cast<std::int64_t>(sequences.size())), length_(length) {
    RunFinder& finder = bound_.finder;
    choose_buckets(sequences, finder);
    auto tables = std::make_shared<Tables>();
    for (const LabelRuns& sequence : sequences) append(sequence.runs(), finder, *tables);
    finder.runs = tables->runs.data();
    finder.directory = tables->directory.data();
    finder.stride = sequences_ == 1 ? 0 : finder.last_bucket + 3;
    list_labels(finder, *tables);
    tables_ = std::move(tables);
  }

  ATTN_HD bool operator()(Site site) const { return bound_(site); }
  ATTN_HD Coverage classify(const TileBounds& tile) const { return bound_.classify(tile); }
  ATTN_HD const Bound& host_view() const { return bound_; }

  template <class Backend>
  Bound bind(const Backend& backend, const Problem& problem) const {
    check_mask_batch(name_, sequences_, problem);
    check_mask_length(name_, length_, problem);
    Bound bound = bound_;
    bound.finder.runs = lend(backend, tables_->runs);
    bound.finder.directory = lend(backend, tables_->directory);
    if constexpr (!std::same_as<typename Backend::Space, Host>) bound.finder.labels = nullptr;
    return bound;
  }

 private:
  struct Tables {
    std::vector<LabelRun> runs;
    std::vector<std::int32_t> directory;
    std::vector<std::int32_t> labels;
  };

  /// The last bucket starts at or after the last run, so positions beyond all runs need no search.
  static void choose_buckets(const std::vector<LabelRuns>& sequences, RunFinder& finder) {
    constexpr std::int64_t kBucketsPerRun = 8;
    std::int64_t most_runs = 1;
    for (const LabelRuns& sequence : sequences) {
      most_runs = std::max(most_runs, static_cast<std::int64_t>(sequence.runs().size()));
      finder.last_start = std::max(finder.last_start, sequence.runs().back().start);
    }
    while (finder.last_start >> finder.shift > kBucketsPerRun * most_runs) ++finder.shift;
    finder.last_bucket = (finder.last_start >> finder.shift) + 1;
  }

  static void append(const std::vector<LabelRun>& runs, const RunFinder& finder, Tables& tables) {
    auto run = static_cast<std::int32_t>(tables.runs.size());
    tables.runs.insert(tables.runs.end(), runs.begin(), runs.end());
    const auto last = static_cast<std::int32_t>(tables.runs.size()) - 1;
    const LabelRun* const all = tables.runs.data();
    tables.directory.push_back(run);
    for (std::int64_t bucket = 0; bucket <= finder.last_bucket; ++bucket) {
      while (run < last && all[run + 1].start <= bucket << finder.shift) ++run;
      tables.directory.push_back(run);
    }
    tables.directory.push_back(last);
  }

  void list_labels(RunFinder& finder, Tables& tables) const {
    constexpr std::int64_t kMostLabels = 1 << 22;
    if (sequences_ * (std::int64_t{finder.last_start} + 2) > kMostLabels) return;
    for (std::int32_t sequence = 0; sequence < sequences_; ++sequence) {
      for (std::int32_t position = -1; position <= finder.last_start; ++position) {
        tables.labels.push_back(finder.find(sequence, position)->label);
      }
    }
    finder.labels = tables.labels.data();
    finder.label_stride = sequences_ == 1 ? 0 : finder.last_start + 2;
  }

  const char* name_;
  std::int64_t sequences_;
  std::int64_t length_;
  std::shared_ptr<const Tables> tables_;
  Bound bound_;
};

}  // namespace attn::detail
