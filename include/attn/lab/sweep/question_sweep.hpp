#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "attn/lab/sha256.hpp"
#include "attn/lab/sweep/answering.hpp"

namespace attn::lab {

struct QuestionTask {
  std::vector<QuestionSeen> seen = {QuestionSeen::Before, QuestionSeen::After};
  std::int64_t max_tokens = 32;                 ///< of a reply
  std::optional<std::int64_t> max_length = {};  ///< of a prompt and its reply; by default, the trained length
};

/// Its gaps are in "exact_match" and "f1".
struct QuestionRow : SweepRow {
  QuestionSeen seen = QuestionSeen::Before;
  std::optional<std::int64_t> length;  ///< of passkey prompts
  std::optional<double> depth;         ///< in the rows by depth
  std::int64_t examples = 0;
  std::int64_t cut = 0;  ///< how many answers only `max_tokens` ended
  Interval exact_match;  ///< with Wilson's interval
  Interval f1;           ///< with a paired bootstrap over examples
};

struct Prediction : Reply {
  std::size_t question = 0;  ///< its index
  std::string method;
  double keep = 1;
  QuestionSeen seen = QuestionSeen::Before;
};

struct QuestionSweep {
  QuestionTask task;
  SweepOptions options;
  std::vector<MethodInfo> methods;
  std::vector<Question> questions;

  /// For each order and each passkey length: the full cache, and then each method at each budget.
  std::vector<QuestionRow> rows = {};
  std::vector<QuestionRow> by_depth = {};  ///< the same for each depth of a passkey
  std::vector<Prediction> predictions = {};
  std::int64_t resumed_trials = 0;
};

namespace detail {

inline Json settings_of(const QuestionSweep& sweep) {
  Sha256 hash;
  for (const Question& question : sweep.questions) {
    hash.update(json_line({question.prompt, question.context_tokens, static_cast<int>(question.form),
                           question.end_of_turn.value_or(-1), Json(question.answers)}));
  }
  Json seen = Json::array();
  for (const QuestionSeen order : sweep.task.seen) seen.push_back(name_of(order));
  return with_shared_settings({{"task", sweep.questions.front().hiding ? "passkey" : "data"},
                               {"examples", sweep.questions.size()},
                               {"examples_digest", hash.hex()},
                               {"question_seen", seen},
                               {"max_tokens", sweep.task.max_tokens}},
                              sweep.methods, sweep.options);
}

template <class AnyContest>
void check_prompt_length(const AnyContest& contest, std::int64_t tokens, const QuestionTask& task) {
  const std::int64_t limit = task.max_length.value_or(contest.config().max_positions);
  if (task.max_tokens > limit - tokens) {
    fail<ArgumentError>("the prompt has ", tokens, " tokens and the reply up to ", task.max_tokens,
                        "; expected at most ", limit,
                        " together. Nothing is truncated: shorten either, or raise "
                        "the max length");
  }
  contest.check_length(tokens + task.max_tokens - 1);
}

template <class AnyContest>
void check_question(const AnyContest& contest, const Question& question, const QuestionTask& task,
                    const Tokenizer* tokenizer) {
  const std::int64_t tokens = std::ssize(question.prompt);
  if (tokens < 2 || question.context_tokens < 1 || question.answers.empty()) {
    fail<ArgumentError>("the prompt has ", tokens, " tokens, ", question.context_tokens,
                        " of them context, and ", question.answers.size(),
                        " answers; expected at least 2, 1 and 1");
  }
  check_prompt_length(contest, tokens, task);
  contest.check_ids(question.prompt);
  if (tokenizer == nullptr && !question.answers_are_ids) {
    fail<ArgumentError>("the answers are text, but the model has no tokenizer; expected lists of token ids");
  }
}

/// Starts a message about a question.
inline std::string origin_of(const Question& question, std::size_t index) {
  return (question.origin.empty() ? join("question ", index) : question.origin) + ": ";
}

inline void check_questions(const Contest& contest, const QuestionSweep& sweep,
                            const std::vector<Entry>& entries, const Tokenizer* tokenizer) {
  const QuestionTask& task = sweep.task;
  if (sweep.questions.empty() || task.max_tokens < 1) {
    fail<ArgumentError>("sweep: got ", sweep.questions.size(), " questions and max_tokens ", task.max_tokens,
                        "; expected 1 or more of each");
  }
  if (task.seen.empty() || task.seen.size() > 2 || (task.seen.size() == 2 && task.seen[0] == task.seen[1])) {
    fail<ArgumentError>("sweep: seen has ", task.seen.size(),
                        " orders; expected Before, After, or each once");
  }
  // The shortest comes first, so that its remedy serves the others too.
  std::map<std::int64_t, std::string> origins;
  for (std::size_t index = 0; index < sweep.questions.size(); ++index) {
    const Question& question = sweep.questions[index];
    const std::string origin = origin_of(question, index);
    try {
      check_question(contest, question, task, tokenizer);
    } catch (const ArgumentError& error) {
      fail<ArgumentError>(origin, error.what());
    }
    for (const QuestionSeen seen : task.seen) origins.emplace(tokens_at_eviction(question, seen), origin);
  }
  for (const auto& [tokens, origin] : origins) check_budgets(contest, entries, tokens, origin);
}

/// The scored trials of the questions that one set of rows sums up.
struct QuestionGroup {
  QuestionSeen seen;
  std::optional<std::int64_t> length;
  std::optional<double> depth;
  std::vector<std::vector<Trial>> trials = {};  ///< each entry's
};

/// Finds the group that is like `wanted`, or starts it.
inline QuestionGroup& group_like(QuestionGroup wanted, std::size_t entries,
                                 std::vector<QuestionGroup>& groups) {
  for (QuestionGroup& group : groups) {
    if (group.seen == wanted.seen && group.length == wanted.length && group.depth == wanted.depth)
      return group;
  }
  wanted.trials.resize(entries);
  return groups.emplace_back(std::move(wanted));
}

inline QuestionRow question_row(const std::vector<Entry>& entries, const QuestionGroup& group,
                                std::size_t index, std::uint64_t seed) {
  const std::vector<Trial>& trials = group.trials[index];
  return {summarise(entries, group.trials, index, {"exact_match", "f1"}, seed),
          group.seen,
          group.length,
          group.depth,
          std::ssize(trials),
          count_of(trials, "cut"),
          wilson_interval(count_of(trials, "exact_match"), std::ssize(trials)),
          bootstrap_mean(column(trials, "f1"), seed)};
}

}  // namespace detail

/// How well a model answers from each evicted cache. All rows share one prefill of each prompt, and every
/// token of an answer is chosen after eviction. Nothing is truncated: a prompt that is too long is an error
/// before any work. `tokenizer` may be null if all answers are token ids.
inline QuestionSweep sweep_questions(const Contest& contest, std::vector<Question> questions,
                                     const Tokenizer* tokenizer, const QuestionTask& task = {},
                                     const SweepOptions& options = {}) {
  const std::vector<detail::Entry> entries = detail::entries_of(contest, options.keep);
  QuestionSweep sweep{task, options, contest.methods(), std::move(questions)};
  detail::check_questions(contest, sweep, entries, tokenizer);

  detail::Ledger ledger(options, detail::settings_of(sweep),
                        std::ssize(sweep.questions) * std::ssize(task.seen) * std::ssize(entries));
  std::vector<detail::QuestionGroup> groups;
  for (std::size_t number = 0; number < sweep.questions.size(); ++number) {
    const Question& question = sweep.questions[number];
    const std::uint64_t seed = detail::sample_seed(options.seed, static_cast<std::int64_t>(number));
    const auto length = question.hiding ? std::optional(question.hiding->length) : std::nullopt;
    detail::Answering answering(contest, question, tokenizer);
    for (const QuestionSeen seen : task.seen) {
      for (std::size_t index = 0; index < entries.size(); ++index) {
        const detail::Entry& entry = entries[index];
        detail::Trial trial = ledger.trial(detail::join(number, "/", name_of(seen), "/", entry.key), [&] {
          return answering.run(entry, seen, task.max_tokens, seed, options.timing);
        });
        sweep.predictions.push_back(
            {detail::judge(question, tokenizer, trial), number, entry.name, entry.keep, seen});
        detail::group_like({seen, length, {}}, entries.size(), groups).trials[index].push_back(trial);
        if (!question.hiding) continue;
        detail::group_like({seen, length, question.hiding->depth}, entries.size(), groups)
            .trials[index]
            .push_back(trial);
      }
    }
  }
  for (const detail::QuestionGroup& group : groups) {
    for (std::size_t index = 0; index < entries.size(); ++index) {
      (group.depth ? sweep.by_depth : sweep.rows)
          .push_back(detail::question_row(entries, group, index, options.seed));
    }
  }
  sweep.resumed_trials = ledger.resumed();
  return sweep;
}

}  // namespace attn::lab
