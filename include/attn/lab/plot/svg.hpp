#pragma once

#include <array>
#include <charconv>
#include <initializer_list>
#include <string>
#include <string_view>

#include "attn/lab/printable.hpp"

namespace attn::lab::detail::svg {

/// As printf's %g, but deaf to the locale, whose decimal comma would break a path.
inline std::string number(double value, int digits = 5) {
  std::array<char, 32> text{};
  char* const first = text.data();
  return {first, std::to_chars(first, first + text.size(), value, std::chars_format::general, digits).ptr};
}

inline std::string pair(double x, double y) { return number(x) + ',' + number(y); }

inline std::string escaped(std::string_view bytes) {
  std::string safe;
  for (const char byte : Printable(bytes).text) {
    switch (byte) {
      case '&':
        safe += "&amp;";
        break;
      case '<':
        safe += "&lt;";
        break;
      case '>':
        safe += "&gt;";
        break;
      case '"':
        safe += "&quot;";
        break;
      default:
        safe += byte;
    }
  }
  return safe;
}

struct Attribute {
  std::string_view name;
  std::string value;

  Attribute(std::string_view key, std::string_view text) : name(key), value(escaped(text)) {}
  Attribute(std::string_view key, double length) : name(key), value(number(length)) {}
};

/// `content` is markup; text goes through `escaped` first.
inline std::string element(std::string_view tag, std::initializer_list<Attribute> attributes,
                           std::string_view content = {}) {
  std::string markup("<");
  markup += tag;
  for (const Attribute& attribute : attributes) {
    markup.append(" ").append(attribute.name).append("=\"").append(attribute.value).append("\"");
  }
  if (content.empty()) return markup + "/>\n";
  return markup.append(">").append(content).append("</").append(tag).append(">\n");
}

inline std::string text(double x, double y, std::string_view anchor, std::string_view words) {
  return element("text", {{"x", x}, {"y", y}, {"text-anchor", anchor}}, escaped(words));
}

/// A generous guess, since the viewer picks the font.
inline double text_width(std::string_view words, double font_size) {
  return 0.64 * font_size * static_cast<double>(Printable(words).width);
}

inline constexpr double kFont = 13;
inline constexpr double kTitleFont = 16;

inline std::string heading(double x, std::string_view title) {
  return element("g", {{"font-size", kTitleFont}, {"font-weight", "bold"}}, text(x, 32, "start", title));
}

/// A whole file: `body`, which is markup, on white.
inline std::string document(double width, double height, std::string_view title, const std::string& body) {
  return element("svg",
                 {{"xmlns", "http://www.w3.org/2000/svg"},
                  {"width", width},
                  {"height", height},
                  {"viewBox", "0,0," + pair(width, height)},
                  {"role", "img"},
                  {"font-family", "Helvetica, Arial, sans-serif"},
                  {"font-size", kFont},
                  {"fill", "#222222"}},
                 "\n" + element("title", {}, escaped(title)) +
                     element("rect", {{"width", width}, {"height", height}, {"fill", "white"}}) + body);
}

}  // namespace attn::lab::detail::svg
