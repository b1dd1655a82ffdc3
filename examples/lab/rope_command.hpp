#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "commands.hpp"

struct RopeFlags {
  /// "own" is the scaling in config.json. Without a list, all that apply are run.
  static std::vector<std::string> all_methods() {
    return {"none", "linear", "ntk", "dynamic", "yarn", "llama3", "own"};
  }

  std::int64_t context = 0;         ///< 0: twice the trained length
  std::int64_t trained_length = 0;  ///< 0: that of config.json
  double factor = 0;                ///< 0: the context over the trained length
  std::int64_t bins = 16;
  std::vector<std::string> methods;
  Bos bos = Bos::Always;
  OutputFlags outputs;
};

void run_rope(const CommonFlags& common, const RopeFlags& flags);
