#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "attn/lab/blend_sweep/deviation.hpp"
#include "attn/lab/blend_sweep/trials.hpp"
#include "attn/lab/sweep/text_sweep.hpp"

namespace attn::lab {

struct BlendTextTask {
  std::int64_t chunks = 6;
  std::int64_t chunk_tokens = 96;        ///< the first chunk's include `bos`
  std::int64_t question_tokens = 16;     ///< follow the chunks, and are always computed
  std::int64_t continuation = 32;        ///< tokens fed after those, off the clock
  std::int64_t samples = 8;              ///< passages, spread evenly over the text
  std::optional<std::int32_t> bos = {};  ///< put before each passage
  bool attention_deviation = true;       ///< it computes the question's attention a second time, plainly

  std::int64_t prompt_tokens() const { return chunks * chunk_tokens + question_tokens; }

  /// How many tokens of the text one sample takes.
  std::int64_t passage() const { return prompt_tokens() + continuation - (bos ? 1 : 0); }
};

/// Its gaps are in "kl", "top1" and "attention_deviation".
struct BlendTextRow : BlendRow {
  Interval perplexity;  ///< of the continuation

  /// The Frobenius norm, over heads and the question's rows, of the attention weights less full prefill's:
  /// its mean over layers, and each layer's.
  std::optional<Interval> attention_deviation = {};
  std::vector<double> attention_deviation_by_layer = {};

  /// The share of the values' deviation that lies in the tokens recomputed to the end: its mean over layers
  /// from 1, and each layer's. The exact baselines have none.
  std::optional<Interval> deviation_held = {};
  std::vector<double> deviation_held_by_layer = {};
};

struct BlendTextSweep {
  BlendTextTask task;
  BlendSweepOptions options;
  std::vector<BlendMethodInfo> methods;
  std::int64_t text_tokens = 0;
  std::string text_digest;  ///< the SHA-256 of the ids

  std::vector<BlendTextRow> baselines = {};  ///< full prefill, prefix caching and plain reuse
  std::vector<BlendTextRow> rows = {};       ///< each method at each share
  std::vector<LayerDeviation> layers = {};   ///< of the chunks as they were stored

  /// Passages that share tokens are not independent, so their intervals are too narrow.
  bool samples_overlap() const { return task.samples * task.passage() > text_tokens; }
};

namespace detail {

/// What can be checked without a model.
inline void check_blend_task(const BlendTextTask& task, std::int64_t text_tokens) {
  constexpr std::int64_t kMost = std::int64_t{1} << 30;
  for (const auto& [name, value, least] : {std::tuple{"chunks", task.chunks, 1},
                                           {"chunk_tokens", task.chunk_tokens, 1},
                                           {"question_tokens", task.question_tokens, 1},
                                           {"continuation", task.continuation, 0},
                                           {"samples", task.samples, 1}}) {
    if (value < least || value > kMost)
      fail<ArgumentError>("blend: ", name, " is ", value, "; expected ", least, " to ", kMost);
  }
  // Identical passages would narrow the interval and add no evidence.
  const std::int64_t needed = task.passage() + task.samples - 1;
  if (text_tokens < needed) {
    fail<ArgumentError>("blend: the text has ", text_tokens, " tokens; expected at least ", needed, " for ",
                        task.samples, " samples of ", task.chunks, " chunks of ", task.chunk_tokens,
                        " tokens and ", task.question_tokens + task.continuation, " after them");
  }
}

/// Compares each pass over one passage with its full prefill.
class BlendTextSample {
 public:
  BlendTextSample(const BlendTextSweep& sweep, std::int64_t layers, Ids continuation)
      : sweep_(sweep), layers_(layers), continuation_(continuation) {}

  void measure(const BlendEntry& entry, BlendedPrompt& pass, Trial& trial) {
    const ReadPrompt& read = *pass.read;
    const Tensor<float> logits = logits_along(read, continuation_);
    if (entry.name == kFullPrefill) {
      truth_.emplace(logits);
      full_ = std::move(pass.read);
    }
    truth_->compare(logits, continuation_, trial);
    if (sweep_.task.attention_deviation) compare_attention(read, trial);
    if (entry.name == kPlainReuse) compare_caches(read, trial);
    if (entry.is_exact_baseline()) return;
    record_layers("deviation_held", 1, trial,
                  [&](std::int64_t layer) { return values_->share_at(pass.recomputed, layer); });
  }

 private:
  /// Records each layer's number, and their mean from layer `first` on.
  template <class Number>
  void record_layers(const std::string& name, std::int64_t first, Trial& trial, const Number& number) const {
    std::vector<double> counted;
    for (std::int64_t layer = 0; layer < layers_; ++layer) {
      const double own = trial.numbers[at_layer(name, layer)] = number(layer);
      if (layer >= first) counted.push_back(own);
    }
    trial.numbers[name] = mean(counted);
  }

  void compare_attention(const ReadPrompt& read, Trial& trial) {
    record_layers("attention_deviation", 0, trial, [&](std::int64_t layer) {
      const Tensor<float> weights = read.attention(layer);
      if (std::ssize(attention_) == layer) attention_.push_back(weights);
      return attention_deviation(attention_[static_cast<std::size_t>(layer)], weights);
    });
  }

  /// Plain reuse leaves the stored keys and values in its cache, so no further prefill is needed.
  void compare_caches(const ReadPrompt& reused, Trial& trial) {
    const std::int64_t first = sweep_.task.chunk_tokens;
    const std::int64_t end = first * sweep_.task.chunks;
    const std::int64_t check_layer = sweep_.options.check_layer;
    values_.emplace(*full_, reused, &ReadPrompt::values, layers_, first, end)
        .record("values", check_layer, trial);
    TokenDeviations(*full_, reused, &ReadPrompt::keys, layers_, first, end)
        .record("keys", check_layer, trial);
    full_.reset();
  }

  const BlendTextSweep& sweep_;
  std::int64_t layers_;
  Ids continuation_;
  std::unique_ptr<ReadPrompt> full_;
  std::optional<Truth> truth_;
  std::vector<Tensor<float>> attention_;  ///< full prefill's
  std::optional<TokenDeviations> values_;
};

inline BlendTextRow blend_text_row(const BlendTrials& all, std::size_t index, std::int64_t layers,
                                   const BlendTextSweep& sweep) {
  const std::vector<Trial>& trials = all.of(index);
  std::vector<std::string> measures{"kl", "top1"};
  if (sweep.task.attention_deviation) measures.emplace_back("attention_deviation");
  BlendTextRow row{all.row(index, measures, false), perplexity_of(trials, sweep.options.seed)};
  const auto fill = [&](const std::string& name, std::optional<Interval>& overall,
                        std::vector<double>& by_layer) {
    if (!trials.front().numbers.contains(name)) return;
    overall = bootstrap_mean(column(trials, name), sweep.options.seed);
    for (std::int64_t layer = 0; layer < layers; ++layer)
      by_layer.push_back(mean(column(trials, at_layer(name, layer))));
  };
  fill("attention_deviation", row.attention_deviation, row.attention_deviation_by_layer);
  fill("deviation_held", row.deviation_held, row.deviation_held_by_layer);
  return row;
}

}  // namespace detail

/// What blending costs a model on running text, and how much sooner its first token comes. Each passage is
/// cut into chunks, which are prefilled apart, and a question. The predictions after the question and after
/// each token of the continuation are compared with full prefill's. Intervals come from a paired bootstrap
/// over passages.
inline BlendTextSweep sweep_text(const BlendContest& contest, Ids text, const BlendTextTask& task = {},
                                 const BlendSweepOptions& options = {}) {
  detail::check_blend_task(task, std::ssize(text));
  contest.check_length(task.prompt_tokens() + task.continuation);
  contest.check_ids(text);
  if (task.bos) contest.check_ids({&*task.bos, 1});
  if (task.attention_deviation && !contest.shows_attention()) {
    detail::fail<ArgumentError>(
        "blend: attention_deviation is on and the model has replaced policies; expected it to be off, as the "
        "weights would be those of the checkpoint's specs");
  }
  detail::BlendTrials trials(contest, options, task.samples, task.prompt_tokens());

  BlendTextSweep sweep{task, options, contest.methods(), std::ssize(text), detail::digest_of(text)};
  const std::int64_t layers = contest.config().layers;
  const auto prompt_tokens = static_cast<std::size_t>(task.prompt_tokens());
  std::vector<std::int64_t> ends;
  for (std::int64_t chunk = 1; chunk <= task.chunks; ++chunk) ends.push_back(chunk * task.chunk_tokens);
  for (std::int64_t sample = 0; sample < task.samples; ++sample) {
    const std::vector<std::int32_t> ids =
        detail::passage_of(text, {task.prompt_tokens(), task.continuation, task.samples, task.bos}, sample);
    detail::BlendTextSample passage(sweep, layers, Ids(ids).subspan(prompt_tokens));
    trials.add_sample(Ids(ids).first(prompt_tokens), ends,
                      task.attention_deviation ? task.question_tokens : 0,
                      [&](auto&... pass) { passage.measure(pass...); });
  }
  for (std::size_t index = 0; index < trials.entries().size(); ++index) {
    const detail::BlendEntry& entry = trials.entries()[index];
    (entry.share ? sweep.rows : sweep.baselines)
        .push_back(detail::blend_text_row(trials, index, layers, sweep));
    for (std::int64_t layer = 0; entry.name == kPlainReuse && layer < layers; ++layer) {
      sweep.layers.push_back(
          {detail::TokenDeviations::summary(trials.of(index), "values", layer, options.seed),
           detail::TokenDeviations::summary(trials.of(index), "keys", layer, options.seed)});
    }
  }
  return sweep;
}

}  // namespace attn::lab
