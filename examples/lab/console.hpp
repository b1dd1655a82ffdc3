#pragma once

#include <unistd.h>

#include <array>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "attn/lab/files.hpp"

// Results go to standard output; notes and progress go to standard error.

using Json = nlohmann::ordered_json;

inline void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    attn::lab::detail::fail_file("standard output",
                                 "cannot be written: ", attn::lab::detail::last_system_error());
  }
}

inline void print_json(const Json& document) {
  print(document.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

template <class... Parts>
void note(const Parts&... parts) {
  std::fprintf(stderr, "note: %s\n", attn::detail::join(parts...).c_str());
}

inline std::string fixed(double value, int decimals) {
  std::array<char, 400> text{};
  std::snprintf(text.data(), text.size(), "%.*f", decimals, value);
  return text.data();
}

/// Shows progress once work has lasted a second: one line rewritten on a terminal, else a line now and then.
class ProgressLine {
  using Clock = std::chrono::steady_clock;

 public:
  void operator()(std::string_view task, std::int64_t done, std::int64_t total) {
    const bool is_terminal = ::isatty(STDERR_FILENO) != 0;
    const bool has_ended = done >= total;
    if (has_ended ? !is_shown_ : Clock::now() < next_) return;
    const std::int64_t percent = has_ended ? 100 : 100 * done / total;
    const std::string line = attn::detail::join(task, ": ", percent, "%");
    // The cursor goes back to the line's start, so that a message can follow at any time.
    std::fprintf(stderr, is_terminal ? "%s\033[K\r" : "%s\n", is_terminal && has_ended ? "" : line.c_str());
    is_shown_ = !has_ended;
    next_ = Clock::now() + std::chrono::milliseconds(is_terminal ? 100 : 5000);
  }

 private:
  Clock::time_point next_ = Clock::now() + std::chrono::seconds(1);
  bool is_shown_ = false;
};
