#pragma once

#include <algorithm>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

#include "approx_command.hpp"
#include "attn/ops/checks.hpp"
#include "flags.hpp"

inline void refuse_flags_of_other_methods(const CLI::App& command, const std::vector<std::string>& methods) {
  const auto check = [&](std::initializer_list<const char*> names, const std::vector<std::string>& users) {
    refuse_unless(command, std::ranges::find_first_of(methods, users) != methods.end(), names,
                  "--methods " + CLI::detail::join(users, ", "));
  };
  check({"--top-k"}, {"topk"});
  check({"--regions", "--region-size"}, {"coarse", "hierarchical", "routing"});
  check({"--coarse-top-k"}, {"coarse"});
  check({"--features"}, {"performer"});
  check({"--mixtures"}, {"linformer"});
  check({"--seed"}, {"routing", "performer"});
}

inline void add_approx_command(CLI::App& app, CommonFlags& common) {
  CLI::App& command =
      add_command(app, "approx", "Measure the error and the time of approximate attention", common);
  ApproxFlags& flags = runs(command, run_approx, common);
  command.parse_complete_callback(
      [&command, &flags] { refuse_flags_of_other_methods(command, flags.methods); });
  add_layer_flags(command, flags, ApproxFlags::kContext,
                  std::to_string(ApproxFlags::kLayers) + " of them, evenly spread");
  add_list_option(command, "--methods", flags.methods, "What runs beside exact attention",
                  one_of(ApproxFlags::all_methods()));
  add_list_option(command, "--top-k", flags.top_k, "Keys that topk keeps", at_least(1));
  add_list_option(command, "--regions", flags.regions, "Regions that coarse, hierarchical and routing keep",
                  at_least(1));
  command.add_option("--region-size", flags.region_size, "Tokens in a region")->transform(at_least(1));
  command.add_option("--coarse-top-k", flags.coarse_top_k, "Keys that coarse keeps of its regions")
      ->transform(at_least(1));
  add_list_option(command, "--features", flags.features, "Random features of performer",
                  at_least(1, attn::detail::kMaxHeadDim));
  add_list_option(command, "--mixtures", flags.mixtures, "Keys that linformer projects to", at_least(1));
  command.add_option("--rounds", flags.rounds, "Timings of each call; the least counts")
      ->transform(at_least(1));
  add_seed(command, flags.seed, "Of performer's features and the random router");
  add_output_flags(command, flags.outputs, "Also plot error against time");
}
