#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "attn/lab/tokenizer/field.hpp"
#include "attn/lab/tokenizer/unicode.hpp"

namespace attn::lab::detail {

/// SentencePiece's view of spaces: each becomes a visible marker that belongs to the word after it.
struct Metaspace {
  /// Which stretches between added tokens get a marker in front, if they have none.
  enum class Prepend : std::uint8_t { Always, First, Never };

  std::string marker;
  Prepend prepend;
  bool split;

  explicit Metaspace(const TokenizerField& step)
      : marker(step["replacement"].character()),
        prepend(read_prepend(step)),
        split(step["split"].flag(true)) {}

  template <class Emit>
  void for_each_word(std::string_view text, bool begins_input, Emit emit) const {
    std::string marked = replace_all(text, " ", marker);
    const bool wants_marker = prepend == Prepend::Always || (prepend == Prepend::First && begins_input);
    if (wants_marker && !marked.starts_with(marker)) marked.insert(0, marker);
    for (std::string_view rest = marked; !rest.empty();) {
      const std::string_view word = split ? rest.substr(0, rest.find(marker, 1)) : rest;
      emit(word);
      rest.remove_prefix(word.size());
    }
  }

 private:
  static Prepend read_prepend(const TokenizerField& step) {
    const TokenizerField scheme = step["prepend_scheme"];
    const bool add_prefix_space = step["add_prefix_space"].flag(true);
    if (scheme.is_null()) return add_prefix_space ? Prepend::Always : Prepend::Never;
    if (scheme.text() == "never") return Prepend::Never;
    if (!add_prefix_space) scheme.expected("\"never\", since add_prefix_space is false");
    if (scheme.text() == "always") return Prepend::Always;
    if (scheme.text() == "first") return Prepend::First;
    scheme.unsupported("always, first or never");
  }
};

}  // namespace attn::lab::detail
