#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string_view>
#include <vector>

#include "attn/lab/tokenizer.hpp"
#include "attn/select/fast_gen.hpp"

namespace attn::lab {

namespace detail {

/// Whether a text is Unicode punctuation, with or without white space around it.
inline bool is_punctuation(std::string_view text) {
  bool has_mark = false;
  while (!text.empty()) {
    const Character next = first_character(text);
    if (next.bytes == 0) return false;
    const utf8proc_category_t category = utf8proc_category(next.code);
    const bool is_mark = category >= UTF8PROC_CATEGORY_PC && category <= UTF8PROC_CATEGORY_PO;
    if (!is_mark && !is_white_space(next.code)) return false;
    has_mark = has_mark || is_mark;
    text.remove_prefix(next.bytes);
  }
  return has_mark;
}

}  // namespace detail

/// The kind of each id of a `tokenizer.json`: special if the file says so, and punctuation by Unicode.
inline std::vector<select::TokenKind> token_kinds(const std::filesystem::path& tokenizer_json) {
  const Tokenizer tokenizer(tokenizer_json);
  std::vector<select::TokenKind> kinds(static_cast<std::size_t>(tokenizer.size()));
  for (std::int32_t id = 0; id < tokenizer.size(); ++id) {
    if (!detail::is_punctuation(tokenizer.decode({&id, 1}))) continue;
    kinds[static_cast<std::size_t>(id)] = select::TokenKind::Punctuation;
  }
  for (const std::int32_t id : tokenizer.special_ids())
    kinds[static_cast<std::size_t>(id)] = select::TokenKind::Special;
  return kinds;
}

}  // namespace attn::lab
