#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/tokenizer.hpp"

namespace attn::lab::detail {

/// Encodes as `Tokenizer` does, except that text which spells a special token stays text, as with
/// transformers' `split_special_tokens`. So data cannot end a chat's turn.
class LiteralEncoder {
 public:
  explicit LiteralEncoder(const std::filesystem::path& tokenizer_json)
      : LiteralEncoder(TokenizerField(read_json(tokenizer_json), tokenizer_json)) {}

  /// Appends the ids of `text`, which begins the whole text if `ids` is empty.
  void encode(std::string_view text, std::vector<std::int32_t>& ids) const {
    if (const auto at = find_invalid_utf8(text)) {
      fail<ArgumentError>("a prompt's text is not valid UTF-8 at byte ", *at);
    }
    const auto on_token = [&](std::int32_t id) { ids.push_back(id); };
    const auto on_word = [&](std::string_view word) { model_.encode(word, ids); };
    raw_tokens_.split(text, on_token, [&](std::string_view raw, bool /*begins*/) {
      normalized_tokens_.split(normalize_(raw), on_token, [&](std::string_view stretch, bool /*begins*/) {
        pre_tokenizer_.for_each_word(stretch, ids.empty(), on_word);
      });
    });
  }

  std::optional<std::int32_t> added_token(const std::string& content) const {
    const auto found = added_.find(content);
    return found == added_.end() ? std::nullopt : std::optional(found->second);
  }

 private:
  explicit LiteralEncoder(const TokenizerField& root)
      : model_(root["model"]), normalize_(root["normalizer"]), pre_tokenizer_(root["pre_tokenizer"]) {
    if (root["added_tokens"].is_null()) return;
    std::map<std::int32_t, bool> is_special;
    for (const TokenizerField& entry : root["added_tokens"].list()) {
      is_special[entry["id"].id()] = entry["special"].flag(false);
    }
    for (AddedToken& token : read_added_tokens(root["added_tokens"], model_.vocabulary())) {
      added_[token.content] = token.id;
      if (is_special[token.id]) continue;
      if (token.normalized) token.content = normalize_(token.content);
      (token.normalized ? normalized_tokens_ : raw_tokens_).add(token);
    }
  }

  BytePairModel model_;
  TextNormalizer normalize_;
  PreTokenizer pre_tokenizer_;
  AddedTokenFinder raw_tokens_;
  AddedTokenFinder normalized_tokens_;
  std::map<std::string, std::int32_t> added_;
};

}  // namespace attn::lab::detail
