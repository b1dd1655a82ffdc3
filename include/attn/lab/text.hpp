#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "attn/lab/files.hpp"
#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab {
namespace detail {

/// Far beyond any context window; stops an endless pipe before it takes all memory.
inline constexpr std::size_t kMaxTextBytes = std::size_t{1} << 30U;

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

}  // namespace detail

/// Reads a text file or pipe as UTF-8. Drops a byte order mark, converts UTF-16 that has one, and keeps line
/// endings as they are. Any other encoding is a `FileError` that gives the offset in the file.
inline std::string read_text(const std::filesystem::path& path) {
  using namespace std::string_view_literals;
  std::string bytes = detail::read_file(path, detail::kMaxTextBytes);
  if (bytes.starts_with("\xFF\xFE\0\0"sv) || bytes.starts_with("\0\0\xFE\xFF"sv)) {
    detail::fail_file(path,
                      "is UTF-32; expected UTF-8 or UTF-16. Convert it with `iconv -f UTF-32 -t UTF-8`");
  }
  if (bytes.starts_with("\xFF\xFE")) return detail::utf16_to_utf8(bytes, std::endian::little, path);
  if (bytes.starts_with("\xFE\xFF")) return detail::utf16_to_utf8(bytes, std::endian::big, path);
  if (const auto at = detail::find_invalid_utf8(bytes)) {
    detail::fail_file(path, "is not valid UTF-8 at byte ", *at,
                      "; if it is text, convert it with `iconv -f ITS_ENCODING -t UTF-8`");
  }
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

}  // namespace attn::lab
