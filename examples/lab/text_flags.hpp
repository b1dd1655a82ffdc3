#pragma once

#include "flags.hpp"

inline void add_tokenize_command(CLI::App& app, CommonFlags& common) {
  add_command(app, "tokenize", "Print a text's token ids, with no special tokens added", common)
      .callback([&common] { run_tokenize(common); });
}

inline void add_generate_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command = add_command(app, "generate", "Continue a prompt or a text greedily", common);
  GenerateFlags& flags = runs(command, run_generate, common);
  add_text_option(command, "--prompt", flags.prompt, "TEXT", "The prompt itself, in place of --text");
  command.get_option("--prompt")->excludes("--text");
  command.add_option("--max-tokens", flags.max_tokens, "The most tokens to add")->transform(at_least(1));
  add_bos(command, flags.bos);
}

inline void add_perplexity_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command = add_command(app, "perplexity", "Measure perplexity on the start of a text", common);
  PerplexityFlags& flags = runs(command, run_perplexity, common);
  command.add_option("--context", flags.context, "How many of its tokens to read")->transform(at_least(2));
  add_bos(command, flags.bos);
}
