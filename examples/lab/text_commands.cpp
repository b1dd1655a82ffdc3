// tokenize and perplexity.
#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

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
