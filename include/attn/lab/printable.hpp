#pragma once

#include <utf8proc.h>

#include <cstddef>
#include <string>
#include <string_view>

namespace attn::lab {
namespace detail {

/// Any bytes as one line of valid UTF-8 that is safe in a terminal and in XML, with its width in columns.
struct Printable {
  std::string text;
  std::size_t width = 0;

  explicit Printable(std::string_view bytes) {
    while (!bytes.empty()) {
      utf8proc_int32_t code = -1;
      const utf8proc_ssize_t read = utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(bytes.data()),
                                                     static_cast<utf8proc_ssize_t>(bytes.size()), &code);
      const std::size_t length = read > 0 ? static_cast<std::size_t>(read) : 1;
      if (read <= 0 || code == 0xFFFE || code == 0xFFFF) {
        append("\xEF\xBF\xBD", 1);  // U+FFFD, the replacement character
      } else if (utf8proc_category(code) == UTF8PROC_CATEGORY_CC) {
        append(" ", 1);
      } else {
        append(bytes.substr(0, length), utf8proc_charwidth(code));
      }
      bytes.remove_prefix(length);
    }
  }

 private:
  void append(std::string_view character, int columns) {
    text += character;
    width += static_cast<std::size_t>(columns);
  }
};

}  // namespace detail

/// Any bytes, such as a file's name or a model's answer, as one line that is safe to show in a terminal.
/// Control characters become spaces, and what is not UTF-8 becomes U+FFFD.
inline std::string printable_line(std::string_view bytes) { return detail::Printable(bytes).text; }

}  // namespace attn::lab
