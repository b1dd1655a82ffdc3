#pragma once

#include <filesystem>
#include <string>

#include "commands.hpp"
#include "console.hpp"

/// Runs the eviction comparison on one model. Prints its table unless `common.json`, then writes its plot if
/// the flags ask for one, and returns its JSON.
Json report_eviction(const std::string& model_name, const std::filesystem::path& folder,
                     const CommonFlags& common, const EvictFlags& flags);
