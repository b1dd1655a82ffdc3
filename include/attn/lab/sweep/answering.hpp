#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/lab/generation.hpp"
#include "attn/lab/sweep/answer_scores.hpp"
#include "attn/lab/sweep/ledger.hpp"
#include "attn/lab/sweep/question.hpp"
#include "attn/lab/tokenizer.hpp"

namespace attn::lab {

/// When the methods get to see the question.
enum class QuestionSeen : std::uint8_t {
  Before,  ///< before eviction, which flatters those that score by the latest queries
  After,   ///< only after it, as when one cache must serve questions yet to come
};

inline std::string name_of(QuestionSeen seen) { return seen == QuestionSeen::Before ? "before" : "after"; }

/// What a model said to one question, and how right that was.
struct Reply {
  std::vector<std::int32_t> ids;  ///< the whole reply
  std::string reply = {};         ///< the same as text; empty without a tokenizer
  std::string answer = {};        ///< the part that was scored
  AnswerScores scores = {};
  bool is_cut = false;
};

namespace detail {

/// How many of the prompt's tokens are in the cache when it is evicted. The last never is: its logits choose
/// the answer's first token, which would then owe nothing to eviction.
inline std::int64_t tokens_at_eviction(const Question& question, QuestionSeen seen) {
  const std::int64_t most = std::ssize(question.prompt) - 1;
  return seen == QuestionSeen::Before ? most : std::min(question.context_tokens, most);
}

struct Answer {
  std::string_view text;
  bool has_ended;  ///< more of the reply would not change it
};

inline Answer answer_in(std::string_view reply, AnswerForm form) {
  constexpr std::string_view kDigits = "0123456789";
  if (form == AnswerForm::Whole) return {stripped(reply), false};
  const bool is_number = form == AnswerForm::FirstNumber;
  const std::string stops = form == AnswerForm::FirstLine ? "\n" : "\n.,;:!?(";
  const std::size_t first =
      is_number ? reply.find_first_of(kDigits) : reply.find_first_not_of(stops + " \t\r");
  reply.remove_prefix(std::min(first, reply.size()));
  const std::size_t end = is_number ? reply.find_first_not_of(kDigits) : reply.find_first_of(stops);
  return {stripped(reply.substr(0, end)), end != std::string_view::npos};
}

/// Goes on greedily from a prompt's `logits`, into the trial's ids. Its "cut" is 1 if only `max_tokens` ended
/// the answer.
inline void generate_answer(Reading& reading, Tensor<float> logits, const Question& question,
                            const Tokenizer* tokenizer, std::int64_t max_tokens, bool timing, Trial& trial) {
  bool has_ended = false;
  Stopwatch watch;
  const auto is_last = [&](std::int32_t id) {
    if (timing && !trial.ids.empty()) record_step(trial, watch.lap());
    has_ended = id == question.end_of_turn;
    if (!has_ended) {
      trial.ids.push_back(id);
      has_ended = tokenizer != nullptr && answer_in(tokenizer->decode(trial.ids), question.form).has_ended;
    }
    watch.lap();
    return has_ended;
  };
  const std::int64_t count =
      stream(reading, std::move(logits), {.max_tokens = max_tokens, .is_last = is_last});
  trial.numbers["cut"] = count == max_tokens && !has_ended ? 1 : 0;
}

/// Scores the trial's ids, and gives it its "exact_match" and "f1".
inline Reply judge(const Question& question, const Tokenizer* tokenizer, Trial& trial) {
  Reply judged{trial.ids};
  if (tokenizer != nullptr) judged.reply = tokenizer->decode(trial.ids);
  judged.answer = question.answers_are_ids ? ids_as_words(trial.ids)
                                           : std::string(answer_in(judged.reply, question.form).text);
  judged.scores = score_answer(judged.answer, question.answers);
  judged.is_cut = column({trial}, "cut").front() != 0;
  trial.numbers["exact_match"] = judged.scores.exact_match ? 1 : 0;
  trial.numbers["f1"] = judged.scores.f1;
  return judged;
}

/// One question's prefill, shared by all entries and by both orders. Each part is made when first needed.
class Answering {
 public:
  Answering(const Contest& contest, const Question& question, const Tokenizer* tokenizer)
      : contest_(contest), question_(question), tokenizer_(tokenizer) {}

  Trial run(const Entry& entry, QuestionSeen seen, std::int64_t max_tokens, std::uint64_t seed, bool timing) {
    const std::unique_ptr<Reading> reading = entry.reading(prefilled(seen), seed);
    Trial trial = start_trial(*reading, timing);
    generate_answer(*reading, reading->read(Ids(question_.prompt).subspan(held(seen)), 1), question_,
                    tokenizer_, max_tokens, timing, trial);
    return trial;
  }

 private:
  std::size_t held(QuestionSeen seen) const {
    return static_cast<std::size_t>(tokens_at_eviction(question_, seen));
  }

  const Prefilled& prefilled(QuestionSeen seen) {
    const std::size_t context = held(QuestionSeen::After);
    if (!context_) context_ = contest_.prefill(Ids(question_.prompt).first(context));
    if (held(seen) == context) return *context_;
    if (!with_question_)
      with_question_ = context_->extended(Ids(question_.prompt).first(held(seen)).subspan(context));
    return *with_question_;
  }

  const Contest& contest_;
  const Question& question_;
  const Tokenizer* tokenizer_;
  std::unique_ptr<Prefilled> context_;
  std::unique_ptr<Prefilled> with_question_;
};

}  // namespace detail
}  // namespace attn::lab
