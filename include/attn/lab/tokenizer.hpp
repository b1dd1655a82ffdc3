#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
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
    if (const auto at = detail::find_invalid_utf8(text)) {
      detail::fail<ArgumentError>("Tokenizer::encode: text is not valid UTF-8 at byte ", *at);
    }
    std::vector<std::int32_t> ids;
    const auto on_token = [&](std::int32_t id) { ids.push_back(id); };
    const auto on_word = [&](std::string_view word) { model_.encode(word, ids); };
    raw_tokens_.split(text, on_token, [&](std::string_view raw, bool begins_text) {
      normalized_tokens_.split(normalize_(raw), on_token, [&](std::string_view stretch, bool begins_raw) {
        pre_tokenizer_.for_each_word(stretch, begins_text && begins_raw, on_word);
      });
    });
    return ids;
  }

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
      if (token.normalized) token.content = normalize_(token.content);
      (token.normalized ? normalized_tokens_ : raw_tokens_).add(token);
    }
    detokenize_ = detail::Detokenizer(root["decoder"], model_.vocabulary(), added);
    prefix_ = detail::read_prefix(root["post_processor"], size());
  }

  detail::BytePairModel model_;
  detail::TextNormalizer normalize_;
  detail::PreTokenizer pre_tokenizer_;
  detail::AddedTokenFinder raw_tokens_;
  detail::AddedTokenFinder normalized_tokens_;
  detail::Detokenizer detokenize_;
  std::vector<std::int32_t> prefix_;
};

}  // namespace attn::lab
