#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/tokenizer/added_tokens.hpp"
#include "attn/lab/tokenizer/byte_alphabet.hpp"
#include "attn/lab/tokenizer/field.hpp"
#include "attn/lab/tokenizer/metaspace.hpp"
#include "attn/lab/tokenizer/unicode.hpp"
#include "attn/lab/tokenizer/vocabulary.hpp"

namespace attn::lab::detail {

/// The `decoder` of `tokenizer.json`, worked out once into the bytes of each id.
class Detokenizer {
 public:
  Detokenizer() = default;

  Detokenizer(const TokenizerField& stage, const Vocabulary& vocabulary, const std::vector<AddedToken>& added)
      : bytes_(vocabulary.tokens()) {
    for (const AddedToken& token : added) {
      const auto slot = static_cast<std::size_t>(token.id);
      if (slot >= bytes_.size()) bytes_.resize(slot + 1);
      bytes_[slot] = token.content;
    }
    const std::vector<TokenizerField> steps = stage.steps("decoders");
    if (steps.empty()) stage.expected("ByteLevel, Metaspace or a Sequence of steps");
    for (const TokenizerField& step : steps) apply(step, vocabulary);
  }

  [[nodiscard]] std::size_t size() const { return bytes_.size(); }

  std::string operator()(std::span<const std::int32_t> ids) const {
    std::string text;
    for (const std::int32_t id : ids) {
      if (id >= 0 && static_cast<std::size_t>(id) < bytes_.size())
        text += bytes_[static_cast<std::size_t>(id)];
    }
    if (strips_first_space_ && text.starts_with(' ')) text.erase(0, 1);
    return text;
  }

 private:
  void apply(const TokenizerField& step, const Vocabulary& vocabulary) {
    const std::string_view type = step["type"].text();
    if (fused_ && type != "Strip") step["type"].unsupported("only Strip after ByteLevel or Fuse");
    if (type == "ByteLevel") {
      // Added tokens beyond the vocabulary are plain text already.
      for (std::string& token : std::span(bytes_).first(vocabulary.tokens().size())) {
        token = from_byte_alphabet(token).value_or(token);
      }
      fused_ = true;
    } else if (type == "Metaspace") {
      const Metaspace metaspace(step);
      replace(metaspace.marker, " ");
      strips_first_space_ = metaspace.prepend != Metaspace::Prepend::Never;
    } else if (type == "Replace") {
      replace(replaced_character(step), step["content"].character());
    } else if (type == "ByteFallback") {
      for (std::string& token : bytes_) {
        if (const auto byte = from_fallback_token(token)) token = *byte;
      }
    } else if (type == "Fuse") {
      fused_ = true;
    } else if (type == "Strip") {
      read_strip(step);
    } else {
      step["type"].unsupported("ByteFallback, ByteLevel, Fuse, Metaspace, Replace or Strip");
    }
  }

  void replace(std::string_view from, std::string_view to) {
    for (std::string& token : bytes_) token = replace_all(token, from, to);
  }

  /// Stripping the end would take back bytes that a streaming caller has already shown.
  void read_strip(const TokenizerField& step) {
    if (!fused_ || strips_first_space_) step["type"].unsupported("one Strip, after Fuse");
    if (step["content"].text() != " ") step["content"].unsupported("a space");
    if (step["start"].number() != 1) step["start"].unsupported("1");
    if (step["stop"].number() != 0) step["stop"].unsupported("0");
    strips_first_space_ = true;
  }

  std::vector<std::string> bytes_;
  bool fused_ = false;  ///< Later steps see the whole text, not single tokens.
  bool strips_first_space_ = false;
};

}  // namespace attn::lab::detail
