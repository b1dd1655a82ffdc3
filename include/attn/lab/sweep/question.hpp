#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace attn::lab {

/// Which part of a model's reply is its answer. Generation stops where that part ends.
enum class AnswerForm : std::uint8_t {
  Whole,
  FirstLine,    ///< for a model that would go on to invent the next question
  FirstNumber,  ///< the first run of digits
  FirstPhrase,  ///< the first words, up to a line's end or a mark such as a comma
};

/// Some neighbouring tokens.
struct TokenSpan {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

/// Where a passkey lies.
struct Hiding {
  std::int64_t length = 0;  ///< of the whole prompt
  double depth = 0;         ///< 0 is the start of the filler, and 1 its end
  TokenSpan key = {};
};

/// A prompt, ready for the model, and the answers that count as right.
struct Question {
  std::vector<std::int32_t> prompt = {};
  std::int64_t context_tokens = 0;  ///< how many of the prompt's tokens precede the question
  std::vector<std::string> answers = {};
  bool answers_are_ids = false;  ///< each answer is then token ids with spaces between, and so is the reply
  AnswerForm form = AnswerForm::Whole;
  std::optional<std::int32_t> end_of_turn = {};  ///< ends the reply, as the model's EOS tokens do
  std::string id = {};                           ///< names it among the predictions
  std::string origin = {};                       ///< names it in messages, as "data.jsonl:12" does
  std::optional<Hiding> hiding = {};
  std::vector<std::int64_t> chunk_ends =
      {};  ///< if the context is in chunks: the tokens up to the end of each
};

namespace detail {

inline std::string ids_as_words(const std::vector<std::int32_t>& ids) {
  std::string words;
  for (const std::int32_t id : ids) words.append(words.empty() ? "" : " ").append(std::to_string(id));
  return words;
}

}  // namespace detail
}  // namespace attn::lab
