#pragma once

#include <algorithm>
#include <cstdint>
#include <iterator>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab {
namespace detail {

// SQuAD's script is Python, so these follow Python's classes of characters.

inline bool is_python_space(std::int32_t code) {
  return is_white_space(code) || (code >= 0x1C && code <= 0x1F);
}

inline bool is_python_alphanumeric(std::int32_t code) {
  const utf8proc_category_t category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO) ||
         (category >= UTF8PROC_CATEGORY_ND && category <= UTF8PROC_CATEGORY_NO);
}

/// As Python's `strip`.
inline std::string_view stripped(std::string_view text) {
  while (is_python_space(first_character(text).code)) text.remove_prefix(first_character(text).bytes);
  while (is_python_space(last_character(text).code)) text.remove_suffix(last_character(text).bytes);
  return text;
}

/// The code points in lower case, less ASCII punctuation. A model may stop within a character, whose bytes
/// become U+FFFD.
inline std::u32string lowered_without_punctuation(std::string_view text) {
  constexpr std::u32string_view kPunctuation = U"!\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~";
  const auto has_case = [](std::int32_t code) { return utf8proc_tolower(code) != utf8proc_toupper(code); };
  std::u32string codes;
  for (std::int32_t before = ' '; !text.empty();) {
    const Character next = first_character(text);
    text.remove_prefix(std::max<std::size_t>(next.bytes, 1));
    const auto code = static_cast<char32_t>(next.bytes == 0 ? 0xFFFD : utf8proc_tolower(next.code));
    const bool is_final_sigma =
        next.code == 0x3A3 && has_case(before) && !has_case(first_character(text).code);
    if (kPunctuation.find(code) == std::u32string_view::npos) codes += is_final_sigma ? U'\u03C2' : code;
    if (next.code == 0x130) codes += U'\u0307';  // a dotted capital I keeps its dot
    before = next.code;
  }
  return codes;
}

/// The words of an answer in lower case, without ASCII punctuation and English articles.
inline std::vector<std::u32string> answer_words(std::string_view text) {
  const std::u32string codes = lowered_without_punctuation(text);
  const auto is_alphanumeric = [](char32_t code) {
    return is_python_alphanumeric(static_cast<std::int32_t>(code));
  };
  std::vector<std::u32string> words(1);
  for (auto at = codes.begin(); at != codes.end();) {
    const auto end = is_alphanumeric(*at) ? std::find_if_not(at, codes.end(), is_alphanumeric) : at + 1;
    const std::u32string run(at, end);
    if (run == U"a" || run == U"an" || run == U"the" || is_python_space(static_cast<std::int32_t>(*at))) {
      words.emplace_back();
    } else {
      words.back() += run;
    }
    at = end;
  }
  std::erase(words, U"");
  return words;
}

inline double word_f1(std::vector<std::u32string> first, std::vector<std::u32string> second) {
  if (first.empty() && second.empty()) return 1;
  std::sort(first.begin(), first.end());
  std::sort(second.begin(), second.end());
  std::vector<std::u32string> shared;
  std::set_intersection(first.begin(), first.end(), second.begin(), second.end(), std::back_inserter(shared));
  return 2 * static_cast<double>(shared.size()) / static_cast<double>(first.size() + second.size());
}

}  // namespace detail

struct AnswerScores {
  bool exact_match = false;
  double f1 = 0;
};

/// SQuAD 2.0's two scores, each against the answer that suits it best. Case, ASCII punctuation, the articles
/// "a", "an" and "the", and white space do not count.
///
/// Formula: F1 = 2 * shared words / (the prediction's words + the answer's).
///
/// Paper: Rajpurkar et al., "Know What You Don't Know", 2018, arXiv:1806.03822.
///
/// Pitfall: the choice "A" is an article, so it matches an empty prediction.
inline AnswerScores score_answer(std::string_view prediction, std::span<const std::string> answers) {
  const auto predicted = detail::answer_words(prediction);
  AnswerScores best;
  for (const std::string& answer : answers) {
    const auto expected = detail::answer_words(answer);
    best = {best.exact_match || predicted == expected,
            std::max(best.f1, detail::word_f1(predicted, expected))};
  }
  return best;
}

}  // namespace attn::lab
