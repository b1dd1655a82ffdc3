#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/config_fields.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/safetensors_header.hpp"

namespace attn::lab::detail {

/// True for a name that stays inside the folder it is joined to, and is safe to print.
inline bool is_plain_file_name(std::string_view name) {
  const auto unsafe = [](char letter) {
    return letter == '/' || letter == '\\' || static_cast<unsigned char>(letter) < 0x20;
  };
  return !name.empty() && name != "." && name != ".." && std::none_of(name.begin(), name.end(), unsafe);
}

/// The names of the tensors in each shard, by the shard's file name.
using ShardIndex = std::map<std::string, std::vector<std::string>>;

inline ShardIndex read_shard_index(const std::filesystem::path& path) {
  const std::string text = read_json_text(path);
  const nlohmann::json json = parse_json(text, path);
  reject_duplicate_keys(text, path);
  const ConfigFields fields(json, path);
  const nlohmann::json* weight_map = fields.find("weight_map");
  if (weight_map == nullptr || !weight_map->is_object() || weight_map->empty()) {
    fields.reject("weight_map", "an object that gives each tensor's file");
  }
  ShardIndex index;
  for (const auto& item : weight_map->items()) {
    const nlohmann::json& shard = item.value();
    if (!shard.is_string() || !is_plain_file_name(shard.get<std::string>())) {
      fail_file(path, "puts tensor \"", printable(item.key()), "\" in ", json_excerpt(shard),
                "; expected the name of a file in the same folder");
    }
    index[shard.get<std::string>()].push_back(item.key());
  }
  return index;
}

}  // namespace attn::lab::detail
