#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/lab/files.hpp"
#include "attn/lab/input_limits.hpp"
#include "attn/lab/json.hpp"

namespace attn::lab::detail {

/// A JSON value as it appears in an error message.
inline std::string json_excerpt(const nlohmann::json& value) { return printable(value.dump()); }

/// Empty unless the value is an integer that fits 64 signed bits.
inline std::optional<std::int64_t> json_int64(const nlohmann::json& value) {
  constexpr std::uint64_t kMax = std::numeric_limits<std::int64_t>::max();
  if (!value.is_number_integer() || (value.is_number_unsigned() && value.get<std::uint64_t>() > kMax)) {
    return std::nullopt;
  }
  return value.get<std::int64_t>();
}

/// The same, and 4096.0 too, as tables and some scripts write it.
inline std::optional<std::int64_t> json_whole_number(const nlohmann::json& value) {
  if (!value.is_number_float()) return json_int64(value);
  const auto number = value.get<double>();
  if (number != std::trunc(number) || std::abs(number) >= 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(number);
}

inline const nlohmann::json& no_keys() {
  static const nlohmann::json empty = nlohmann::json::object();
  return empty;
}

/// Checked access to one object of a configuration file. Null counts as absent, except in `mentions`
/// and `is_null`.
class ConfigFields {
 public:
  /// `object` must outlive this. `prefix` leads to it from the root, such as "rope_scaling.".
  ConfigFields(const nlohmann::json& object, std::filesystem::path file, std::string prefix = "")
      : object_(&object), file_(std::move(file)), prefix_(std::move(prefix)) {
    if (!object.is_object()) fail_file(file_, "holds ", json_excerpt(object), "; expected a JSON object");
  }

  const std::filesystem::path& file() const { return file_; }

  bool mentions(std::string_view key) const { return object_->contains(std::string(key)); }

  bool is_null(std::string_view key) const { return mentions(key) && find(key) == nullptr; }

  const nlohmann::json* find(std::string_view key) const {
    const auto found = object_->find(std::string(key));
    return found == object_->end() || found->is_null() ? nullptr : &*found;
  }

  /// The first of a key's spellings that is given, or else the first of all.
  std::string_view spelling(std::initializer_list<std::string_view> keys) const {
    for (const std::string_view key : keys) {
      if (find(key) != nullptr) return key;
    }
    return *keys.begin();
  }

  /// False for an absent key, and for false, [] and {}.
  bool is_set(std::string_view key) const {
    const nlohmann::json* value = find(key);
    return value != nullptr && (value->is_boolean() ? value->get<bool>() : !value->empty());
  }

  std::optional<std::int64_t> integer(std::string_view key, std::int64_t least, std::int64_t most) const {
    const nlohmann::json* value = find(key);
    if (value == nullptr) return std::nullopt;
    const std::optional<std::int64_t> number = json_whole_number(*value);
    if (!number || *number < least || *number > most) {
      reject(key, join("an integer from ", least, " to ", most));
    }
    return number;
  }

  /// Integers count as numbers too.
  std::optional<double> number(std::string_view key, double least, double most) const {
    const nlohmann::json* value = find(key);
    if (value == nullptr) return std::nullopt;
    if (!value->is_number() || value->get<double>() < least || value->get<double>() > most) {
      reject(key, join("a number from ", least, " to ", most));
    }
    return value->get<double>();
  }

  /// A list of exactly `count` numbers, which must be given. An integer type takes only integers.
  template <class Number>
  std::vector<Number> list(std::string_view key, std::size_t count, Number least, Number most) const {
    constexpr bool kWhole = std::numeric_limits<Number>::is_integer;
    const std::string expected =
        join("a list of ", count, kWhole ? " integers" : " numbers", " from ", least, " to ", most);
    const nlohmann::json* value = find(key);
    if (value == nullptr || !value->is_array() || value->size() != count) reject(key, expected);
    std::vector<Number> numbers;
    for (const nlohmann::json& item : *value) {
      if (!(kWhole ? item.is_number_integer() : item.is_number())) reject(key, expected);
      const auto number = item.get<double>();
      if (number < static_cast<double>(least) || number > static_cast<double>(most)) reject(key, expected);
      numbers.push_back(static_cast<Number>(number));
    }
    return numbers;
  }

  bool flag(std::string_view key, bool fallback) const {
    const nlohmann::json* value = find(key);
    if (value == nullptr) return fallback;
    if (!value->is_boolean()) reject(key, "true or false");
    return value->get<bool>();
  }

  std::string text(std::string_view key, std::string_view fallback) const {
    const nlohmann::json* value = find(key);
    if (value == nullptr) return std::string(fallback);
    if (!value->is_string()) reject(key, "a string");
    return value->get<std::string>();
  }

  /// Empty for {} too.
  std::optional<ConfigFields> object(std::string_view key) const {
    const nlohmann::json* value = find(key);
    if (value == nullptr) return std::nullopt;
    if (!value->is_object()) reject(key, "an object or null");
    if (value->empty()) return std::nullopt;
    return ConfigFields(*value, file_, join(prefix_, key, "."));
  }

  [[noreturn]] void reject(std::string_view key, std::string_view expected) const {
    fail_file(file_, prefix_, key, " is ", shown(key), "; expected ", expected);
  }

  /// For a value that is valid elsewhere but asks for something that is not computed here.
  [[noreturn]] void refuse(std::string_view key, std::string_view reason) const {
    fail_file(file_, prefix_, key, " is ", shown(key), ", which is not supported; ", reason);
  }

  /// Refuses a key that is not implemented, unless it is off or holds the number that changes nothing.
  void refuse_unless_neutral(std::string_view key, double neutral) const {
    if (!is_set(key)) return;
    const nlohmann::json& value = *find(key);
    if (value.is_number() && std::abs(value.get<double>() - neutral) <= 1e-7 * neutral) return;
    refuse(key, "it changes what the model computes. Remove the key to run without it, as transformers does");
  }

 private:
  std::string shown(std::string_view key) const {
    if (const nlohmann::json* value = find(key)) return json_excerpt(*value);
    return mentions(key) ? "null" : "missing";
  }

  const nlohmann::json* object_;
  std::filesystem::path file_;
  std::string prefix_;
};

}  // namespace attn::lab::detail
