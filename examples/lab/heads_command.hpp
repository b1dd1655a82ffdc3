#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "commands.hpp"

struct HeadsFlags {
  std::string only;  ///< "speed", "pooling", or empty for both
  std::vector<std::int64_t> cached = {1024, 4096, 16384};
  std::int64_t context = 1024;
  Bos bos = Bos::Always;
  OutputFlags speed;
  OutputFlags pooling;
};

void run_heads(const CommonFlags& common, const HeadsFlags& flags);
