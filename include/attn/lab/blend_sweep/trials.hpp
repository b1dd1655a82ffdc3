#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/blend_sweep/entries.hpp"
#include "attn/lab/sweep/ledger.hpp"

namespace attn::lab::detail {

/// `ids` cut into chunks at `ends`. What follows the last is the question.
inline BlendPrompt cut_into_chunks(Ids ids, const std::vector<std::int64_t>& ends,
                                   const std::vector<std::int32_t>& lead) {
  BlendPrompt prompt{{}, {ids.begin() + ends.back(), ids.end()}, lead};
  std::int64_t first = 0;
  for (const std::int64_t end : ends)
    prompt.chunks.emplace_back(ids.begin() + std::exchange(first, end), ids.begin() + end);
  return prompt;
}

/// The logits after a prompt, and after each of `ids` that follow it.
inline Tensor<float> logits_along(const ReadPrompt& read, Ids ids) {
  if (ids.empty()) return read.logits();
  const Tensor<float> later = read.reading()->read(ids);
  Tensor<float> all({1 + later.extent(0), later.extent(1)});
  std::copy(later.begin(), later.end(), std::copy(read.logits().begin(), read.logits().end(), all.begin()));
  return all;
}

/// Takes each sample through all entries in turn, times them, and sums up what a task measured of them.
class BlendTrials {
 public:
  /// Adds to the trial, off the clock. It may keep the pass's prompt. Full prefill comes first.
  using Measure = std::function<void(const BlendEntry&, BlendedPrompt&, Trial&)>;

  /// The contest and the options are borrowed. `longest` is the most tokens in any of the `samples` prompts.
  BlendTrials(const BlendContest& contest, const BlendSweepOptions& options, std::int64_t samples,
              std::int64_t longest)
      : contest_(contest),
        options_(options),
        entries_(blend_entries(contest, options)),
        trials_(entries_.size()),
        steps_(samples * std::ssize(entries_)),
        shelf_(contest.shelf({options.store.empty() ? room_for_chunks(longest) : 0, options.store})) {}

  const std::vector<BlendEntry>& entries() const { return entries_; }
  const std::vector<Trial>& of(std::size_t entry) const { return trials_[entry]; }

  void add_sample(Ids ids, const std::vector<std::int64_t>& chunk_ends, std::int64_t queries,
                  const Measure& measure) {
    const std::int64_t sample = std::ssize(trials_.front());
    const Forms forms(ids, chunk_ends, options_.lead, queries);
    shelf_->prepare(forms.chunked);
    if (sample == 0 && options_.timing) warm_up(ids);
    for (std::size_t index = 0; index < entries_.size(); ++index) {
      const BlendEntry& entry = entries_[index];
      trials_[index].push_back(entry.twin ? trials_[*entry.twin].back() : run(entry, forms, sample, measure));
      if (options_.progress) options_.progress("blending", ++done_, steps_);
    }
  }

  /// `measures` names the numbers to compare with plain reuse's and the controls', and if `with_full` with
  /// full prefill's.
  BlendRow row(std::size_t index, const std::vector<std::string>& measures, bool with_full) const {
    const BlendEntry& entry = entries_[index];
    const std::vector<Trial>& own = trials_[index];
    BlendRow row{entry.name,
                 entry.share,
                 entry.is_control,
                 mean(column(own, "recomputed")),
                 bootstrap_mean(column(own, "kl"), options_.seed),
                 bootstrap_mean(column(own, "top1"), options_.seed),
                 column(own, "kl"),
                 median(own, "seconds"),
                 median(trials_.front(), "seconds"),
                 {}};
    for (std::size_t other = 0; other < entries_.size(); ++other) {
      const BlendEntry& control = entries_[other];
      const bool is_baseline = control.name == kPlainReuse || (with_full && control.name == kFullPrefill);
      if (other == index || !(is_baseline || (control.is_control && control.share == entry.share))) continue;
      for (const std::string& measure : measures) {
        if (measure == "kl" && control.name == kFullPrefill) continue;  // it would be the KL itself
        row.gaps.push_back(
            {measure, control.name,
             bootstrap_difference(column(own, measure), column(trials_[other], measure), options_.seed)});
      }
    }
    return row;
  }

 private:
  /// One prompt as each baseline and method takes it.
  struct Forms {
    Forms(Ids all, const std::vector<std::int64_t>& ends, const std::vector<std::int32_t>& lead,
          std::int64_t kept_queries)
        : ids(all),
          chunked(cut_into_chunks(all, ends, lead)),
          prefixed(cut_into_chunks(all, {ends.front()}, lead)),
          context(ends.back()),
          queries(kept_queries) {}

    Ids ids;
    BlendPrompt chunked;
    BlendPrompt prefixed;
    std::int64_t context;
    std::int64_t queries;
  };

  /// Enough for one prompt's chunks to push out only earlier prompts'.
  std::int64_t room_for_chunks(std::int64_t tokens) const {
    constexpr std::int64_t kSlack = 1 << 24;
    const ModelConfig& config = contest_.config();
    const std::int64_t floats = 2 * config.layers * config.kv_heads * config.head_dim * tokens;
    return floats * static_cast<std::int64_t>(sizeof(float)) + kSlack;
  }

  BlendedPrompt pass(ChunkShelf& shelf, const BlendEntry& entry, const Forms& forms,
                     std::int64_t sample) const {
    if (entry.name == kFullPrefill) return {contest_.prefill(forms.ids, forms.queries)};
    BlendChoice choice = entry.choice;
    choice.seed = sample_seed(options_.seed, sample);
    return shelf.blend(entry.name == kPrefixCaching ? forms.prefixed : forms.chunked, choice, forms.queries);
  }

  /// Each entry reads a few tokens once, so that none pays for starting threads or loading code.
  void warm_up(Ids ids) const {
    constexpr std::int64_t kChunk = 8;
    const std::int64_t context = std::min(2 * kChunk, std::ssize(ids) - 1);
    std::vector<std::int64_t> ends{context};
    if (context > kChunk) ends.insert(ends.begin(), kChunk);
    const Forms forms(ids.first(static_cast<std::size_t>(context + 1)), ends, options_.lead, 0);
    const auto in_memory = contest_.shelf({});
    for (const BlendEntry& entry : entries_) {
      if (!entry.twin) pass(*in_memory, entry, forms, 0);
    }
  }

  Trial run(const BlendEntry& entry, const Forms& forms, std::int64_t sample, const Measure& measure) {
    // A stored file may prove to be damaged. It is then replaced, which is no part of the time to be
    // measured.
    for (int attempt = 0; attempt < 2; ++attempt) {
      Stopwatch watch;
      BlendedPrompt blended = pass(*shelf_, entry, forms, sample);
      const double seconds = watch.lap();
      if (blended.missing_chunks > 0) continue;
      Trial trial{{{"recomputed", static_cast<double>(recomputed(entry, forms, blended)) /
                                      static_cast<double>(forms.context)}}};
      if (options_.timing) trial.numbers["seconds"] = seconds;
      measure(entry, blended, trial);
      return trial;
    }
    fail<Error>(
        "blend: the store has twice lost a chunk that it was given; expected nothing else to change \"",
        options_.store.string(), "\"");
  }

  static std::int64_t recomputed(const BlendEntry& entry, const Forms& forms, const BlendedPrompt& blended) {
    if (entry.name == kFullPrefill) return forms.context;
    if (entry.name == kPrefixCaching) return forms.context - std::ssize(forms.chunked.chunks.front());
    return std::ssize(blended.recomputed);
  }

  const BlendContest& contest_;
  const BlendSweepOptions& options_;
  std::vector<BlendEntry> entries_;
  std::vector<std::vector<Trial>> trials_;
  std::int64_t steps_;
  std::int64_t done_ = 0;
  std::unique_ptr<ChunkShelf> shelf_;
};

}  // namespace attn::lab::detail
