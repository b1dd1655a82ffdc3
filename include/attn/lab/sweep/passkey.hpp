#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attn/core/random.hpp"
#include "attn/lab/sweep/chat.hpp"
#include "attn/lab/sweep/question.hpp"

namespace attn::lab {

struct PasskeyTask {
  std::vector<std::int64_t> lengths = {512};  ///< of the whole prompt, in tokens
  std::vector<double> depths = {0, 0.25, 0.5, 0.75, 1};
  std::int64_t samples = 8;  ///< keys at each length and depth
  std::int64_t digits = 5;
  std::uint64_t seed = 0;

  /// Enough for a key of one token a digit, with a few tokens before it and one to end it.
  std::int64_t reply_tokens() const { return digits + 7; }
};

namespace detail {

/// Hides keys in stretches of one text.
class PasskeyWriter {
 public:
  PasskeyWriter(const Chat& chat, std::string_view filler)
      : chat_(chat),
        frame_(chat.ask("A pass key is hidden in this text. Find it and remember it", "What is the pass key?",
                        "The pass key is")),
        opening_(chat.encode(".\n\n")),
        filler_(chat.encode(filler)) {
    if (filler_.empty())
      fail<ArgumentError>("passkey: the text has no tokens; expected some to hide a key in");
    // Where the space before a number is a token of its own, it goes into the prompt. A small model that
    // knows the key still tends to go on with "the" or "a".
    std::vector<std::int32_t> lead = chat.encode("is 1");
    if (!lead.empty()) lead.pop_back();
    if (chat.tokenizer().decode(lead).ends_with(' ')) frame_.prompt.push_back(lead.back());
    for (const std::int32_t& id : filler_) {
      const std::string piece = chat.tokenizer().decode({&id, 1});
      ends_sentence_.push_back(piece.find_first_of(".!?") != std::string::npos);
    }
  }

  Question write(const PasskeyTask& task, std::int64_t length, double depth, std::int64_t sample) const {
    const std::uint64_t draw =
        attn::detail::hash(task.seed, length, std::bit_cast<std::uint64_t>(depth), sample);
    const std::string key = draw_key(task.digits, draw);
    const auto needle =
        chat_.encode(" The pass key is " + key + ". Remember it: " + key + " is the pass key.");
    const std::int64_t fixed = std::ssize(frame_.prompt) + std::ssize(opening_) + std::ssize(needle);
    if (length < fixed) {
      fail<ArgumentError>("passkey: the length is ", length, " tokens; expected at least ", fixed,
                          ", which the question and the key take");
    }
    const std::int64_t room = length - fixed;
    const auto start = static_cast<std::int64_t>(attn::detail::hash(draw) % filler_.size());
    const std::int64_t before = place(start, room, depth);

    std::vector<std::int32_t> body = opening_;
    for (std::int64_t i = 0; i < room; ++i) body.push_back(filler_[wrapped(start + i)]);
    body.insert(body.end() - (room - before), needle.begin(), needle.end());

    Question question = frame_;
    question.prompt.insert(question.prompt.begin() + frame_.context_tokens, body.begin(), body.end());
    question.context_tokens += std::ssize(body);
    question.answers = {key};
    question.form = AnswerForm::FirstNumber;
    question.id = join(length, "/", depth, "/", sample);
    question.origin = join("passkey of length ", length);
    question.hiding = {
        length, depth, {frame_.context_tokens + std::ssize(opening_) + before, std::ssize(needle)}};
    return question;
  }

 private:
  static std::string draw_key(std::int64_t digits, std::uint64_t draw) {
    std::string key(1, static_cast<char>('1' + draw % 9));
    while (std::ssize(key) < digits)
      key += static_cast<char>('0' + attn::detail::hash(draw, key.size()) % 10);
    return key;
  }

  std::size_t wrapped(std::int64_t index) const { return static_cast<std::size_t>(index) % filler_.size(); }

  /// How many of the filler's tokens precede the key: `depth` of them, or up to a sentence's end near by.
  std::int64_t place(std::int64_t start, std::int64_t room, double depth) const {
    const std::int64_t exact = std::llround(depth * static_cast<double>(room));
    for (std::int64_t step = 0; step <= room / 25; ++step) {
      for (const std::int64_t count : {exact - step, exact + step}) {
        if (count < 0 || count > room) continue;
        if (count == 0 || count == room || ends_sentence_[wrapped(start + count - 1)]) return count;
      }
    }
    return exact;
  }

  const Chat& chat_;
  Question frame_;
  std::vector<std::int32_t> opening_;
  std::vector<std::int32_t> filler_;
  std::vector<bool> ends_sentence_;
};

inline void check_passkey(const PasskeyTask& task) {
  if (task.samples < 1 || task.digits < 1) {
    fail<ArgumentError>("passkey: got ", task.samples, " samples of ", task.digits,
                        " digits; expected 1 or more of each");
  }
  for (const double depth : task.depths) {
    const bool valid = depth >= 0 && depth <= 1;
    if (!valid) fail<ArgumentError>("passkey: a depth is ", depth, "; expected 0 to 1");
  }
}

}  // namespace detail

/// Prompts of exactly each length that hide random digits at each depth of `filler`, and then ask for them.
/// Each takes its own stretch of the filler, which starts again if it runs out.
///
/// Paper: Mohtashami and Jaggi, "Landmark Attention", 2023, arXiv:2305.16300.
inline std::vector<Question> passkey_questions(const Chat& chat, std::string_view filler,
                                               const PasskeyTask& task = {}) {
  detail::check_passkey(task);
  const detail::PasskeyWriter writer(chat, filler);
  std::vector<Question> questions;
  for (const std::int64_t length : task.lengths) {
    for (const double depth : task.depths) {
      for (std::int64_t sample = 0; sample < task.samples; ++sample) {
        questions.push_back(writer.write(task, length, depth, sample));
      }
    }
  }
  return questions;
}

}  // namespace attn::lab
