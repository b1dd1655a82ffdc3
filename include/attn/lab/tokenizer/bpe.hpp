#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/tokenizer/byte_alphabet.hpp"
#include "attn/lab/tokenizer/field.hpp"
#include "attn/lab/tokenizer/merges.hpp"
#include "attn/lab/tokenizer/unicode.hpp"
#include "attn/lab/tokenizer/vocabulary.hpp"

namespace attn::lab::detail {

/// The `model` of `tokenizer.json`: turns one word into ids by byte-pair encoding.
class BytePairModel {
 public:
  explicit BytePairModel(const TokenizerField& model)
      : origin_(model.file()),
        vocabulary_(checked_vocab(model)),
        merges_(model["merges"], vocabulary_),
        byte_fallback_(model["byte_fallback"].flag(false)),
        fuse_unknown_(model["fuse_unk"].flag(false)),
        ignore_merges_(model["ignore_merges"].flag(false)) {
    if (!model["unk_token"].is_null()) unknown_token_ = model["unk_token"].text();
  }

  [[nodiscard]] const Vocabulary& vocabulary() const { return vocabulary_; }

  void encode(std::string_view word, std::vector<std::int32_t>& ids) const {
    if (const auto whole = ignore_merges_ ? vocabulary_.find(std::string(word)) : std::nullopt) {
      ids.push_back(*whole);
      return;
    }
    // For Llama 2 and Mistral the whole text is one word. Cutting it where no rule reaches keeps time linear.
    const std::vector<std::int32_t> letters = spell(word);
    const auto token = [&](std::size_t at) -> std::string_view {
      return vocabulary_.tokens()[static_cast<std::size_t>(letters[at])];
    };
    std::size_t begin = 0;
    for (std::size_t end = 1; end <= letters.size(); ++end) {
      if (end < letters.size() && merges_.may_join(token(end - 1), token(end))) continue;
      merges_.apply(std::span(letters).subspan(begin, end - begin), ids);
      begin = end;
    }
  }

 private:
  /// Comes first, so that another kind of model is refused by its name and not by the shape of its fields.
  static TokenizerField checked_vocab(const TokenizerField& model) {
    if (!model["type"].is_null() && model["type"].text() != "BPE") model["type"].unsupported("BPE");
    if (model["merges"].is_null()) model["merges"].expected("a list, since only BPE is supported");
    if (!model["dropout"].is_null() && model["dropout"].number() != 0) model["dropout"].unsupported("null");
    for (const std::string_view affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
      if (!model[affix].is_null() && !model[affix].text().empty()) model[affix].unsupported("null");
    }
    return model["vocab"];
  }

  /// The tokens before any merge. A character that the vocabulary lacks becomes its bytes, or else the
  /// unknown token, or else nothing: SmolLM2 drops some control characters that way.
  [[nodiscard]] std::vector<std::int32_t> spell(std::string_view word) const {
    std::vector<std::int32_t> letters;
    letters.reserve(word.size());
    // As in the `tokenizers` package, an unknown token waits for the next known character, so fallback bytes
    // overtake it.
    bool unknown_waits = false;
    while (!word.empty()) {
      const std::string character(word.substr(0, first_character(word).bytes));
      word.remove_prefix(character.size());
      if (const auto id = vocabulary_.find(character)) {
        if (unknown_waits) letters.push_back(unknown_id());
        unknown_waits = false;
        letters.push_back(*id);
      } else if (!append_fallback(character, letters) && unknown_token_) {
        if (unknown_waits && !fuse_unknown_) letters.push_back(unknown_id());
        unknown_waits = true;
      }
    }
    if (unknown_waits) letters.push_back(unknown_id());
    return letters;
  }

  /// Appends a token for every byte of the character, or none at all.
  bool append_fallback(std::string_view character, std::vector<std::int32_t>& letters) const {
    if (!byte_fallback_) return false;
    const std::size_t before = letters.size();
    for (const char byte : character) {
      const auto id = vocabulary_.find(to_fallback_token(byte));
      if (!id) {
        letters.resize(before);
        return false;
      }
      letters.push_back(*id);
    }
    return true;
  }

  /// Looked up late: a vocabulary that has every byte works even if it names an unknown token that it lacks.
  [[nodiscard]] std::int32_t unknown_id() const {
    const std::string token = unknown_token_.value_or("");
    const auto id = vocabulary_.find(token);
    if (!id)
      fail_file(origin_, "the text needs model.unk_token \"", printable(token),
                "\", which model.vocab lacks");
    return *id;
  }

  std::filesystem::path origin_;
  Vocabulary vocabulary_;
  MergeRules merges_;
  std::optional<std::string> unknown_token_;
  bool byte_fallback_;
  bool fuse_unknown_;
  bool ignore_merges_;
};

}  // namespace attn::lab::detail
