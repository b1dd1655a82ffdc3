#pragma once

#include <doctest/doctest.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "attn/lab/files.hpp"
#include "support/temp_dir.hpp"

// Runs attn-lab as a user does.

using Words = std::vector<std::string>;

inline std::string model(const std::string& name = "smollm2") {
  return std::filesystem::path(ATTN_FIXTURES) / "models" / name;
}

inline std::string slurp(const std::filesystem::path& path) {
  return attn::lab::detail::read_file(path, 1U << 24U);
}

struct Run {
  int code;
  std::string out;
  std::string errors;

  nlohmann::json json() const {
    REQUIRE_MESSAGE(code == 0, errors);
    return nlohmann::json::parse(out);
  }
};

inline std::string shell_word(const std::string& word) {
  std::string quoted = "'";
  for (const char c : word) quoted += c == '\'' ? std::string("'\\''") : std::string(1, c);
  return quoted + "' ";
}

/// Runs the program with the hub switched off, and with `cache` or else an empty folder as the hub's cache.
inline Run run(const Words& arguments, const std::filesystem::path& cache = {},
               const char* program = ATTN_LAB_PROGRAM) {
  const TempDir scratch;
  std::string command =
      "HF_HUB_OFFLINE=1 HF_HUB_CACHE=" + shell_word(cache.empty() ? scratch.path() : cache) +
      shell_word(program);
  for (const std::string& word : arguments) command += shell_word(word);
  command += ">" + shell_word(scratch.path() / "out") + "2>" + shell_word(scratch.path() / "errors");
  const int status = std::system(command.c_str());
  return {WEXITSTATUS(status), slurp(scratch.path() / "out"), slurp(scratch.path() / "errors")};
}

/// Checks that the program ends with this code, no output and one line that holds `cause`.
inline void check_fails(const Words& arguments, int code, const std::string& cause) {
  const Run result = run(arguments);
  INFO(result.errors);
  CHECK(result.code == code);
  CHECK(result.out.empty());
  CHECK(result.errors.find(cause) != std::string::npos);
  CHECK(std::count(result.errors.begin(), result.errors.end(), '\n') == 1);
}
