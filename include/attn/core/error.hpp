#pragma once

#include <concepts>
#include <cstddef>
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

/// A piece of a message: a number, a string, or anything with a `text()`, such as a shape. It borrows the
/// last two. Its type is erased, so that each check compiles to a few stores and one call.
class Part {
 public:
  Part(const char* text) : value_{.object = text}, append_(append_characters) {}

  template <std::signed_integral T>
  Part(T number) : value_{.integer = number}, append_(append_integer) {}

  template <std::unsigned_integral T>
  Part(T number) : value_{.natural = number}, append_(append_natural) {}

  template <std::floating_point T>
  Part(T number) : value_{.real = static_cast<double>(number)}, append_(append_real) {}

  template <class T>
  Part(const T& part) requires std::is_class_v<T> : value_{.object = &part}, append_(append_text<T>) {}

  void append_to(std::string& text) const { append_(text, value_); }

 private:
  union Value {
    const void* object;
    long long integer;
    unsigned long long natural;
    double real;
  };

  // std::to_string, and a copy of += at each use, would take far longer to compile than these.
  [[gnu::noinline]] static void append_characters(std::string& to, Value value) {
    to += static_cast<const char*>(value.object);
  }

  template <class Number>
  static void append_number(std::string& to, const char* format, Number number) {
    char digits[32];
    std::snprintf(digits, sizeof digits, format, number);
    append_characters(to, {.object = digits});
  }

  static void append_integer(std::string& to, Value value) { append_number(to, "%lld", value.integer); }
  static void append_natural(std::string& to, Value value) { append_number(to, "%llu", value.natural); }
  static void append_real(std::string& to, Value value) { append_number(to, "%g", value.real); }

  template <class T>
  static void append_text(std::string& to, Value value) {
    const T& part = *static_cast<const T*>(value.object);
    if constexpr (std::is_convertible_v<T, std::string_view>) {
      to += std::string_view(part);
    } else {
      to += part.text();
    }
  }

  Value value_;
  void (*append_)(std::string&, Value);
};

[[gnu::noinline]] inline void append_parts(std::string& text, std::initializer_list<Part> parts) {
  for (const Part& part : parts) part.append_to(text);
}

[[gnu::noinline]] inline std::string join_parts(std::initializer_list<Part> parts) {
  std::string text;
  append_parts(text, parts);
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

/// Throws `Kind` with the joined message. The parts come by value, so that literals of all lengths are one
/// type.
template <class Kind, class... Parts>
[[noreturn, gnu::cold]] void fail(const Parts... parts) {
  throw_parts<Kind>({Part(parts)...});
}

}  // namespace detail
}  // namespace attn
