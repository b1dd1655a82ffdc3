#pragma once

#include <string>
#include <vector>

#include "flags.hpp"
#include "heads_command.hpp"

inline void refuse_flags_of_other_part(const CLI::App& command, const std::string& only) {
  if (only.empty()) return;
  using Names = std::vector<std::string>;
  const Names speed{"--cached", "--csv", "--svg"};
  const Names pooling{"--model", "--text", "--context", "--bos", "--pooling-csv", "--pooling-svg"};
  const bool is_speed = only == "speed";
  for (const std::string& name : is_speed ? pooling : speed) {
    if (command.count(name) == 0) continue;
    throw CLI::ValidationError("--only " + only, name + " is for the other part; this one takes " +
                                                     CLI::detail::join(is_speed ? speed : pooling, ", "));
  }
}

inline void add_heads_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command =
      add_command(app, "heads", "Time MHA, GQA, MQA and MLA, then pool a model's KV heads", common);
  HeadsFlags& flags = runs(command, run_heads, common);
  command.parse_complete_callback([&command, &flags] { refuse_flags_of_other_part(command, flags.only); });
  command.add_option("--only", flags.only, "Run one part: speed, which needs no model, or pooling")
      ->transform(one_of({"speed", "pooling"}));
  add_list_option(command, "--cached", flags.cached,
                  "Tokens in the timed layers' caches, with commas between", at_least(1));
  command.add_option("--context", flags.context, "Tokens that the pooled models read, BOS included")
      ->transform(at_least(2));
  add_bos(command, flags.bos);
  add_output_flags(command, flags.speed, "Also plot decode time against cached tokens");
  add_text_option(command, "--pooling-csv", flags.pooling.csv, "FILE",
                  "Also write the pooled models' rows as CSV");
  add_text_option(command, "--pooling-svg", flags.pooling.svg, "FILE",
                  "Also plot perplexity against KV heads");
}
