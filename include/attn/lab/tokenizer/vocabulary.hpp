#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "attn/lab/json.hpp"
#include "attn/lab/tokenizer/field.hpp"

namespace attn::lab::detail {

/// `model.vocab` of `tokenizer.json`, in both directions.
class Vocabulary {
 public:
  explicit Vocabulary(const TokenizerField& vocab) {
    vocab.for_each_member([&](const std::string& token, const TokenizerField& field) {
      const auto slot = static_cast<std::size_t>(field.id());
      if (slot >= tokens_.size()) tokens_.resize(slot + 1);
      if (!tokens_[slot].empty())
        field.refuse("has id ", slot, ", and so has \"", printable(tokens_[slot]), "\"");
      tokens_[slot] = token;
      ids_.emplace(token, field.id());
    });
    if (ids_.empty()) vocab.refuse("is empty");
  }

  [[nodiscard]] std::optional<std::int32_t> find(const std::string& token) const {
    const auto found = ids_.find(token);
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  /// By id; empty for an id that the file skips.
  [[nodiscard]] const std::vector<std::string>& tokens() const { return tokens_; }
  [[nodiscard]] std::int32_t count() const { return static_cast<std::int32_t>(ids_.size()); }

 private:
  std::unordered_map<std::string, std::int32_t> ids_;
  std::vector<std::string> tokens_;
};

}  // namespace attn::lab::detail
