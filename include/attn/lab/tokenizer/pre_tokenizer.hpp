#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/tokenizer/byte_alphabet.hpp"
#include "attn/lab/tokenizer/field.hpp"
#include "attn/lab/tokenizer/metaspace.hpp"
#include "attn/lab/tokenizer/pattern.hpp"

namespace attn::lab::detail {

/// The `pre_tokenizer` of `tokenizer.json`: cuts text into words, across which no merge reaches, and spells
/// them as the vocabulary does.
class PreTokenizer {
 public:
  explicit PreTokenizer(const TokenizerField& stage) {
    const std::vector<TokenizerField> steps = stage.steps("pretokenizers");
    for (const TokenizerField& step : steps) {
      const std::string_view type = step["type"].text();
      if (byte_level_) step["type"].unsupported("no step after ByteLevel");
      if (type == "Digits") {
        patterns_.emplace_back(step["individual_digits"].flag(false) ? R"(\p{N})" : R"(\p{N}+)", step.file());
      } else if (type == "Split") {
        add_split(step);
      } else if (type == "ByteLevel") {
        add_byte_level(step);
      } else if (type == "Metaspace") {
        if (steps.size() > 1) step["type"].unsupported("Metaspace only on its own");
        metaspace_.emplace(step);
      } else {
        step["type"].unsupported("ByteLevel, Digits, Metaspace or Split");
      }
    }
  }

  /// `begins_input` is false for text that follows an added token.
  template <class Emit>
  void for_each_word(std::string_view text, bool begins_input, Emit emit) const {
    if (metaspace_) {
      metaspace_->for_each_word(text, begins_input, emit);
      return;
    }
    std::string spaced;
    if (add_prefix_space_ && !text.starts_with(' ')) {
      spaced = join(" ", text);
      text = spaced;
    }
    split_from(0, text, SplitPattern::Search(), emit);
  }

 private:
  /// Each piece goes through the later patterns at once, so no list of all words is held.
  template <class Emit>
  void split_from(std::size_t step, std::string_view text, const SplitPattern::Search& search,
                  Emit& emit) const {
    if (step < patterns_.size()) {
      patterns_[step].split(text, search,
                            [&](std::string_view piece) { split_from(step + 1, piece, search, emit); });
    } else if (byte_level_) {
      emit(to_byte_alphabet(text));
    } else {
      emit(text);
    }
  }

  void add_split(const TokenizerField& step) {
    // `invert` swaps matches and gaps, which changes nothing when both are kept apart.
    if (step["behavior"].text() != "Isolated") step["behavior"].unsupported("Isolated");
    const TokenizerField pattern = step["pattern"];
    if (!pattern["String"].is_null()) pattern["String"].unsupported("a Regex pattern");
    patterns_.emplace_back(pattern["Regex"].text(), step.file());
  }

  void add_byte_level(const TokenizerField& step) {
    constexpr std::string_view kGpt2Words =
        R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
    const TokenizerField add_prefix_space = step["add_prefix_space"];
    if (add_prefix_space.is_null()) add_prefix_space.expected("true or false");
    byte_level_ = true;
    add_prefix_space_ = add_prefix_space.flag(false);
    if (add_prefix_space_ && !patterns_.empty()) add_prefix_space.unsupported("false after Digits or Split");
    if (step["use_regex"].flag(true)) patterns_.emplace_back(kGpt2Words, step.file());
  }

  std::vector<SplitPattern> patterns_;
  std::optional<Metaspace> metaspace_;
  bool byte_level_ = false;
  bool add_prefix_space_ = false;
};

}  // namespace attn::lab::detail
