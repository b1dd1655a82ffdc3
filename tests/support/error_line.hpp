#pragma once

#include <doctest/doctest.h>

#include <initializer_list>
#include <string>
#include <string_view>

/// Checks that `call` throws `Kind` with a message of one line that holds every one of `parts`.
template <class Kind, class Call>
void check_error_line(const Call& call, std::initializer_list<std::string_view> parts) {
  std::string message = "(nothing was thrown)";
  try {
    static_cast<void>(call());
  } catch (const Kind& error) {
    message = error.what();
  }
  CAPTURE(message);
  CHECK(message.find('\n') == std::string::npos);
  for (const std::string_view part : parts) {
    CHECK_MESSAGE(message.find(part) != std::string::npos, "expected: ", std::string(part));
  }
}
