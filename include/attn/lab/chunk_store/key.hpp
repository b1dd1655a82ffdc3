#pragma once

#include <cstdint>
#include <iterator>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "attn/core/error.hpp"
#include "attn/lab/checksum.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/json.hpp"

namespace attn::lab {

/// Everything that a chunk's keys and values depend on.
struct ChunkKey {
  /// Stands for the weights and the position settings, as `model_fingerprint` does.
  std::string model = {};

  std::vector<std::int32_t> ids = {};

  /// How many of the first ids were only context. The chunk has no rows for them.
  std::int64_t lead = 0;

  /// Where the first token after the lead stood, less `lead`.
  std::int64_t first_position = 0;

  /// The length of text that set the rotation's frequencies, or 0 if they are fixed.
  std::int64_t length = 0;

  bool operator==(const ChunkKey&) const = default;

  /// How many rows the chunk has.
  std::int64_t tokens() const { return std::ssize(ids) - lead; }
};

namespace detail {

inline void check_chunk_key(std::string_view call, const ChunkKey& key) {
  if (key.model.empty()) fail<ArgumentError>(call, ": key.model is empty; expected a model's fingerprint");
  try {
    static_cast<void>(nlohmann::json(key.model).dump());
  } catch (const nlohmann::json::exception&) {
    fail<ArgumentError>(call, ": key.model is \"", printable(key.model), "\"; expected UTF-8 text");
  }
  if (key.lead < 0 || key.tokens() < 0) {
    fail<ArgumentError>(call, ": key.lead is ", key.lead, "; expected 0 to ", key.ids.size(),
                        ", the number of ids");
  }
  if (key.length < 0) fail<ArgumentError>(call, ": key.length is ", key.length, "; expected 0 or more");
}

/// Different keys give different bytes, the same on every machine.
inline std::string key_bytes(const ChunkKey& key) {
  std::string bytes = little_endian<std::uint64_t>(key.model.size()) + key.model;
  bytes += little_endian<std::uint64_t>(key.ids.size());
  for (const std::int32_t id : key.ids) bytes += little_endian(id);
  for (const std::int64_t number : {key.lead, key.first_position, key.length}) bytes += little_endian(number);
  return bytes;
}

}  // namespace detail
}  // namespace attn::lab
