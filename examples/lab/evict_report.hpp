#pragma once

#include <filesystem>
#include <string>

#include "commands.hpp"
#include "console.hpp"

/// Runs the text task on one model. Prints its first table unless `common.json`, writes the files that the
/// flags ask for, and returns its JSON.
Json report_demo_eviction(const std::string& model_name, const std::filesystem::path& folder,
                          const CommonFlags& common, const EvictFlags& flags);
