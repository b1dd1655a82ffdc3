#pragma once

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/tokenizer/field.hpp"
#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab::detail {

/// Normal form D. The marks are sorted here because utf8proc takes quadratic time over a long run of them.
inline std::vector<std::int32_t> canonical_decomposition(std::string_view text) {
  std::vector<std::int32_t> codes;
  codes.reserve(text.size());
  while (!text.empty()) {
    const Character next = first_character(text);
    std::array<std::int32_t, 4> parts{};  // Unicode promises that none is longer.
    const auto count =
        utf8proc_decompose_char(next.code, parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(next.bytes);
  }
  const auto combining_class = [](std::int32_t code) { return utf8proc_get_property(code)->combining_class; };
  const auto is_mark = [&](std::int32_t code) { return combining_class(code) != 0; };
  for (auto marks = codes.begin(); marks != codes.end();) {
    marks = std::find_if(marks, codes.end(), is_mark);
    const auto end = std::find_if_not(marks, codes.end(), is_mark);
    std::stable_sort(marks, end, [&](auto a, auto b) { return combining_class(a) < combining_class(b); });
    marks = end;
  }
  return codes;
}

inline std::string to_nfc(std::string_view text) {
  // Some versions of utf8proc swallow this vowel after a Hangul syllable. It composes with nothing, so the
  // text can be cut before it.
  constexpr std::int32_t kJungseongOYae = 0x11A7;
  constexpr auto kOptions = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  std::vector<std::int32_t> codes = canonical_decomposition(text);
  std::string composed;
  composed.reserve(text.size());
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), kJungseongOYae);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, kOptions);
    std::for_each(begin, begin + count, [&](std::int32_t code) { append_utf8(composed, code); });
    begin = end;
  }
  return composed;
}

/// The `normalizer` of `tokenizer.json`: rewrites text before it is cut into words.
class TextNormalizer {
 public:
  explicit TextNormalizer(const TokenizerField& stage) {
    for (const TokenizerField& step : stage.steps("normalizers")) {
      const std::string_view type = step["type"].text();
      if (type == "NFC") {
        steps_.emplace_back(to_nfc);
      } else if (type == "Prepend") {
        steps_.emplace_back([prefix = std::string(step["prepend"].character())](std::string_view text) {
          return join(prefix, text);
        });
      } else if (type == "Replace") {
        steps_.emplace_back([from = std::string(replaced_character(step)),
                             to = std::string(step["content"].character())](std::string_view text) {
          return replace_all(text, from, to);
        });
      } else {
        step["type"].unsupported("NFC, Prepend or Replace");
      }
    }
  }

  /// `text` is valid UTF-8 and not empty.
  std::string operator()(std::string_view text) const {
    std::string result(text);
    for (const auto& step : steps_) result = step(result);
    return result;
  }

 private:
  std::vector<std::function<std::string(std::string_view)>> steps_;
};

}  // namespace attn::lab::detail
