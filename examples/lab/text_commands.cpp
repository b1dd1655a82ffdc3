// tokenize, generate and perplexity.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "attn/lab/inference.hpp"
#include "commands.hpp"
#include "console.hpp"
#include "inputs.hpp"

namespace lab = attn::lab;

void run_tokenize(const CommonFlags& common) {
  const std::string text = input_text(common);
  const std::vector<std::int32_t> ids = load_tokenizer(model_folder(model_name(common), false)).encode(text);
  if (common.json) return print_json({{"ids", ids}});
  std::string line;
  for (const std::int32_t id : ids) line += (line.empty() ? "" : " ") + std::to_string(id);
  print(line + "\n");
}

void run_generate(const CommonFlags& common, const GenerateFlags& flags) {
  constexpr std::size_t kSamplePromptTokens = 64;
  const std::string text = flags.prompt ? *flags.prompt : input_text(common);
  check_backend(common);
  const auto folder = model_folder(model_name(common));
  const auto model = load_model(common, folder);
  const lab::Tokenizer tokenizer = load_tokenizer(folder);

  std::vector<std::int32_t> prompt = tokenizer.encode(text);
  if (!flags.prompt && !common.text) {
    prompt.resize(std::min(prompt.size(), kSamplePromptTokens));
    note("continuing the built-in story after its first ", prompt.size(), " tokens; --prompt gives your own");
  }
  if (const auto bos = bos_token(flags.bos, tokenizer, model->config())) prompt.insert(prompt.begin(), *bos);
  note_if_beyond_training(model->config(), std::ssize(prompt));

  // A token is decoded after the one before it, since some tokenizers drop the space that starts a text.
  std::string added;
  std::vector<std::int32_t> latest(prompt.end() - (prompt.empty() ? 0 : 1), prompt.end());
  ProgressLine progress;
  std::int64_t count = 0;
  const auto on_token = [&](std::int32_t id) {
    const std::size_t known = tokenizer.decode(latest).size();
    latest.push_back(id);
    const std::string piece = tokenizer.decode(latest).substr(known);
    latest = {id};
    added += piece;
    common.json ? progress("generating", ++count, flags.max_tokens) : print(piece);
  };
  const auto ids = model->generate(
      prompt, {.max_tokens = flags.max_tokens, .on_token = on_token, .progress = ProgressLine()});
  if (!common.json) return print("\n");
  progress("generating", 1, 1);
  print_json({{"ids", ids},
              {"text", added},
              {"prompt_tokens", prompt.size()},
              {"stop", std::ssize(ids) < flags.max_tokens ? "eos" : "length"}});
}

void run_perplexity(const CommonFlags& common, const PerplexityFlags& flags) {
  const std::string text = input_text(common);
  check_backend(common);
  const auto folder = model_folder(model_name(common));
  const auto model = load_model(common, folder);
  const lab::Tokenizer tokenizer = load_tokenizer(folder);

  std::vector<std::int32_t> ids = tokenizer.encode(text);
  const std::int64_t tokens = std::min<std::int64_t>(std::ssize(ids), flags.context);
  ids.resize(static_cast<std::size_t>(tokens));
  const auto bos = bos_token(flags.bos, tokenizer, model->config());
  if (bos) ids.insert(ids.begin(), *bos);
  note_if_beyond_training(model->config(), std::ssize(ids));

  const double perplexity = model->perplexity(ids, ProgressLine());
  if (tokens < flags.context)
    note("the text has only ", tokens, " tokens; --context asked for ", flags.context);
  if (common.json)
    return print_json({{"tokens", tokens}, {"perplexity", perplexity}, {"bos", bos.has_value()}});
  print("perplexity " + fixed(perplexity, 4) + " over " + std::to_string(tokens) + " tokens\n");
}
