#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <string>
#include <string_view>

#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab::detail {

/// Makes a stream of bytes safe to show: control characters but newline and tab become spaces, and what is no
/// UTF-8 becomes U+FFFD. A character may come in several pieces, so its start waits for the rest.
class TerminalText {
 public:
  std::string operator()(std::string_view piece) {
    waiting_ += piece;
    std::string shown;
    std::string_view rest = waiting_;
    while (!rest.empty() && !is_unfinished(rest)) {
      const Character next = first_character(rest);
      if (next.bytes == 0) {
        shown += "\xEF\xBF\xBD";
      } else if (utf8proc_category(next.code) == UTF8PROC_CATEGORY_CC && next.code != '\n' &&
                 next.code != '\t') {
        shown += ' ';
      } else {
        shown += rest.substr(0, next.bytes);
      }
      rest.remove_prefix(std::max<std::size_t>(next.bytes, 1));
    }
    waiting_.erase(0, waiting_.size() - rest.size());
    return shown;
  }

 private:
  /// Whether these bytes are only the start of a longer character.
  static bool is_unfinished(std::string_view bytes) {
    const auto needed = static_cast<std::size_t>(std::countl_one(static_cast<unsigned char>(bytes.front())));
    const auto continues = [](unsigned char byte) { return (byte & 0xC0U) == 0x80U; };
    return needed <= 4 && bytes.size() < needed && std::all_of(bytes.begin() + 1, bytes.end(), continues);
  }

  std::string waiting_;
};

}  // namespace attn::lab::detail
