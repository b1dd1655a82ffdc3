#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/lab/files.hpp"
#include "attn/lab/input_limits.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab::detail {

/// A value in `tokenizer.json` that knows where it stands, so that every complaint names the file and the
/// field. It borrows the document and the path. An absent field reads as null.
class TokenizerField {
 public:
  TokenizerField(const nlohmann::json& value, const std::filesystem::path& file, std::string name = {})
      : value_(&value), file_(&file), name_(std::move(name)) {}

  [[nodiscard]] const std::filesystem::path& file() const { return *file_; }
  [[nodiscard]] bool is_null() const { return value_->is_null(); }
  [[nodiscard]] bool is_text() const { return value_->is_string(); }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    fail_file(*file_, name_.empty() ? "the document" : name_, " ", parts...);
  }

  [[noreturn]] void expected(std::string_view what) const {
    if (is_null()) refuse("is missing; expected ", what);
    if (value_->is_array()) refuse("is a list of ", value_->size(), "; expected ", what);
    refuse("is ", value_->is_object() ? "an object" : printable(value_->dump()), "; expected ", what);
  }

  /// For a value that the format may allow but that has no implementation here.
  [[noreturn]] void unsupported(std::string_view supported) const {
    refuse(printable(value_->dump()), " is not supported; expected ", supported);
  }

  TokenizerField operator[](std::string_view key) const {
    static const nlohmann::json absent;
    if (!value_->is_object()) expected("an object");
    const auto found = value_->find(key);
    return member(found == value_->end() ? absent : *found, key);
  }

  /// Calls `visit(key, field)` for each member of an object.
  template <class Visit>
  void for_each_member(Visit visit) const {
    if (!value_->is_object()) expected("an object");
    for (auto it = value_->begin(); it != value_->end(); ++it) visit(it.key(), member(*it, it.key()));
  }

  [[nodiscard]] std::vector<TokenizerField> list() const {
    if (!value_->is_array()) expected("a list");
    std::vector<TokenizerField> items;
    items.reserve(value_->size());
    for (const nlohmann::json& item : *value_) {
      items.emplace_back(item, *file_, join(name_, "[", items.size(), "]"));
    }
    return items;
  }

  /// The steps of a stage in order, with each `Sequence` replaced by what it lists under `key`.
  [[nodiscard]] std::vector<TokenizerField> steps(std::string_view key) const {
    std::vector<TokenizerField> flat;
    std::vector<TokenizerField> pending;
    if (!is_null()) pending.push_back(*this);
    while (!pending.empty()) {
      TokenizerField step = std::move(pending.back());
      pending.pop_back();
      if (step["type"].text() == "Sequence") {
        const std::vector<TokenizerField> inner = step[key].list();
        pending.insert(pending.end(), inner.rbegin(), inner.rend());
      } else {
        flat.push_back(std::move(step));
        if (flat.size() > kMaxTokenizerSteps)
          refuse("has more than the limit of ", kMaxTokenizerSteps, " steps");
      }
    }
    return flat;
  }

  /// Points into the document.
  [[nodiscard]] std::string_view text() const {
    if (!is_text()) expected("a string");
    return value_->get_ref<const std::string&>();
  }

  [[nodiscard]] std::string_view character() const {
    if (!is_one_character(text())) unsupported("a single character");
    return text();
  }

  [[nodiscard]] bool flag(bool if_absent) const {
    if (is_null()) return if_absent;
    if (!value_->is_boolean()) expected("true or false");
    return value_->get<bool>();
  }

  [[nodiscard]] double number() const {
    if (!value_->is_number()) expected("a number");
    return value_->get<double>();
  }

  [[nodiscard]] std::int32_t id() const {
    if (!value_->is_number_unsigned() || value_->get<std::uint64_t>() > kMaxTokenId) {
      expected(join("a whole number from 0 to ", kMaxTokenId));
    }
    return value_->get<std::int32_t>();
  }

 private:
  [[nodiscard]] TokenizerField member(const nlohmann::json& value, std::string_view key) const {
    return {value, *file_, join(name_, name_.empty() ? "" : ".", printable(key))};
  }

  const nlohmann::json* value_;
  const std::filesystem::path* file_;
  std::string name_;
};

/// The character that a `Replace` step looks for.
inline std::string_view replaced_character(const TokenizerField& step) {
  const TokenizerField pattern = step["pattern"];
  if (!pattern["Regex"].is_null()) pattern["Regex"].unsupported("a String pattern");
  return pattern["String"].character();
}

}  // namespace attn::lab::detail
