#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"

namespace attn::lab::detail {

/// Rewrites a pattern of `tokenizer.json`, which is written for Oniguruma, for PCRE2.
///
/// The two engines accept much the same text but give parts of it other meanings (`\h`, `\w`, `^`, `{1,3}+`,
/// `[a[b]]`, `\p{Han}`). So this lets through only what is known to agree, and names anything else.
class PatternTranslator {
 public:
  PatternTranslator(std::string_view pattern, std::filesystem::path origin)
      : rest_(pattern), origin_(std::move(origin)) {}

  std::string translate() && {
    while (!rest_.empty()) {
      if (rest_.front() == '\\') {
        escape();
      } else if (in_class_) {
        class_member();
      } else {
        element();
      }
    }
    return std::move(output_);
  }

 private:
  /// Spelled out, since PCRE2's `\s` also takes U+180E, which is no longer white space.
  static constexpr std::string_view kWhiteSpace = R"(\t-\r\x{85}\p{Z})";

  [[noreturn]] void refuse(std::size_t length) const {
    fail_file(origin_, "the Split pattern uses \"", printable(rest_.substr(0, length)),
              "\", which is not supported");
  }

  void copy(std::size_t length) {
    output_ += rest_.substr(0, length);
    rest_.remove_prefix(length);
  }

  [[nodiscard]] std::size_t length_through(char closer) const {
    const std::size_t at = rest_.find(closer);
    if (at == std::string_view::npos) refuse(rest_.size());
    return at + 1;
  }

  void escape() {
    constexpr std::string_view kAgreed = R"(dDfnrt !"#$%&'()*+,-./:;<=>?@[\]^_`{|}~)";
    const char letter = rest_.size() > 1 ? rest_[1] : '\0';
    if (letter == 's' || (letter == 'S' && !in_class_)) {
      output_ += in_class_ ? join(kWhiteSpace) : join(letter == 's' ? "[" : "[^", kWhiteSpace, "]");
      rest_.remove_prefix(2);
    } else if (letter == 'p' || letter == 'P') {
      // General categories have one or two letters; the engines define scripts differently.
      const std::size_t length = length_through('}');
      if (rest_[2] != '{' || length > 6 || rest_[3] == 'Y') refuse(length);
      copy(length);
    } else if (kAgreed.find(letter) != std::string_view::npos) {
      copy(2);
    } else {
      refuse(2);
    }
  }

  void class_member() {
    if (rest_.starts_with('[') || rest_.starts_with("&&")) refuse(2);
    in_class_ = rest_.front() != ']';
    copy(1);
  }

  void element() {
    if (rest_.starts_with('^') || rest_.starts_with('$')) refuse(1);
    if (rest_.starts_with("(*") || rest_.starts_with("[]") || rest_.starts_with("[^]")) refuse(3);
    if (rest_.starts_with("(?i:")) {
      caseless_words();
    } else if (rest_.starts_with("(?")) {
      constexpr std::array<std::string_view, 6> kGroups{"(?:", "(?=", "(?!", "(?>", "(?<=", "(?<!"};
      if (std::none_of(kGroups.begin(), kGroups.end(),
                       [&](auto group) { return rest_.starts_with(group); })) {
        refuse(4);
      }
      copy(3);
    } else if (rest_.starts_with('{')) {
      const std::size_t length = length_through('}');
      const std::string_view suffix = rest_.substr(length, 1);
      const bool plain_counts = rest_.find_first_not_of("{,0123456789") == length - 1 && rest_[1] != ',';
      if (!plain_counts || suffix == "+" || suffix == "?") refuse(length + 1);
      copy(length);
    } else {
      in_class_ = rest_.front() == '[';
      copy(1);
    }
  }

  /// Enough for lists of contractions. Oniguruma alone lets some pairs of letters match a ligature.
  void caseless_words() {
    constexpr std::array<std::string_view, 5> kLigatures{"ss", "st", "ff", "fi", "fl"};
    const std::size_t length = length_through(')');
    const std::string_view words = rest_.substr(4, length - 5);
    const auto occurs = [&](std::string_view pair) { return words.find(pair) != std::string_view::npos; };
    if (words.find_first_not_of("abcdefghijklmnopqrstuvwxyz'|[]") != std::string_view::npos ||
        std::any_of(kLigatures.begin(), kLigatures.end(), occurs)) {
      refuse(length);
    }
    copy(length);
  }

  std::string_view rest_;
  std::filesystem::path origin_;
  std::string output_;
  bool in_class_ = false;
};

}  // namespace attn::lab::detail
