#pragma once

#include <filesystem>
#include <iostream>
#include <optional>
#include <string>

#include "attn/lab/hub.hpp"

/// The folder of a published model, downloaded if need be. If it cannot be had, says that the test is
/// skipped.
inline std::optional<std::filesystem::path> real_model(const std::string& hub_name) {
  try {
    return attn::lab::find_model(hub_name);
  } catch (const attn::lab::HubError& error) {
    std::cout << "skipped: " << error.what() << '\n';
    return std::nullopt;
  }
}
