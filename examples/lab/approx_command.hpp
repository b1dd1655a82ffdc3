#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "commands.hpp"

struct ApproxFlags : LayerFlags {
  static constexpr std::int64_t kContext = 4096;
  static constexpr std::int64_t kLayers = 5;

  static std::vector<std::string> all_methods() {
    return {"topk", "coarse", "hierarchical", "routing", "linear", "performer", "linformer"};
  }

  std::vector<std::string> methods = all_methods();
  std::vector<std::int64_t> top_k = {16, 64, 256};
  std::vector<std::int64_t> regions = {2, 4, 8, 16};
  std::int64_t region_size = 128;
  std::int64_t coarse_top_k = 64;
  std::vector<std::int64_t> features = {64, 256, 1024};
  std::vector<std::int64_t> mixtures = {64, 256, 1024};
  std::int64_t rounds = 3;
  std::uint64_t seed = 0;
  OutputFlags outputs;
};

void run_approx(const CommonFlags& common, const ApproxFlags& flags);
