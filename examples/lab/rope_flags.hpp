#pragma once

#include <string>

#include "flags.hpp"
#include "rope_command.hpp"

inline std::string read_rope_factor(std::string& text) {
  return read_number(text, "a number from 1 to 1e6", [](double x) { return x >= 1 && x <= 1e6; });
}

inline void add_rope_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command =
      add_command(app, "rope", "Measure perplexity past the trained length, by RoPE scaling", common);
  RopeFlags& flags = runs(command, run_rope, common);
  command.add_option("--context", flags.context, "Tokens to read, BOS included [twice the trained length]")
      ->transform(at_least(2))
      ->default_str("");
  add_list_option(command, "--methods", flags.methods,
                  "Of none, linear, ntk, dynamic, yarn, llama3 and own, with commas between [all that apply]",
                  one_of(RopeFlags::all_methods()))
      ->default_str("");
  command.add_option("--factor", flags.factor, "Each method's factor [context / trained length]")
      ->transform(read_by(read_rope_factor))
      ->default_str("");
  command
      .add_option("--trained-length", flags.trained_length,
                  "The length before any scaling [from config.json]")
      ->transform(at_least(2))
      ->default_str("");
  command.add_option("--bins", flags.bins, "Runs of positions to report")->transform(at_least(1));
  add_bos(command, flags.bos);
  add_output_flags(command, flags.outputs, "Also plot perplexity against position");
}
