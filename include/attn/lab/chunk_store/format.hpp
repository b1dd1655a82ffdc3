#pragma once

// What the writer and the reader of chunk files agree on. docs/chunk-store.md defines the format.

#include <array>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "attn/core/element.hpp"
#include "attn/lab/checksum.hpp"
#include "attn/lab/chunk_store/key.hpp"
#include "attn/layer/chunk.hpp"

namespace attn::lab::detail {

inline constexpr std::string_view kChunkFormat = "attn-chunk";
inline constexpr std::int64_t kChunkVersion = 1;
inline constexpr std::string_view kChunkExtension = ".safetensors";

template <class T>
constexpr std::string_view chunk_dtype() {
  static_assert(std::same_as<T, float> || std::same_as<T, bf16> || std::same_as<T, f16>,
                "attn: a chunk store holds float, attn::bf16 or attn::f16");
  if (std::same_as<T, float>) return "F32";
  return std::same_as<T, bf16> ? "BF16" : "F16";
}

inline std::string chunk_file_name(const ChunkKey& key) {
  return Checksum().add(key_bytes(key)).hex().append(kChunkExtension);
}

/// True for the name of a chunk file, or of its draft.
inline bool starts_with_chunk_file_name(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kChecksumDigits &&
         name.substr(kChecksumDigits).starts_with(kChunkExtension);
}

/// The name of a layer's tensor, or of its entry in the metadata.
inline std::string layer_field(std::size_t layer, std::string_view field) {
  return join("layers.", layer, ".", field);
}

/// The key as the metadata spells it.
inline std::array<std::pair<std::string, std::string>, 5> key_fields(const ChunkKey& key) {
  std::string ids;
  for (const std::int32_t id : key.ids) ids.append(ids.empty() ? "" : ",").append(std::to_string(id));
  return {{{"model", key.model},
           {"ids", ids},
           {"lead", std::to_string(key.lead)},
           {"first_position", std::to_string(key.first_position)},
           {"length", std::to_string(key.length)}}};
}

template <class Values>
std::string_view bytes_of(const Values& values) {
  return {reinterpret_cast<const char*>(values.data()),
          static_cast<std::size_t>(values.size()) * sizeof(*values.data())};
}

template <class T>
std::string layer_checksum(const ChunkKv<T>& layer) {
  return Checksum()
      .add(bytes_of(layer.keys))
      .add(bytes_of(layer.values))
      .add(bytes_of(layer.frequencies))
      .hex();
}

/// Of a file up to the end of its header, with zeros for the checksum's own digits, which start at `place`.
inline std::string header_checksum(std::string_view head, std::size_t place) {
  const std::string zeros(kChecksumDigits, '0');
  return Checksum().add(head.substr(0, place)).add(zeros).add(head.substr(place + kChecksumDigits)).hex();
}

}  // namespace attn::lab::detail
