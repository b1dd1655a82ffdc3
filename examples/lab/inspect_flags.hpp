#pragma once

#include "flags.hpp"
#include "inspect_command.hpp"

inline void add_inspect_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command =
      add_command(app, "inspect", "Measure what each head attends to, and draw it on a web page", common);
  InspectFlags& flags = runs(command, run_inspect, common);
  add_layer_flags(command, flags, InspectFlags::kContext, "all");
  add_text_option(command, "--html", flags.html, "FILE", "Write the page, which needs no other file");
  command.add_option("--cells", flags.cells, "The most rows and columns of a heat map")
      ->transform(at_least(1, InspectFlags::kMostCells));
  add_text_option(command, "--csv", flags.csv, "FILE", "Also write the heads' rows as CSV");
  command.parse_complete_callback(
      [&command] { refuse_unless(command, command.count("--html") > 0, {"--cells"}, "the page of --html"); });
}
