#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "attn/lab/input_limits.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/tokenizer/field.hpp"
#include "attn/lab/tokenizer/unicode.hpp"
#include "attn/lab/tokenizer/vocabulary.hpp"

namespace attn::lab::detail {

/// A string such as `<|im_start|>` that always becomes one id.
struct AddedToken {
  std::string content;
  std::int32_t id = 0;
  bool special = false;
  bool normalized = false;   ///< Sought after normalisation instead of before it.
  bool single_word = false;  ///< Ignored where it touches a word character.
  bool strips_left = false;  ///< Takes the white space before it.
  bool strips_right = false;
};

/// Reads `added_tokens`. The `tokenizers` package ignores the ids written there: it takes the vocabulary's id
/// or the next free one. A file in which the two disagree has no single meaning, and is refused.
inline std::vector<AddedToken> read_added_tokens(const TokenizerField& list, const Vocabulary& vocabulary) {
  std::vector<AddedToken> tokens;
  if (list.is_null()) return tokens;
  std::unordered_map<std::string_view, std::size_t> places;
  std::int32_t next_free = vocabulary.count();
  std::size_t bytes = 0;
  for (const TokenizerField& entry : list.list()) {
    const std::string_view content = entry["content"].text();
    if (content.empty()) continue;
    if (content.size() > kMaxAddedTokenBytes) {
      entry["content"].refuse("has ", content.size(), " bytes; the limit is ", kMaxAddedTokenBytes);
    }
    bytes += content.size();
    if (bytes > kMaxAllAddedTokenBytes)
      list.refuse("has more than the limit of ", kMaxAllAddedTokenBytes, " bytes in all");
    const auto [earlier, is_new] = places.emplace(content, tokens.size());
    if (!is_new) entry.refuse("repeats \"", printable(content), "\" of added_tokens[", earlier->second, "]");
    AddedToken token{.content = std::string(content),
                     .id = entry["id"].id(),
                     .special = entry["special"].flag(false),
                     .normalized = entry["normalized"].flag(!entry["special"].flag(false)),
                     .single_word = entry["single_word"].flag(false),
                     .strips_left = entry["lstrip"].flag(false),
                     .strips_right = entry["rstrip"].flag(false)};
    const auto known = vocabulary.find(token.content);
    const std::int32_t implied = known ? *known : next_free++;
    if (token.id != implied) {
      entry["id"].expected(
          join(implied, known ? ", its id in model.vocab" : ", the next id after model.vocab"));
    }
    tokens.push_back(std::move(token));
  }
  return tokens;
}

/// Finds added tokens in text: the leftmost first, and the longest of those that begin there.
class AddedTokenFinder {
 public:
  void add(const AddedToken& token) {
    std::size_t node = 0;
    for (const char byte : token.content)
      node = edges_.try_emplace(edge(node, byte), edges_.size() + 1).first->second;
    token_at_node_.emplace(node, token);
  }

  /// Calls `on_token(id)` for each added token, and `on_text(stretch, begins_text)` for what lies between.
  /// Special tokens are left in the text unless it `finds_special`.
  template <class OnToken, class OnText>
  void split(std::string_view text, bool finds_special, OnToken on_token, OnText on_text) const {
    std::size_t done = 0;
    std::size_t stripped_to = 0;
    for (std::size_t at = 0; at < text.size();) {
      const auto [token, length] = longest_prefix(text.substr(at));
      std::size_t begin = at;
      at += std::max(length, std::size_t{1});
      if (token == nullptr || (token->special && !finds_special)) continue;
      if (token->single_word && touches_word(text, begin, at)) continue;
      if (token->strips_left) begin = strip_left(text, begin, done);
      if (begin > done) on_text(text.substr(done, begin - done), done == 0);
      // The search goes on from `at`, so it still finds added tokens within the stripped white space.
      if (token->strips_right) stripped_to = strip_right(text, std::max(at, stripped_to));
      const std::size_t end = token->strips_right ? stripped_to : at;
      if (!token->strips_left || end > done) on_token(token->id);
      done = end;
    }
    if (done < text.size()) on_text(text.substr(done), done == 0);
  }

 private:
  static std::size_t edge(std::size_t node, char byte) {
    return node * 256 + static_cast<unsigned char>(byte);
  }

  static bool touches_word(std::string_view text, std::size_t begin, std::size_t end) {
    return is_word_character(last_character(text.substr(0, begin)).code) ||
           is_word_character(first_character(text.substr(end)).code);
  }

  static std::size_t strip_left(std::string_view text, std::size_t begin, std::size_t limit) {
    while (begin > limit) {
      const Character before = last_character(text.substr(0, begin));
      if (!is_white_space(before.code)) break;
      begin -= before.bytes;
    }
    return begin;
  }

  static std::size_t strip_right(std::string_view text, std::size_t end) {
    while (end < text.size()) {
      const Character after = first_character(text.substr(end));
      if (!is_white_space(after.code)) break;
      end += after.bytes;
    }
    return end;
  }

  [[nodiscard]] std::pair<const AddedToken*, std::size_t> longest_prefix(std::string_view text) const {
    std::pair<const AddedToken*, std::size_t> longest{nullptr, 0};
    std::size_t node = 0;
    for (std::size_t at = 0; at < text.size(); ++at) {
      const auto child = edges_.find(edge(node, text[at]));
      if (child == edges_.end()) break;
      node = child->second;
      const auto token = token_at_node_.find(node);
      if (token != token_at_node_.end()) longest = {&token->second, at + 1};
    }
    return longest;
  }

  /// A trie whose root is node 0.
  std::unordered_map<std::size_t, std::size_t> edges_;
  std::unordered_map<std::size_t, AddedToken> token_at_node_;
};

}  // namespace attn::lab::detail
