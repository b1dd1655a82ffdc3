// attn-lab: experiments on pretrained models. This file turns flags into commands, and errors into exit
// codes.
#include <CLI/CLI.hpp>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <map>
#include <new>
#include <optional>
#include <string>

#include "commands.hpp"

namespace {

constexpr int kFailure = 1;
constexpr int kUsageError = 2;
constexpr std::int64_t kMostTokens = 1 << 30;

/// Also drops leading zeros, with which CLI11 would read the number as octal.
CLI::Validator at_least(std::int64_t least, std::int64_t most = kMostTokens) {
  return {[=](std::string& text) {
            while (text.size() > 1 && text[0] == '0') text.erase(0, 1);
            return CLI::Range(least, most)(text);
          },
          ""};
}

std::string check_share(const std::string& text) {
  char* end = nullptr;
  const double share = std::strtod(text.c_str(), &end);
  return *end == '\0' && share > 0 && share <= 1 ? ""
                                                 : "got " + text + "; expected a share above 0 and at most 1";
}

void add_text_option(CLI::App& command, const std::string& name, std::optional<std::string>& target,
                     const std::string& kind, const std::string& help) {
  command
      .add_option_function<std::string>(
          name, [&target](const std::string& value) { target = value; }, help)
      ->type_name(kind);
}

CLI::App& add_command(CLI::App& app, const std::string& name, const std::string& help, CommonFlags& flags) {
  CLI::App& command = *app.add_subcommand(name, help);
  add_text_option(command, "--model", flags.model, "DIR|NAME",
                  "A model's folder or hub name [HuggingFaceTB/SmolLM2-135M-Instruct]");
  add_text_option(command, "--text", flags.text, "FILE", "A UTF-8 text [a built-in story]");
  command.add_option("--backend", flags.backend, "Where the model runs")
      ->transform(CLI::IsMember({"cpu", "cuda"}, CLI::ignore_case));
  command.add_option("--threads", flags.threads, "Threads; 0 means all")->transform(at_least(0, 4096));
  command.add_flag("--json", flags.json, "Print one JSON document");
  return command;
}

void add_bos(CLI::App& command, Bos& bos) {
  static const std::map<std::string, Bos> modes{
      {"auto", Bos::Auto}, {"always", Bos::Always}, {"never", Bos::Never}};
  command
      .add_option_function<std::string>(
          "--bos", [&bos](const std::string& mode) { bos = modes.at(mode); },
          "Start with a BOS token; auto follows the tokenizer")
      ->check(CLI::IsMember(modes))
      ->default_str(bos == Bos::Auto ? "auto" : "always");
}

void add_evict_flags(CLI::App& command, EvictFlags& flags) {
  command.add_option("--context", flags.context, "Tokens in the cache when it is evicted")
      ->transform(at_least(2));
  command.add_option("--continuation", flags.continuation, "Tokens measured after that")
      ->transform(at_least(1));
  command.add_option("--samples", flags.samples, "Passages, spread over the text")->transform(at_least(1));
  command.add_option("--methods", flags.methods, "Methods, with commas between")
      ->delimiter(',')
      ->transform(CLI::IsMember(EvictFlags{}.methods, CLI::ignore_case).description(""))
      ->type_name("LIST");
  command.add_option("--keep", flags.keep, "Shares of the cache to keep, with commas between")
      ->delimiter(',')
      ->check(check_share)
      ->type_name("LIST");
  command.add_option("--window", flags.window, "SnapKV's observation window")->transform(at_least(1));
  command.add_option("--sinks", flags.sinks, "StreamingLLM's initial tokens")->transform(at_least(0));
  command.add_option("--seed", flags.seed, "Seeds the random method and the bootstrap");
  add_bos(command, flags.bos);
  add_text_option(command, "--svg", flags.svg, "FILE", "Also plot KL against cache size");
}

int run(int argc, char** argv) {
  CLI::App app("Runs attention experiments on pretrained models.", "attn-lab");
  app.require_subcommand(0, 1);
  app.option_defaults()->always_capture_default();
  app.get_formatter()->column_width(36);
  app.footer(
      "Examples:\n"
      "  attn-lab generate --prompt \"The capital of France is\" --max-tokens 16\n"
      "  attn-lab evict --text book.txt --context 1024 --methods h2o,snapkv --keep 0.2,0.5 --svg kl.svg\n\n"
      "'attn-lab COMMAND --help' lists a command's flags. Progress goes to standard error.\n"
      "The exit code is 0 on success, 2 for a usage error and 1 for any other.");
  CommonFlags common;
  GenerateFlags generate;
  PerplexityFlags perplexity;
  EvictFlags evict;

  add_command(app, "tokenize", "Print a text's token ids, with no special tokens added", common)
      .callback([&] { run_tokenize(common); });

  CLI::App& generating = add_command(app, "generate", "Continue a prompt or a text greedily", common);
  add_text_option(generating, "--prompt", generate.prompt, "TEXT", "The prompt itself, in place of --text");
  generating.get_option("--prompt")->excludes("--text");
  generating.add_option("--max-tokens", generate.max_tokens, "The most tokens to add")
      ->transform(at_least(1));
  add_bos(generating, generate.bos);
  generating.callback([&] { run_generate(common, generate); });

  CLI::App& scoring = add_command(app, "perplexity", "Measure perplexity on the start of a text", common);
  scoring.add_option("--context", perplexity.context, "How many of its tokens to read")
      ->transform(at_least(2));
  add_bos(scoring, perplexity.bos);
  scoring.callback([&] { run_perplexity(common, perplexity); });

  CLI::App& evicting =
      add_command(app, "evict", "Measure what evicting the KV cache costs, by method and budget", common);
  add_evict_flags(evicting, evict);
  evicting.callback([&] { run_evict(common, evict); });

  CLI::App& demo = add_command(app, "demo", "Time attention variants, then run evict", common);
  add_evict_flags(demo, evict);
  demo.callback([&] { run_demo(common, evict); });

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    std::fprintf(stderr, "attn-lab: %s (see --help)\n", error.what());
    return kUsageError;
  }
  if (!app.get_subcommands().empty()) return 0;
  std::fputs(app.help().c_str(), stderr);
  return kUsageError;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return run(argc, argv);
  } catch (const std::bad_alloc&) {
    std::fputs("attn-lab: out of memory; try a smaller model or context\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "attn-lab: %s\n", error.what());
  }
  return kFailure;
}
