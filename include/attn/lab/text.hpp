#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "attn/lab/files.hpp"
#include "attn/lab/input_limits.hpp"
#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab {
namespace detail {

/// Converts the bytes of a file that begins with a UTF-16 byte order mark.
inline std::string utf16_to_utf8(std::string_view bytes, std::endian order,
                                 const std::filesystem::path& path) {
  if (bytes.size() % 2 != 0) {
    fail_file(path, "is not valid UTF-16 at byte ", bytes.size() - 1, ": it ends within a character");
  }
  const auto unit_at = [&](std::size_t at) -> std::int32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return order == std::endian::big ? first * 256 + second : second * 256 + first;
  };
  const auto is_high_surrogate = [](std::int32_t unit) { return unit >= 0xD800 && unit < 0xDC00; };
  const auto is_low_surrogate = [](std::int32_t unit) { return unit >= 0xDC00 && unit < 0xE000; };

  std::string text;
  for (std::size_t at = 2; at < bytes.size(); at += 2) {
    std::int32_t code = unit_at(at);
    if (is_high_surrogate(code) && at + 2 < bytes.size() && is_low_surrogate(unit_at(at + 2))) {
      at += 2;
      code = 0x10000 + (code - 0xD800) * 0x400 + (unit_at(at) - 0xDC00);
    } else if (is_high_surrogate(code) || is_low_surrogate(code)) {
      fail_file(path, "is not valid UTF-16 at byte ", at, ": a surrogate lacks its partner");
    }
    append_utf8(text, code);
  }
  return text;
}

/// Latin letters in UTF-16 would pass for UTF-8, with a zero byte beside each.
inline bool looks_like_unmarked_utf16(std::string_view bytes) {
  if (bytes.size() < 4) return false;
  const auto is_zero = [&](std::size_t at) { return bytes[at] == '\0'; };
  return is_zero(0) != is_zero(1) && is_zero(0) == is_zero(2) && is_zero(1) == is_zero(3);
}

/// A file's bytes as they are, or as UTF-8 if they begin with UTF-16's byte order mark.
inline std::string read_converting_utf16(const std::filesystem::path& path, std::size_t max_bytes) {
  using namespace std::string_view_literals;
  std::string bytes = read_file(path, max_bytes);
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) {
    fail_file(path, "is UTF-32; expected UTF-8 or UTF-16. Convert it with `iconv -f UTF-32 -t UTF-8`");
  }
  if (bytes.starts_with("\xFF\xFE")) return utf16_to_utf8(bytes, std::endian::little, path);
  if (bytes.starts_with("\xFE\xFF")) return utf16_to_utf8(bytes, std::endian::big, path);
  if (looks_like_unmarked_utf16(bytes)) {
    fail_file(path, "looks like UTF-16 without a byte order mark; convert it with `iconv -f UTF-16",
              bytes[0] == '\0' ? "BE" : "LE", " -t UTF-8`");
  }
  return bytes;
}

inline void unify_line_endings(std::string& text) {
  std::size_t kept = std::min(text.find('\r'), text.size());
  for (std::size_t at = kept; at < text.size(); ++at) {
    const bool is_return = text[at] == '\r';
    if (is_return && at + 1 < text.size() && text[at + 1] == '\n') continue;
    text[kept++] = is_return ? '\n' : text[at];
  }
  text.resize(kept);
}

}  // namespace detail

/// Reads a text file or pipe as UTF-8, the same whichever system saved it: drops a byte order mark, converts
/// UTF-16 that has one, and turns CRLF and CR into LF, as Python's `open` does. Any other encoding is a
/// `FileError` that gives the place in the file.
inline std::string read_text(const std::filesystem::path& path) {
  std::string text = detail::read_converting_utf16(path, detail::kMaxTextBytes);
  if (const auto at = detail::find_invalid_utf8(text)) {
    text.resize(*at);
    detail::unify_line_endings(text);
    detail::fail_file(path, "is not valid UTF-8 at byte ", *at, ", in line ",
                      std::count(text.begin(), text.end(), '\n') + 1,
                      "; if it is text, convert it with `iconv -f ITS_ENCODING -t UTF-8`");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  detail::unify_line_endings(text);
  return text;
}

}  // namespace attn::lab
