#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "attn/core/shape.hpp"
#include "attn/lab/chunk_store/format.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/safetensors_header.hpp"

namespace attn::lab::detail {

/// Lays out a chunk file. It borrows the tensors' bytes.
class ChunkWriter {
 public:
  template <class T>
  ChunkWriter(const ChunkKey& key, const std::vector<ChunkKv<T>>& layers) {
    note("format", std::string(kChunkFormat));
    note("version", std::to_string(kChunkVersion));
    note("checksum", std::string(kChecksumDigits, '0'));
    for (const auto& [name, value] : key_fields(key)) note(name, value);
    note("layers", std::to_string(layers.size()));
    // The widest elements go first, so that every tensor is aligned.
    for (std::size_t at = 0; at < layers.size(); ++at) {
      const std::vector<double>& frequencies = layers[at].frequencies;
      add(layer_field(at, "frequencies"), "F64", {std::ssize(frequencies)}, bytes_of(frequencies));
    }
    for (std::size_t at = 0; at < layers.size(); ++at) {
      const ChunkKv<T>& layer = layers[at];
      note(layer_field(at, "first_position"), std::to_string(layer.first_position));
      note(layer_field(at, "checksum"), layer_checksum(layer));
      add(layer_field(at, "keys"), chunk_dtype<T>(), layer.keys.shape(), bytes_of(layer.keys));
      if (!layer.values.given()) continue;
      add(layer_field(at, "values"), chunk_dtype<T>(), layer.values.shape(), bytes_of(layer.values));
    }
  }

  /// Writes the file beside `path`.
  Draft draft(const std::filesystem::path& path) const {
    std::string text = header_.dump();
    text.append((8 - text.size() % 8) % 8, ' ');
    if (text.size() > kMaxSafetensorsHeader) {
      fail_file(path, "would have a header of ", text.size(), " bytes; the limit is ", kMaxSafetensorsHeader);
    }
    std::string head = little_endian<std::uint64_t>(text.size()) + text;
    constexpr std::string_view kLabel = R"("checksum":")";
    const std::size_t place = head.find(kLabel) + kLabel.size();
    head.replace(place, kChecksumDigits, header_checksum(head, place));
    std::vector<std::string_view> pieces{head};
    pieces.insert(pieces.end(), tensors_.begin(), tensors_.end());
    return Draft::replacing(path, pieces);
  }

 private:
  void note(const std::string& name, const std::string& value) { header_["__metadata__"][name] = value; }

  void add(const std::string& name, std::string_view dtype, const Shape& shape, std::string_view bytes) {
    nlohmann::json& entry = header_[name];
    entry["dtype"] = std::string(dtype);
    for (int axis = 0; axis < shape.rank(); ++axis) entry["shape"].push_back(shape[axis]);
    entry["data_offsets"] = {size_, size_ + bytes.size()};
    size_ += bytes.size();
    tensors_.push_back(bytes);
  }

  nlohmann::json header_;
  std::vector<std::string_view> tensors_;
  std::size_t size_ = 0;
};

}  // namespace attn::lab::detail
