#pragma once

#include <string>
#include <string_view>

#include "flags.hpp"
#include "method_flags.hpp"

inline std::string read_method_name_or_all(std::string& text) {
  return read_name(text, {"all"}).empty() ? "" : read_method_name(text);
}

/// The flags that the demo has too.
inline void add_sweep_flags(CLI::App& command, EvictFlags& flags) {
  std::string names;
  for (const std::string_view name : attn::lab::kMethodNames) names.append(name).append(", ");
  add_list_option(command, "--methods", flags.methods, names + "random:METHOD, or all",
                  read_by(read_method_name_or_all));
  add_list_option(command, "--keep", flags.keep, "Shares of the tokens to keep", read_by(read_share));
  command.add_option("--context", flags.context, "Tokens in the cache when it is evicted")
      ->transform(at_least(2));
  command.add_option("--continuation", flags.continuation, "Tokens measured after that")
      ->transform(at_least(1));
  command.add_option("--samples", flags.samples, "Passages of the text, or passkeys at each depth")
      ->transform(at_least(1));
  add_seed(command, flags.seed, "Seeds random methods, passkeys and the bootstrap");
  add_bos(command, flags.bos);
  add_method_flags(command, flags.options);
  add_output_flags(command, flags.outputs, "Also plot quality against the bytes held");
}

inline void add_question_flags(CLI::App& command, EvictFlags& flags) {
  command.option_defaults()->group("Passkey");
  add_list_option(command, "--lengths", flags.lengths, "Tokens in a prompt [--context]", at_least(2))
      ->default_str("")
      ->excludes("--context");
  add_list_option(command, "--depths", flags.depths, "Where the key lies, from 0 to 1",
                  read_by(read_fraction));
  command.add_option("--digits", flags.digits, "Digits in a key")->transform(at_least(1, 1000));

  command.option_defaults()->group("Your data");
  add_text_option(command, "--data", flags.data, "FILE", "JSON Lines with context, question and answers")
      ->excludes("--task");
  command.add_option("--max-tokens", flags.max_tokens, "The most tokens in a reply")->transform(at_least(1));

  command.option_defaults()->group("Passkey and your data");
  add_list_option(command, "--question", flags.question, "Seen before eviction, only after it, or both",
                  one_of({"before", "after"}));
  add_chat_flags(command, flags);
}

/// A flag that its task would ignore is a mistake: `--data --context 512` truncates nothing.
inline void refuse_idle_flags(const CLI::App& command, const EvictFlags& flags) {
  const bool is_data = flags.data.has_value();
  const bool is_passkey = flags.task == "passkey";
  refuse_unless(command, !is_data, {"--text", "--context", "--samples"},
                "the text and passkey tasks; --data reads every line whole");
  refuse_unless(command, !is_data && !is_passkey, {"--continuation", "--no-attention-loss"}, "the text task");
  refuse_unless(command, is_passkey, {"--lengths", "--depths", "--digits"}, "--task passkey");
  refuse_unless(command, is_data, {"--max-tokens"}, "--data");
  refuse_unless(command, is_data || is_passkey,
                {"--question", "--chat", "--system", "--max-length", "--predictions"},
                "--task passkey and --data");
  refuse_idle_method_flags(command, flags.methods, "--methods");
}

inline void add_evict_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command =
      add_command(app, "evict", "Measure what evicting the KV cache costs, by method and budget", common);
  EvictFlags& flags = runs(command, run_evict, common);
  command.add_option("--task", flags.task, "text or passkey; see also --data")
      ->transform(one_of({"text", "passkey"}));
  add_sweep_flags(command, flags);
  add_text_option(command, "--kept-svg", flags.kept_svg, "FILE",
                  "Also draw the tokens kept at the first --keep");
  add_text_option(command, "--json-file", flags.json_file, "FILE", "Also write the JSON document");
  add_text_option(command, "--resume", flags.resume, "FILE",
                  "Record each trial here, and skip those recorded");
  add_list_option(command, "--controls", flags.controls,
                  "Beside the full cache: random, recency, matched or none",
                  one_of({"random", "recency", "matched", "none"}));
  command.add_flag("--no-timing", flags.no_timing, "Measure no speed, so that runs are identical");
  command.add_flag("--no-attention-loss", flags.no_attention_loss, "Skip attention loss and ALR");
  add_question_flags(command, flags);
  command.parse_complete_callback([&command, &flags] { refuse_idle_flags(command, flags); });
}

inline void add_demo_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command = add_command(app, "demo", "Time attention variants, then run evict", common);
  DemoFlags& flags = runs(command, run_demo, common);
  flags.controls.clear();
  flags.no_timing = true;
  flags.no_attention_loss = true;
  add_sweep_flags(command, flags);
  command.add_option("--rounds", flags.rounds, "Timings of each variant; the least counts")
      ->transform(at_least(1));
  command.parse_complete_callback(
      [&command, &flags] { refuse_idle_method_flags(command, flags.methods, "--methods"); });
}
