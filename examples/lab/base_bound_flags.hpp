#pragma once

#include "flags.hpp"

inline std::string read_base(std::string& text) {
  return read_number(text, "a number above 1 and at most 1e30", [](double x) { return x > 1 && x <= 1e30; });
}

inline std::string check_even(const std::string& text) {
  return std::strtoll(text.c_str(), nullptr, 10) % 2 == 0 ? "" : "got " + text + "; expected an even number";
}

inline void add_base_bound_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command = *app.add_subcommand("base-bound", "Find the least RoPE base that supports a length");
  BaseBoundFlags& flags = runs(command, run_base_bound, common);
  add_list_option(command, "--lengths", flags.lengths, "Lengths, with commas between [from 1024, doubling]",
                  at_least(1, kLongestBounded))
      ->default_str("");
  command.add_option("--dim", flags.dim, "How many of a head's dimensions turn")
      ->transform(at_least(2, 4096))
      ->check(check_even);
  add_number_option(command, "--base", flags.base, "Also test this base at each length")
      ->transform(read_by(read_base));
  add_text_option(command, "--model", common.model, "PATH|NAME",
                  "Test the rotations of a config.json, a folder or a hub name");
  command.get_option("--model")->excludes("--dim", "--base");
  add_output_flags(command, flags.outputs, "Also plot the bound against length");
  add_json_flag(command, common);
}
