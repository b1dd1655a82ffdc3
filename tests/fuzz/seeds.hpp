#pragma once

#include <cstddef>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/json.hpp"

namespace fuzz {

inline constexpr std::size_t kMaxInputBytes = 16384;

/// The fixtures that a reader accepts, where small enough to be mutated quickly.
inline std::vector<std::string> seeds(std::string_view reader) {
  namespace detail = attn::lab::detail;
  const std::filesystem::path fixtures = ATTN_FIXTURES;
  std::vector<std::string> found;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(fixtures)) {
    if (!entry.is_regular_file() || entry.file_size() > kMaxInputBytes) continue;
    const std::string name = entry.path().filename();
    const std::string folder = entry.path().parent_path().filename();
    if ((reader == "safetensors" && name.find(".safetensors") != std::string::npos) ||
        (reader == "config" && name == "config.json") || (reader == "chunk" && folder == "chunks") ||
        (reader == "tokenizer" && (name == "tokenizer.json" || folder == "tokenizers"))) {
      found.push_back(detail::read_file(entry.path(), kMaxInputBytes));
      if (name.ends_with(".json")) found.back() = nlohmann::json::parse(found.back()).dump();
    }
  }
  if (reader == "config") {
    const nlohmann::json ropes = detail::read_json(fixtures / "rope_configs.json");
    for (const nlohmann::json& rope : ropes.at("cases")) found.push_back(rope.at("config").dump());
  }
  return found;
}

}  // namespace fuzz
