#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "attn/lab/model_config.hpp"
#include "attn/lab/sweep/answer_scores.hpp"
#include "attn/lab/sweep/question.hpp"
#include "attn/lab/tokenizer.hpp"

namespace attn::lab {

enum class ChatFormat : std::uint8_t {
  Plain,   ///< "CONTEXT\n\nQuestion: QUESTION\nAnswer:"
  ChatMl,  ///< SmolLM2's and Qwen's
  Llama3,
};

inline std::string name_of(ChatFormat format) {
  if (format == ChatFormat::Plain) return "plain";
  return format == ChatFormat::ChatMl ? "chatml" : "llama3";
}

struct ChatOptions {
  /// By default, the format whose end of turn is one of the model's EOS tokens; failing that, `Plain`.
  std::optional<ChatFormat> format = {};
  std::optional<std::string> system = {};
  std::optional<std::int32_t> bos = {};  ///< goes before a `Plain` prompt; the other formats settle their own
};

/// Turns a context and a question into a prompt. Text that spells a special token stays text.
///
/// Pitfall: some models' own templates add a system message where none is given. Here there is only `system`.
class Chat {
 public:
  /// Borrows `tokenizer`.
  Chat(const Tokenizer& tokenizer, const ModelConfig& config, ChatOptions options = {})
      : tokenizer_(tokenizer), options_(std::move(options)) {
    for (const ChatFormat format : {ChatFormat::ChatMl, ChatFormat::Llama3}) {
      const auto end = tokenizer_.added_token(end_of_turn(format));
      const bool is_eos = end && std::count(config.eos_tokens.begin(), config.eos_tokens.end(), *end) > 0;
      if (is_eos && !options_.format) options_.format = format;
    }
  }

  Chat(Tokenizer&&, const ModelConfig&, ChatOptions = {}) = delete;

  const Tokenizer& tokenizer() const { return tokenizer_; }
  ChatFormat format() const { return options_.format.value_or(ChatFormat::Plain); }

  /// The token before every prompt, if there is one.
  std::optional<std::int32_t> bos() const {
    if (format() == ChatFormat::Plain) return options_.bos;
    return format() == ChatFormat::Llama3 ? std::optional(special("<|begin_of_text|>")) : std::nullopt;
  }

  /// Text alone, with no special token.
  std::vector<std::int32_t> encode(std::string_view text) const {
    std::vector<std::int32_t> ids;
    tokenizer_.append_literal(text, ids);
    return ids;
  }

  /// One user's turn that holds both, and then the start of the model's `reply`.
  Question ask(const std::string& context, const std::string& question, const std::string& reply = {}) const {
    Question asked;
    if (format() == ChatFormat::Plain) {
      asked.prompt =
          plain(context + "\n\nQuestion: " + question + "\nAnswer:" + (reply.empty() ? "" : " ") + reply);
      asked.form = AnswerForm::FirstLine;
    } else {
      asked.prompt = chat(context + (context.empty() || question.empty() ? "" : "\n\n") + question);
      end_turn(asked.prompt);
      add_turn("assistant", reply, asked.prompt);
      asked.end_of_turn = special(end_of_turn(format()));
    }
    // A token that reaches across the context's end counts as the question's.
    asked.context_tokens = tokens_of(context, asked.prompt);
    return asked;
  }

  /// The prompt of `ask` for these chunks with blank lines between them, and where each ends. The first
  /// includes what the format puts before it, and a token that reaches across an end counts as the next
  /// one's.
  Question ask_about(const std::vector<std::string>& chunks, const std::string& question,
                     const std::string& reply = {}) const {
    std::string context;
    std::vector<std::size_t> ends;
    for (const std::string& chunk : chunks) {
      context.append(ends.empty() ? "" : "\n\n").append(chunk);
      ends.push_back(context.size());
    }
    Question asked = ask(context, question, reply);
    for (const std::size_t end : ends) {
      const std::int64_t tokens = tokens_of(context.substr(0, end), asked.prompt);
      if (tokens > (asked.chunk_ends.empty() ? 0 : asked.chunk_ends.back()))
        asked.chunk_ends.push_back(tokens);
    }
    return asked;
  }

 private:
  /// How many of a prompt's tokens lie wholly within the `context` that it starts with.
  std::int64_t tokens_of(const std::string& context, const std::vector<std::int32_t>& prompt) const {
    const std::vector<std::int32_t> alone = format() == ChatFormat::Plain ? plain(context) : chat(context);
    return std::mismatch(alone.begin(), alone.end(), prompt.begin(), prompt.end()).first - alone.begin();
  }

  static std::string end_of_turn(ChatFormat format) {
    return format == ChatFormat::ChatMl ? "<|im_end|>" : "<|eot_id|>";
  }

  std::int32_t special(const std::string& content) const {
    const auto id = tokenizer_.added_token(content);
    if (!id) {
      detail::fail<ArgumentError>(
          "the tokenizer has no token ", content, ", which the ", name_of(format()),
          " chat format needs; expected the format that this model was trained on, or plain");
    }
    return *id;
  }

  std::vector<std::int32_t> plain(const std::string& text) const {
    std::vector<std::int32_t> ids = encode(options_.system ? *options_.system + "\n\n" + text : text);
    if (options_.bos) ids.insert(ids.begin(), *options_.bos);
    return ids;
  }

  /// Up to the end of the user's words.
  std::vector<std::int32_t> chat(const std::string& message) const {
    std::vector<std::int32_t> ids;
    if (const auto first = bos()) ids.push_back(*first);
    if (options_.system) {
      add_turn("system", *options_.system, ids);
      end_turn(ids);
    }
    add_turn("user", message, ids);
    return ids;
  }

  void add_turn(const std::string& role, const std::string& message, std::vector<std::int32_t>& ids) const {
    if (format() == ChatFormat::ChatMl) {
      ids.push_back(special("<|im_start|>"));
      tokenizer_.append_literal(role + "\n" + message, ids);
      return;
    }
    ids.push_back(special("<|start_header_id|>"));
    tokenizer_.append_literal(role, ids);
    ids.push_back(special("<|end_header_id|>"));
    tokenizer_.append_literal(std::string("\n\n").append(detail::stripped(message)), ids);
  }

  void end_turn(std::vector<std::int32_t>& ids) const {
    ids.push_back(special(end_of_turn(format())));
    if (format() == ChatFormat::ChatMl) tokenizer_.append_literal("\n", ids);
  }

  const Tokenizer& tokenizer_;
  ChatOptions options_;
};

}  // namespace attn::lab
