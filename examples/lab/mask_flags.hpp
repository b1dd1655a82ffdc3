#pragma once

#include "flags.hpp"

inline void add_mask_command(CLI::App& app, CommonFlags& common) {
  constexpr std::int64_t kMostDrawn = 1 << 20;
  CLI::App& command = *app.add_subcommand("mask", "Draw a mask, and count its allowed pairs and its tiles");
  MaskFlags& flags = runs(command, run_mask, common);
  command.add_option("mask,--mask", flags.mask, "Masks joined with &, |, ! and parentheses")
      ->type_name("EXPRESSION");
  command.add_option("--tokens", flags.tokens, "Keys")->transform(at_least(1, kMostDrawn));
  add_number_option(command, "--queries", flags.queries, "Queries, at the last positions [--tokens]")
      ->transform(at_least(1, kMostDrawn));
  command.add_option("--tile", flags.tile, "The side of the tiles that are counted")->transform(at_least(1));
  command.add_option("--head", flags.head, "The head whose random blocks big-bird shows")
      ->transform(at_least(0, 4095));
  add_output_flags(command, flags.outputs, "Also draw the mask");
  add_json_flag(command, common);
  command.footer(
      "Masks:\n"
      "  causal, causal-top-left, prefix(LENGTH)\n"
      "  window(WIDTH), two-sided-window(WIDTH), dilated(WIDTH, STRIDE)\n"
      "  strided(STRIDE), fixed-columns(STRIDE), global(POSITION, ...)\n"
      "  longformer(WIDTH, GLOBAL_POSITION, ...), big-bird(BLOCK = 64, RANDOM_BLOCKS = 3, SEED = 0)\n"
      "  documents(LENGTH, ...), padding(REAL_TOKENS), left-padding(REAL_TOKENS)\n"
      "  block-sparse(BLOCK, ROW, ...), explicit(ROW, ...), with rows such as 0110\n\n"
      "Example:\n"
      "  attn-lab mask 'causal & (window(512) | global(0, 1))' --tokens 16384 --svg mask.svg");
}
