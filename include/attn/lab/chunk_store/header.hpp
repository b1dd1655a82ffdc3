#pragma once

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "attn/core/shape.hpp"
#include "attn/lab/chunk_store/format.hpp"
#include "attn/lab/config_fields.hpp"
#include "attn/lab/regular_file.hpp"
#include "attn/lab/safetensors_header.hpp"

namespace attn::lab::detail {

/// A file that a later release wrote. It is neither read nor replaced.
class NewerChunkFormat : public FileError {
 public:
  using FileError::FileError;
};

/// Where a tensor lies in its file. An absent one has a shape without axes.
struct TensorPlace {
  Shape shape = {};
  std::size_t offset = 0;
  std::size_t bytes = 0;
};

struct LayerPlace {
  TensorPlace keys;
  TensorPlace values;
  TensorPlace frequencies;
  std::int64_t first_position;
  std::string checksum;
};

/// The header of a chunk file. Every failure is a `FileError`.
class ChunkHeader {
 public:
  /// Checks only the format's name and version, which come first because a later version may change the rest.
  explicit ChunkHeader(const RegularFile& file) : path_(file.path()), file_size_(file.size()) {
    constexpr std::size_t kEnoughToRecognise = 64;
    const std::string start = file.first_bytes(std::min(file_size_, kEnoughToRecognise));
    head_ = file.first_bytes(safetensors_data_start(start, file_size_, path_, ""));
    json_ = parse_safetensors_json(head_, path_);
    if (text("format") != kChunkFormat) metadata().reject("format", join("\"", kChunkFormat, "\""));
    const std::int64_t version = integer("version");
    if (version > kChunkVersion) {
      fail<NewerChunkFormat>(path_.string(), ": has the newer format version ", version, "; expected ",
                             kChunkVersion, ". It is left as it is: upgrade attn, or delete the file");
    }
    if (version != kChunkVersion) metadata().reject("version", join("\"", kChunkVersion, "\""));
  }

  /// Checks all the rest: that the header is unaltered and is this key's, and that every byte after it
  /// belongs to a layer.
  std::vector<LayerPlace> layers(const ChunkKey& key, std::string_view dtype) const {
    check_checksum();
    check_key(key);
    SafetensorsHeader layout = read_safetensors_layout(json_, head_.size(), file_size_, path_, "");
    const std::int64_t count = integer("layers");
    if (count < 1) metadata().reject("layers", "1 or more");
    std::vector<LayerPlace> layers;
    for (std::size_t layer = 0; std::cmp_less(layer, count); ++layer) {
      const auto rows = [&](std::string_view field) {
        const std::string name = layer_field(layer, field);
        const TensorPlace place = take(layout, name, dtype, 4);
        if (place.shape[2] != key.tokens()) {
          fail_file(path_, "tensor \"", name, "\" has ", place.shape[2], " tokens; expected ", key.tokens());
        }
        return place;
      };
      const bool has_values = layout.tensors.contains(layer_field(layer, "values"));
      layers.push_back({rows("keys"), has_values ? rows("values") : TensorPlace{},
                        take(layout, layer_field(layer, "frequencies"), "F64", 1),
                        integer(layer_field(layer, "first_position")), text(layer_field(layer, "checksum"))});
    }
    if (!layout.tensors.empty()) {
      fail_file(path_, "has the tensor \"", printable(layout.tensors.begin()->first),
                "\"; expected only those of its ", count, " layers");
    }
    return layers;
  }

 private:
  ConfigFields metadata() const {
    const auto found = json_.find("__metadata__");
    return {found == json_.end() ? no_keys() : *found, path_, "the metadata's "};
  }

  std::string text(std::string_view name) const {
    const ConfigFields fields = metadata();
    if (fields.find(name) == nullptr) fields.reject(name, "a string, as in every chunk file");
    return fields.text(name, "");
  }

  std::int64_t integer(std::string_view name) const {
    const std::string digits = text(name);
    std::int64_t number = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (error != std::errc{} || end != digits.data() + digits.size()) metadata().reject(name, "an integer");
    return number;
  }

  void check_checksum() const {
    const std::string stated = text("checksum");
    const std::size_t place = head_.find(stated);
    if (stated.size() != kChecksumDigits || place == std::string::npos) {
      metadata().reject("checksum", "32 hexadecimal digits");
    }
    if (const std::string found = header_checksum(head_, place); found != stated) {
      fail_file(path_, "was altered: its header has the checksum ", found, "; expected ", printable(stated));
    }
  }

  void check_key(const ChunkKey& key) const {
    for (const auto& [name, expected] : key_fields(key)) {
      const std::string found = text(name);
      if (found == expected) continue;
      // Long lists of ids are shown from the first that differs.
      std::size_t from = 0;
      if (name == "ids") {
        const auto fork = std::mismatch(found.begin(), found.end(), expected.begin(), expected.end()).first;
        from = std::string(found.begin(), fork).rfind(',') + 1;
      }
      const std::string_view skipped = from > 0 ? "..." : "";
      fail_file(path_, name == "model" ? "is from another model" : "holds another chunk", ": it has ", name,
                " \"", skipped, printable(found.substr(from)), "\"; expected \"", skipped,
                printable(expected.substr(from)), "\"");
    }
  }

  /// Removes a tensor from `layout`.
  TensorPlace take(SafetensorsHeader& layout, const std::string& name, std::string_view dtype,
                   std::size_t rank) const {
    const auto node = layout.tensors.extract(name);
    if (node.empty()) fail_file(path_, "has no tensor \"", name, "\"");
    const StoredTensor& stored = node.mapped();
    if (stored.dtype != dtype) {
      fail_file(path_, "tensor \"", name, "\" is stored as ", printable(stored.dtype), "; expected ", dtype);
    }
    if (stored.extents.size() != rank) {
      fail_file(path_, "tensor \"", name, "\" has ", stored.extents.size(), " axes; expected ", rank);
    }
    TensorPlace place{.offset = layout.data_start + static_cast<std::size_t>(stored.begin),
                      .bytes = static_cast<std::size_t>(stored.end - stored.begin)};
    for (const std::int64_t extent : stored.extents) place.shape.push_back(extent);
    return place;
  }

  std::filesystem::path path_;
  std::size_t file_size_;
  std::string head_;
  nlohmann::json json_;
};

/// The refusal that a file earns by its version, if it does. Throws if the file cannot be opened to tell.
inline std::optional<FileError> newer_format_at(const std::filesystem::path& path) {
  const auto file = RegularFile::open_if_present(path);
  if (!file) return std::nullopt;
  try {
    const ChunkHeader header(*file);
  } catch (const NewerChunkFormat& error) {
    return error;
  } catch (const FileError&) {
    return std::nullopt;
  }
  return std::nullopt;
}

}  // namespace attn::lab::detail
