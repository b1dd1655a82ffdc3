#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/blend_sweep/trials.hpp"
#include "attn/lab/sweep/question_sweep.hpp"
#include "attn/lab/sweep/truth.hpp"

namespace attn::lab {

/// A question with `chunk_ends`.
struct ChunkedQuestion : Question {
  /// The prompt again, each time without a chunk that the answer should need, under a name for the reports.
  std::map<std::string, std::vector<std::int32_t>> ablations = {};
};

struct BlendQuestionTask {
  std::int64_t max_tokens = 32;                 ///< of a reply
  std::optional<std::int64_t> max_length = {};  ///< of a prompt and its reply; by default, the trained length
};

/// How well some questions were answered.
struct AnswerSummary {
  std::int64_t examples = 0;
  std::int64_t cut = 0;  ///< how many answers only `max_tokens` ended
  Interval exact_match;  ///< with Wilson's interval
  Interval f1;           ///< with a bootstrap over examples
};

/// Its `kl` and `top1` are over the tokens of full prefill's reply. Its gaps are in "exact_match", "f1" and
/// "kl"; the first two from full prefill too.
struct BlendQuestionRow : BlendRow, AnswerSummary {};

struct BlendPrediction : Reply {
  std::size_t question = 0;  ///< its index
  std::string method;        ///< or a baseline's or an ablation's name
  std::optional<double> recompute;
};

struct BlendQuestionSweep {
  BlendQuestionTask task;
  BlendSweepOptions options;
  std::vector<BlendMethodInfo> methods;
  std::vector<ChunkedQuestion> questions;

  std::vector<BlendQuestionRow> baselines = {};         ///< full prefill, prefix caching and plain reuse
  std::vector<BlendQuestionRow> rows = {};              ///< each method at each share
  std::map<std::string, AnswerSummary> ablations = {};  ///< under full prefill
  std::vector<BlendPrediction> predictions = {};
};

namespace detail {

inline void check_chunk_ends(const Question& question) {
  const std::vector<std::int64_t>& ends = question.chunk_ends;
  const bool rise = std::adjacent_find(ends.begin(), ends.end(), std::greater_equal<>()) == ends.end();
  if (ends.empty() || !rise || ends.front() < 1 || ends.back() >= std::ssize(question.prompt)) {
    fail<ArgumentError>("chunk_ends is ", printable(Json(ends).dump()),
                        "; expected one or more that rise, from 1 to below the prompt's ",
                        question.prompt.size(), " tokens");
  }
}

/// Returns the most tokens in any prompt.
inline std::int64_t check_blend_questions(const BlendContest& contest, const BlendQuestionSweep& sweep,
                                          const Tokenizer* tokenizer) {
  if (sweep.questions.empty() || sweep.task.max_tokens < 1) {
    fail<ArgumentError>("blend: got ", sweep.questions.size(), " questions and max_tokens ",
                        sweep.task.max_tokens, "; expected 1 or more of each");
  }
  const QuestionTask limits{{}, sweep.task.max_tokens, sweep.task.max_length};
  std::int64_t longest = 0;
  for (std::size_t index = 0; index < sweep.questions.size(); ++index) {
    const ChunkedQuestion& question = sweep.questions[index];
    try {
      check_chunk_ends(question);
      Question checked = question;
      checked.context_tokens = question.chunk_ends.back();
      check_question(contest, checked, limits, tokenizer);
      for (const auto& ablation : question.ablations) {
        checked.prompt = ablation.second;
        check_question(contest, checked, limits, tokenizer);
      }
    } catch (const ArgumentError& error) {
      fail<ArgumentError>(origin_of(question, index), error.what());
    }
    longest = std::max<std::int64_t>(longest, std::ssize(question.prompt));
  }
  return longest;
}

inline AnswerSummary answer_summary(const std::vector<Trial>& trials, std::uint64_t seed) {
  return {std::ssize(trials), count_of(trials, "cut"),
          wilson_interval(count_of(trials, "exact_match"), std::ssize(trials)),
          bootstrap_mean(column(trials, "f1"), seed)};
}

/// Answers one question from each pass over it.
class BlendAnswering {
 public:
  BlendAnswering(const Question& question, const Tokenizer* tokenizer, std::int64_t max_tokens)
      : question_(question), tokenizer_(tokenizer), max_tokens_(max_tokens) {}

  Reply answer(const ReadPrompt& read, Trial& trial) const {
    generate_answer(*read.reading(), read.logits(), question_, tokenizer_, max_tokens_, false, trial);
    return judge(question_, tokenizer_, trial);
  }

  void measure(const BlendEntry& entry, const BlendedPrompt& pass, Trial& trial) {
    answer(*pass.read, trial);
    const bool is_full = entry.name == kFullPrefill;
    if (is_full && !trial.ids.empty()) fed_.assign(trial.ids.begin(), trial.ids.end() - 1);
    const Tensor<float> logits = logits_along(*pass.read, fed_);
    if (is_full) truth_.emplace(logits);
    truth_->compare(logits, fed_, trial);
  }

 private:
  const Question& question_;
  const Tokenizer* tokenizer_;
  std::int64_t max_tokens_;
  std::vector<std::int32_t> fed_;  ///< full prefill's reply but its last token
  std::optional<Truth> truth_;
};

}  // namespace detail

/// How well a model answers from each blend of a question's chunks, greedily. Nothing is truncated: a prompt
/// that is too long is an error before any work. `tokenizer` may be null if all answers are token ids.
inline BlendQuestionSweep sweep_questions(const BlendContest& contest, std::vector<ChunkedQuestion> questions,
                                          const Tokenizer* tokenizer, const BlendQuestionTask& task = {},
                                          const BlendSweepOptions& options = {}) {
  BlendQuestionSweep sweep{task, options, contest.methods(), std::move(questions)};
  const std::int64_t longest = detail::check_blend_questions(contest, sweep, tokenizer);
  detail::BlendTrials trials(contest, options, std::ssize(sweep.questions), longest);

  std::map<std::string, std::vector<detail::Trial>> ablated;
  for (std::size_t number = 0; number < sweep.questions.size(); ++number) {
    const ChunkedQuestion& question = sweep.questions[number];
    detail::BlendAnswering answering(question, tokenizer, task.max_tokens);
    trials.add_sample(question.prompt, question.chunk_ends, 0,
                      [&](auto&... pass) { answering.measure(pass...); });
    for (std::size_t index = 0; index < trials.entries().size(); ++index) {
      const detail::BlendEntry& entry = trials.entries()[index];
      detail::Trial trial = trials.of(index).back();
      sweep.predictions.push_back(
          {detail::judge(question, tokenizer, trial), number, entry.name, entry.share});
    }
    for (const auto& [name, prompt] : question.ablations) {
      const Reply reply = answering.answer(*contest.prefill(prompt, 0), ablated[name].emplace_back());
      sweep.predictions.push_back({reply, number, name, {}});
    }
  }
  for (std::size_t index = 0; index < trials.entries().size(); ++index) {
    (trials.entries()[index].share ? sweep.rows : sweep.baselines)
        .push_back({trials.row(index, {"exact_match", "f1", "kl"}, true),
                    detail::answer_summary(trials.of(index), options.seed)});
  }
  for (const auto& [name, own] : ablated) sweep.ablations[name] = detail::answer_summary(own, options.seed);
  return sweep;
}

}  // namespace attn::lab
