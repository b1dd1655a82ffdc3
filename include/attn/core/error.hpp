#pragma once

#include <array>
#include <concepts>
#include <cstdio>
#include <initializer_list>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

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

/// A borrowed piece of a message: a string, a number, or anything with a `text()`, such as a shape. Its type
/// is erased, so that each check compiles to a few stores and one call.
class Part {
 public:
  Part(const char* text)
      : object_(text),
        append_([](std::string& to, const void* object) { to += static_cast<const char*>(object); }) {}

  template <class T>
  Part(const T& part) requires(!std::is_convertible_v<T, const char*>) : object_(&part), append_(append<T>) {}

  void append_to(std::string& text) const { append_(text, object_); }

 private:
  template <class T>
  static void append(std::string& to, const void* object) {
    const T& part = *static_cast<const T*>(object);
    if constexpr (std::integral<T>) {
      to += std::to_string(part);
    } else if constexpr (std::floating_point<T>) {
      std::array<char, 32> digits{};
      std::snprintf(digits.data(), digits.size(), "%g", static_cast<double>(part));
      to += digits.data();
    } else if constexpr (std::is_convertible_v<T, std::string_view>) {
      to += std::string_view(part);
    } else {
      to += part.text();
    }
  }

  const void* object_;
  void (*append_)(std::string&, const void*);
};

[[gnu::noinline]] inline std::string join_parts(std::initializer_list<Part> parts) {
  std::string text;
  for (const Part& part : parts) part.append_to(text);
  return text;
}

template <class Kind>
[[noreturn, gnu::cold, gnu::noinline]] void throw_parts(std::initializer_list<Part> parts) {
  throw Kind(join_parts(parts));
}

template <class... Parts>
std::string join(const Parts&... parts) {
  return join_parts({Part(parts)...});
}

/// Throws `Kind` with the joined message.
template <class Kind, class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts&... parts) {
  throw_parts<Kind>({Part(parts)...});
}

}  // namespace detail
}  // namespace attn
