#pragma once

#include <array>
#include <concepts>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <string_view>

namespace attn {

/// The base of everything that the library throws.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Tensors whose ranks, extents or head counts do not fit together.
class ShapeError : public Error {
 public:
  using Error::Error;
};

/// A value that is out of range: a policy's parameter, a position, a budget.
class ArgumentError : public Error {
 public:
  using Error::Error;
};

namespace detail {

inline void append_text(std::string& text, std::string_view part) { text += part; }

template <std::integral Integer>
void append_text(std::string& text, Integer part) {
  text += std::to_string(part);
}

template <std::floating_point Real>
void append_text(std::string& text, Real part) {
  std::array<char, 32> digits{};
  std::snprintf(digits.data(), digits.size(), "%g", static_cast<double>(part));
  text += digits.data();
}

template <class Part>
auto append_text(std::string& text, const Part& part) -> decltype(void(part.text())) {
  text += part.text();
}

/// Joins strings, numbers and anything with a `text()`, such as a shape.
template <class... Parts>
std::string join(const Parts&... parts) {
  std::string text;
  (append_text(text, parts), ...);
  return text;
}

/// Throws `Kind` with the joined message. Out of line, so that checks stay small and compile fast.
template <class Kind, class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(const Parts&... parts) {
  throw Kind(join(parts...));
}

}  // namespace detail
}  // namespace attn
