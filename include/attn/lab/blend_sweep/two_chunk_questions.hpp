#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/core/random.hpp"
#include "attn/lab/blend_sweep/question_sweep.hpp"
#include "attn/lab/sweep/chat.hpp"

namespace attn::lab {

struct TwoChunkTask {
  static constexpr std::int64_t kFewestChunks = 3;
  static constexpr std::int64_t kMostChunks = 17;

  /// Enough for a name of one token a letter, with a few tokens around it.
  static constexpr std::int64_t kReplyTokens = 20;

  std::int64_t chunks = 6;        ///< one names the winner, and each other describes a person
  std::int64_t filler_words = 0;  ///< of the filler, after each chunk's sentence
  std::int64_t samples = 8;
  std::uint64_t seed = 0;
};

namespace detail {

/// The numbers below `count` in an order that `draw` fixes.
inline std::vector<std::size_t> shuffled(std::size_t count, std::uint64_t draw) {
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), std::size_t{0});
  for (std::size_t left = count; left > 1; --left)
    std::swap(order[left - 1], order[attn::detail::hash(draw, left) % left]);
  return order;
}

inline std::vector<std::string_view> words_of(std::string_view text) {
  constexpr std::string_view kBlanks = " \t\r\n";
  std::vector<std::string_view> words;
  for (std::size_t first = text.find_first_not_of(kBlanks); first != std::string_view::npos;) {
    words.push_back(text.substr(first, text.find_first_of(kBlanks, first) - first));
    first = text.find_first_not_of(kBlanks, first + words.back().size());
  }
  return words;
}

inline ChunkedQuestion two_chunk_question(const Chat& chat, const TwoChunkTask& task,
                                          const std::vector<std::string_view>& filler, std::int64_t sample) {
  std::uint64_t draws = 0;
  const auto draw = [&] { return attn::detail::hash(task.seed, sample, draws++); };
  const auto drawn = [&](std::string_view list) {
    const std::vector<std::string_view> words = words_of(list);
    std::vector<std::string_view> mixed;
    for (const std::size_t index : shuffled(words.size(), draw())) mixed.push_back(words[index]);
    return mixed;
  };
  const auto first_names = drawn(
      "Anna Peter Maria David Sarah James Laura Thomas Emma Robert Alice George Helen Daniel Julia Simon");
  const auto last_names = drawn(
      "Fisher Walker Morgan Turner Carter Bennett Hughes Palmer Foster Murphy Collins Parker Reed Brooks "
      "Hayes "
      "Watson");
  const auto jobs = drawn("doctor baker pilot teacher farmer painter lawyer nurse");
  const auto cities = drawn("Paris Rome London Berlin Madrid Vienna Dublin Oslo");
  const std::string_view event = drawn("quiz lottery race tournament").front();

  // The winner is the first person. Without the hint, a small model more often names whoever comes first.
  std::vector<std::string> sentences{
      join("The winner of the ", event, " is ", first_names[0], " (full name in the list).")};
  for (std::size_t person = 0; std::ssize(sentences) < task.chunks; ++person) {
    sentences.push_back(join(first_names[person], " ", last_names[person], " is a ",
                             jobs[person % jobs.size()], " who lives in ", cities[person % cities.size()],
                             "."));
  }
  for (std::string& sentence : sentences) {
    const std::uint64_t start = draw() >> 1U;
    for (std::uint64_t word = 0; std::cmp_less(word, task.filler_words); ++word)
      sentence.append(" ").append(filler[(start + word) % filler.size()]);
  }
  const std::vector<std::size_t> order = shuffled(sentences.size(), draw());
  const auto ask_without = [&](std::size_t left_out) {
    std::vector<std::string> chunks;
    for (const std::size_t index : order) {
      if (index != left_out) chunks.push_back(sentences[index]);
    }
    const std::string subject = join("full name of the winner of the ", event);
    return chat.ask_about(chunks, "What is the " + subject + "?", "The " + subject + " is");
  };

  ChunkedQuestion question{
      ask_without(sentences.size()),
      {{"without-winner", ask_without(0).prompt}, {"without-person", ask_without(1).prompt}}};
  question.answers = {join(first_names[0], " ", last_names[0])};
  question.form = AnswerForm::FirstPhrase;
  question.id = std::to_string(sample);
  question.origin = join("two-chunk question ", sample);
  return question;
}

}  // namespace detail

/// Questions whose answer needs two chunks. One gives a winner's first name, another that person's last name,
/// and the rest describe other people; their order is drawn anew each time. Each question comes with two
/// ablations, which lack one of the two.
inline std::vector<ChunkedQuestion> two_chunk_questions(const Chat& chat, const TwoChunkTask& task = {},
                                                        std::string_view filler = {}) {
  if (task.chunks < TwoChunkTask::kFewestChunks || task.chunks > TwoChunkTask::kMostChunks) {
    detail::fail<ArgumentError>("two-chunk questions: chunks is ", task.chunks, "; expected ",
                                TwoChunkTask::kFewestChunks, " to ", TwoChunkTask::kMostChunks);
  }
  if (task.samples < 1)
    detail::fail<ArgumentError>("two-chunk questions: samples is ", task.samples, "; expected 1 or more");
  const std::vector<std::string_view> words = detail::words_of(filler);
  if (task.filler_words < 0 || task.filler_words > std::ssize(words)) {
    detail::fail<ArgumentError>("two-chunk questions: filler_words is ", task.filler_words,
                                "; expected 0 to the ", words.size(), " words of the text");
  }
  std::vector<ChunkedQuestion> questions;
  for (std::int64_t sample = 0; sample < task.samples; ++sample)
    questions.push_back(detail::two_chunk_question(chat, task, words, sample));
  return questions;
}

}  // namespace attn::lab
