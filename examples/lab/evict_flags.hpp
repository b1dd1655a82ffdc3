#pragma once

#include "flags.hpp"

inline void add_evict_flags(CLI::App& command, EvictFlags& flags) {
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

inline void add_evict_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command =
      add_command(app, "evict", "Measure what evicting the KV cache costs, by method and budget", common);
  add_evict_flags(command, runs(command, run_evict, common));
}

inline void add_demo_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command = add_command(app, "demo", "Time attention variants, then run evict", common);
  add_evict_flags(command, runs(command, run_demo, common));
}
