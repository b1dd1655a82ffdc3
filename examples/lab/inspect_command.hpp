#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "commands.hpp"

struct InspectFlags : LayerFlags {
  static constexpr std::int64_t kContext = 512;

  /// The page grows with the square of `cells`.
  static constexpr std::int64_t kMostCells = 512;

  std::int64_t cells = 128;
  std::optional<std::string> html;
  std::optional<std::string> csv;
};

void run_inspect(const CommonFlags& common, const InspectFlags& flags);
