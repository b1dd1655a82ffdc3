#pragma once

#include <utf8proc.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace attn::lab::detail {

/// A code point and the bytes that it takes in UTF-8; no bytes means that the text is empty or invalid.
struct Character {
  std::int32_t code = -1;
  std::size_t bytes = 0;
};

inline Character first_character(std::string_view text) {
  std::array<std::uint8_t, 4> units{};
  const std::string_view head = text.substr(0, units.size());
  head.copy(reinterpret_cast<char*>(units.data()), units.size());
  std::int32_t code = -1;
  const auto bytes = utf8proc_iterate(units.data(), static_cast<utf8proc_ssize_t>(head.size()), &code);
  return bytes > 0 ? Character{.code = code, .bytes = static_cast<std::size_t>(bytes)} : Character{};
}

inline Character last_character(std::string_view text) {
  if (text.empty()) return {};
  std::size_t start = text.size() - 1;
  while (start > 0 && (static_cast<unsigned char>(text[start]) & 0xC0U) == 0x80U) --start;
  return first_character(text.substr(start));
}

inline bool is_one_character(std::string_view text) {
  return !text.empty() && first_character(text).bytes == text.size();
}

/// The offset of the first byte that begins no valid character.
inline std::optional<std::size_t> find_invalid_utf8(std::string_view text) {
  for (std::size_t at = 0; at < text.size();) {
    const bool is_ascii = static_cast<unsigned char>(text[at]) < 0x80U;
    const std::size_t bytes = is_ascii ? 1 : first_character(text.substr(at)).bytes;
    if (bytes == 0) return at;
    at += bytes;
  }
  return std::nullopt;
}

inline void append_utf8(std::string& text, std::int32_t code) {
  std::array<std::uint8_t, 4> units{};
  const auto bytes = utf8proc_encode_char(code, units.data());
  for (std::size_t i = 0; i < static_cast<std::size_t>(bytes); ++i) text += static_cast<char>(units[i]);
}

/// Unicode's White_Space property.
inline bool is_white_space(std::int32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(code);
  return category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP;
}

/// Unicode's `\w`: alphabetic characters, marks, decimal digits, connectors and the two joiners.
inline bool is_word_character(std::int32_t code) {
  const auto within = [code](std::int32_t first, std::int32_t last) { return code >= first && code <= last; };
  const bool enclosed_letter = within(0x24B6, 0x24E9) || within(0x1F130, 0x1F149) ||
                               within(0x1F150, 0x1F169) || within(0x1F170, 0x1F189);
  const utf8proc_category_t category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || within(0x200C, 0x200D) || enclosed_letter;
}

/// Replaces every occurrence of `from`, which must not be empty.
inline std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  result.reserve(text.size());
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  result += text;
  return result;
}

}  // namespace attn::lab::detail
