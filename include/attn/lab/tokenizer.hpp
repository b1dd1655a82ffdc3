#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/tokenizer/added_tokens.hpp"
#include "attn/lab/tokenizer/bpe.hpp"
#include "attn/lab/tokenizer/detokenizer.hpp"
#include "attn/lab/tokenizer/field.hpp"
#include "attn/lab/tokenizer/normalizer.hpp"
#include "attn/lab/tokenizer/post_processor.hpp"
#include "attn/lab/tokenizer/pre_tokenizer.hpp"
#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab {

/// The byte-pair encoding of a `tokenizer.json`, with the ids of the `tokenizers` package. It reads those of
/// GPT-2, SmolLM2, Qwen2 and 3, Llama 2 and 3, and Mistral. Threads may share one.
class Tokenizer {
 public:
  /// Throws a `FileError` that names the field if the file is damaged or asks for something unsupported.
  explicit Tokenizer(const std::filesystem::path& tokenizer_json)
      : Tokenizer(detail::TokenizerField(detail::read_json(tokenizer_json), tokenizer_json)) {}

  /// Adds no special tokens, but recognises those that the UTF-8 `text` spells out.
  [[nodiscard]] std::vector<std::int32_t> encode(std::string_view text) const {
    std::vector<std::int32_t> ids;
    append(text, true, ids);
    return ids;
  }

  /// Encodes `text` after `ids`. What spells a special token stays text, as with transformers'
  /// `split_special_tokens`, so data cannot end a chat's turn.
  void append_literal(std::string_view text, std::vector<std::int32_t>& ids) const {
    append(text, false, ids);
  }

  /// The id of an added token, such as `<|im_end|>`.
  [[nodiscard]] std::optional<std::int32_t> added_token(const std::string& content) const {
    const auto found = added_ids_.find(content);
    return found == added_ids_.end() ? std::nullopt : std::optional(found->second);
  }

  /// The added tokens that the file calls special.
  [[nodiscard]] const std::vector<std::int32_t>& special_ids() const { return special_ids_; }

  /// The raw bytes, special tokens included; they may end within a character. More ids only ever append to
  /// the result, so callers can stream. An id that the vocabulary lacks gives nothing: models pad their
  /// tables.
  ///
  /// Pitfall: Llama 2 and Mistral drop the first space, so decode a continuation together with its prompt.
  [[nodiscard]] std::string decode(std::span<const std::int32_t> ids) const { return detokenize_(ids); }

  /// The special tokens that the model expects before a text, such as Llama's BOS; often none.
  [[nodiscard]] const std::vector<std::int32_t>& prefix() const { return prefix_; }

  /// One more than the largest id, added tokens included.
  [[nodiscard]] std::int64_t size() const { return static_cast<std::int64_t>(detokenize_.size()); }

 private:
  explicit Tokenizer(const detail::TokenizerField& root)
      : model_(root["model"]), normalize_(root["normalizer"]), pre_tokenizer_(root["pre_tokenizer"]) {
    auto added = detail::read_added_tokens(root["added_tokens"], model_.vocabulary());
    for (detail::AddedToken& token : added) {
      added_ids_[token.content] = token.id;
      if (token.special) special_ids_.push_back(token.id);
      if (token.normalized) token.content = normalize_(token.content);
      (token.normalized ? normalized_tokens_ : raw_tokens_).add(token);
    }
    detokenize_ = detail::Detokenizer(root["decoder"], model_.vocabulary(), added);
    prefix_ = detail::read_prefix(root["post_processor"], size());
  }

  void append(std::string_view text, bool finds_special, std::vector<std::int32_t>& ids) const {
    if (const auto at = detail::find_invalid_utf8(text)) {
      detail::fail<ArgumentError>("Tokenizer::encode: text is not valid UTF-8 at byte ", *at);
    }
    const bool is_first = ids.empty();
    const auto on_token = [&](std::int32_t id) { ids.push_back(id); };
    const auto on_word = [&](std::string_view word) { model_.encode(word, ids); };
    raw_tokens_.split(text, finds_special, on_token, [&](std::string_view raw, bool begins_text) {
      const auto on_stretch = [&](std::string_view stretch, bool begins_raw) {
        pre_tokenizer_.for_each_word(stretch, is_first && begins_text && begins_raw, on_word);
      };
      normalized_tokens_.split(normalize_(raw), finds_special, on_token, on_stretch);
    });
  }

  detail::BytePairModel model_;
  detail::TextNormalizer normalize_;
  detail::PreTokenizer pre_tokenizer_;
  detail::AddedTokenFinder raw_tokens_;
  detail::AddedTokenFinder normalized_tokens_;
  detail::Detokenizer detokenize_;
  std::vector<std::int32_t> prefix_;
  std::unordered_map<std::string, std::int32_t> added_ids_;
  std::vector<std::int32_t> special_ids_;
};

}  // namespace attn::lab
