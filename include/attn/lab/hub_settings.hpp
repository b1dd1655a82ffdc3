#pragma once

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "attn/core/error.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/model_folder.hpp"

namespace attn::lab {

/// A model could not be had from the hub. The message is one line and gives the cause.
class HubError : public Error {
 public:
  using Error::Error;
};

/// Hears of each file as it arrives. It may throw to cancel the download, which can be resumed later.
using DownloadProgress =
    std::function<void(const std::string& file, std::int64_t done_bytes, std::int64_t total_bytes)>;

namespace detail {

/// The first of these environment variables that is not empty, else "".
inline std::string environment(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return "";
}

inline std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return lower;
}

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// Empty unless the text is a whole number, 0 or more.
inline std::optional<std::int64_t> parse_count(std::string_view text) {
  std::int64_t count = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), count);
  if (error != std::errc{} || end != text.data() + text.size() || count < 0) return std::nullopt;
  return count;
}

/// A path from the environment, where no shell may have expanded a leading `~`.
inline std::filesystem::path environment_path(std::initializer_list<const char*> names) {
  const std::string path = environment(names);
  const std::string home = environment({"HOME"});
  return !home.empty() && (path == "~" || path.starts_with("~/")) ? home + path.substr(1) : path;
}

/// Empty if the environment gives no hint.
inline std::filesystem::path hub_home() {
  if (auto home = environment_path({"HF_HOME"}); !home.empty()) return home;
  if (const auto cache = environment_path({"XDG_CACHE_HOME"}); !cache.empty()) return cache / "huggingface";
  const std::filesystem::path user = environment({"HOME"});
  return user.empty() ? user : user / ".cache" / "huggingface";
}

inline std::filesystem::path hub_cache_root() {
  if (auto root = environment_path({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}); !root.empty()) return root;
  const std::filesystem::path home = hub_home();
  if (home.empty()) fail<HubError>("the model cache has no place: set HF_HOME or HOME");
  return home / "hub";
}

inline bool hub_is_off() {
  const std::string value = lower_case(environment({"HF_HUB_OFFLINE"}));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

inline std::string hub_endpoint() {
  std::string endpoint = environment({"HF_ENDPOINT"});
  while (endpoint.ends_with('/')) endpoint.pop_back();
  return endpoint.empty() ? "https://huggingface.co" : endpoint;
}

/// Empty if there is none.
inline std::string hub_token() {
  std::string token = environment({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  std::string source = "HF_TOKEN";
  if (token.empty()) {
    std::filesystem::path file = environment_path({"HF_TOKEN_PATH"});
    if (file.empty() && !hub_home().empty()) file = hub_home() / "token";
    if (!leads_to_file(file)) return "";
    token = read_file(file, 1U << 16U);
    source = file.string();
  }
  token = std::string(trimmed(token));
  if (std::any_of(token.begin(), token.end(), [](char letter) { return letter <= ' ' || letter > '~'; })) {
    fail<HubError>(source, " holds a space or an unprintable character; expected one access token");
  }
  return token;
}

/// How long a server may stay silent.
inline long hub_timeout_seconds(const char* variable) {
  constexpr std::int64_t kDefault = 30;
  constexpr std::int64_t kMost = 3600;
  const std::string text = environment({variable});
  const std::int64_t seconds = text.empty() ? kDefault : parse_count(text).value_or(0);
  if (seconds == 0)
    fail<HubError>(variable, " is \"", printable(text), "\"; expected whole seconds, 1 or more");
  return static_cast<long>(std::min(seconds, kMost));
}

}  // namespace detail
}  // namespace attn::lab
