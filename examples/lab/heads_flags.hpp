#pragma once

#include "flags.hpp"
#include "heads_command.hpp"

inline void check_and_run_heads(const CommonFlags& common, const HeadsFlags& flags) {
  const OutputFlags& skipped = flags.only == "speed" ? flags.pooling : flags.speed;
  if (!flags.only.empty() && (skipped.csv || skipped.svg)) {
    throw CLI::ValidationError(
        "--only " + flags.only,
        flags.only == "speed" ? "nothing goes to --pooling-csv or --pooling-svg; expected --csv or --svg"
                              : "nothing goes to --csv or --svg; expected --pooling-csv or --pooling-svg");
  }
  run_heads(common, flags);
}

inline void add_heads_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command =
      add_command(app, "heads", "Time MHA, GQA, MQA and MLA, then pool a model's KV heads", common);
  HeadsFlags& flags = runs(command, check_and_run_heads, common);
  command.add_option("--only", flags.only, "Run one part; speed needs no model")
      ->transform(CLI::IsMember({"speed", "pooling"}, CLI::ignore_case));
  command.add_option("--cached", flags.cached, "Tokens in the timed layers' caches, with commas between")
      ->delimiter(',')
      ->transform(at_least(1))
      ->type_name("LIST");
  command.add_option("--context", flags.context, "Tokens that the pooled models read, BOS included")
      ->transform(at_least(2));
  add_bos(command, flags.bos);
  add_output_flags(command, flags.speed, "Also plot decode time against cached tokens");
  add_text_option(command, "--pooling-csv", flags.pooling.csv, "FILE",
                  "Also write the pooled models' rows as CSV");
  add_text_option(command, "--pooling-svg", flags.pooling.svg, "FILE",
                  "Also plot perplexity against KV heads");
}
