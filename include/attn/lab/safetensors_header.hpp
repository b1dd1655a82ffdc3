#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <functional>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "attn/lab/config_fields.hpp"
#include "attn/lab/files.hpp"
#include "attn/lab/input_limits.hpp"
#include "attn/lab/json.hpp"

namespace attn::lab::detail {

static_assert(std::endian::native == std::endian::little, "safetensors files are read as little-endian");

/// One tensor as the header describes it. Offsets count bytes from the end of the header.
struct StoredTensor {
  std::string dtype;
  std::vector<std::int64_t> extents;
  std::int64_t begin = 0;
  std::int64_t end = 0;
};

struct SafetensorsHeader {
  std::size_t data_start = 0;
  std::map<std::string, StoredTensor, std::less<>> tensors;
};

/// A JSON parser keeps the last of two equal keys without a word. `text` must be valid JSON.
inline void reject_duplicate_keys(std::string_view text, const std::filesystem::path& path) {
  std::vector<std::set<std::string>> open_objects;
  std::string_view last_string;
  for (std::size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '"') {
      const std::size_t start = at++;
      while (text[at] != '"') at += text[at] == '\\' ? 2U : 1U;
      last_string = text.substr(start, at + 1 - start);
    } else if (text[at] == '{') {
      open_objects.emplace_back();
    } else if (text[at] == '}') {
      open_objects.pop_back();
    } else if (text[at] == ':') {
      const auto key = parse_json(last_string, path).get<std::string>();
      if (!open_objects.back().insert(key).second) {
        fail_file(path, "names \"", printable(key), "\" twice; expected each name once");
      }
    }
  }
}

/// 0 for a name that the format does not define.
inline std::int64_t dtype_bits(std::string_view dtype) {
  static constexpr auto kBits = std::to_array<std::pair<std::string_view, std::int64_t>>({{"F64", 64},
                                                                                          {"F32", 32},
                                                                                          {"F16", 16},
                                                                                          {"BF16", 16},
                                                                                          {"I64", 64},
                                                                                          {"I32", 32},
                                                                                          {"I16", 16},
                                                                                          {"I8", 8},
                                                                                          {"U64", 64},
                                                                                          {"U32", 32},
                                                                                          {"U16", 16},
                                                                                          {"U8", 8},
                                                                                          {"BOOL", 8},
                                                                                          {"C64", 64},
                                                                                          {"F4", 4}});
  for (const auto& [name, bits] : kBits) {
    if (name == dtype) return bits;
  }
  if (dtype.starts_with("F8_")) return 8;
  return dtype.starts_with("F6_") ? 6 : 0;
}

inline std::vector<std::int64_t> read_counts(const ConfigFields& fields, std::string_view key) {
  const nlohmann::json* list = fields.find(key);
  if (list == nullptr || !list->is_array()) fields.reject(key, "a list of integers");
  std::vector<std::int64_t> counts;
  for (const nlohmann::json& item : *list) {
    counts.push_back(json_int64(item).value_or(-1));
    if (counts.back() < 0) fields.reject(key, "integers from 0 to 2^63 - 1");
  }
  return counts;
}

inline StoredTensor read_stored_tensor(const std::string& name, const nlohmann::json& entry,
                                       const std::filesystem::path& path) {
  const std::string label = join("tensor \"", printable(name), "\": ");
  if (!entry.is_object()) fail_file(path, label, "is ", json_excerpt(entry), "; expected an object");
  const ConfigFields fields(entry, path, label);
  StoredTensor tensor{.dtype = fields.text("dtype", ""), .extents = read_counts(fields, "shape")};

  std::int64_t bits = dtype_bits(tensor.dtype);
  if (bits == 0) fields.reject("dtype", "a safetensors type such as F32, F16 or BF16");
  bool empty = false;
  for (const std::int64_t extent : tensor.extents) {
    empty = empty || extent == 0;
    if (extent > (std::int64_t{1} << 62) / bits) fields.reject("shape", "a size that does not overflow");
    bits *= std::max<std::int64_t>(extent, 1);
  }
  const std::int64_t bytes = empty ? 0 : (bits + 7) / 8;

  const std::vector<std::int64_t> offsets = read_counts(fields, "data_offsets");
  if (offsets.size() != 2 || offsets[1] - offsets[0] != bytes) {
    fields.reject("data_offsets", join("a range of ", bytes, " bytes, for ", printable(tensor.dtype),
                                       " of shape ", json_excerpt(entry.at("shape"))));
  }
  tensor.begin = offsets[0];
  tensor.end = offsets[1];
  return tensor;
}

/// The tensors must tile the rest of the file exactly.
inline void check_tensor_layout(const SafetensorsHeader& header, std::size_t file_size,
                                const std::filesystem::path& path, std::string_view remedy) {
  std::vector<std::tuple<std::int64_t, std::int64_t, std::string_view>> ranges;
  ranges.reserve(header.tensors.size());
  for (const auto& [name, tensor] : header.tensors) ranges.emplace_back(tensor.begin, tensor.end, name);
  std::sort(ranges.begin(), ranges.end());

  std::int64_t covered = 0;
  std::string_view previous;
  for (const auto& [begin, end, name] : ranges) {
    if (begin < covered) {
      fail_file(path, "tensor \"", printable(name), "\" starts at offset ", begin, " and overlaps \"",
                printable(previous), "\", which ends at ", covered);
    }
    if (begin > covered) {
      fail_file(path, "tensor \"", printable(name), "\" starts at offset ", begin, ", after a gap; expected ",
                covered);
    }
    covered = end;
    previous = name;
  }
  const std::uint64_t expected = header.data_start + static_cast<std::uint64_t>(covered);
  if (expected != file_size) {
    fail_file(path, file_size < expected ? "is truncated" : "has trailing bytes", ": expected ", expected,
              " bytes, found ", file_size, remedy);
  }
}

/// Recognises what is often saved under the name of a safetensors file.
inline void reject_safetensors_stand_ins(std::string_view bytes, const std::filesystem::path& path) {
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.remove_prefix(3);
  bytes.remove_prefix(std::min(bytes.find_first_not_of(" \t\r\n"), bytes.size()));
  if (bytes.starts_with("version https://git-lfs")) {
    fail_file(path, "is a Git LFS pointer, not the weights; run `git lfs pull` in its repository");
  }
  if (bytes.starts_with('<')) {
    fail_file(path, "is an HTML page, not the weights; download the raw file, not the page that shows it");
  }
  if (bytes.starts_with("GGUF")) fail_file(path, "is a GGUF file; expected safetensors");
  if (bytes.starts_with("PK\x03\x04")) fail_file(path, "is a zip archive from PyTorch; expected safetensors");
}

inline constexpr std::size_t kSafetensorsLengthBytes = sizeof(std::uint64_t);

/// Where the header ends, from the first bytes of a file. `remedy` ends the message about a wrong size.
inline std::size_t safetensors_data_start(std::string_view start, std::size_t file_size,
                                          const std::filesystem::path& path, std::string_view remedy) {
  std::uint64_t length = 0;
  if (start.size() < sizeof length) {
    fail_file(path, "is truncated: expected at least 8 bytes, found ", start.size(), remedy);
  }
  std::memcpy(&length, start.data(), sizeof length);
  if (length == 0 || length > kMaxSafetensorsHeader) {
    reject_safetensors_stand_ins(start, path);
    fail_file(path, "is not a safetensors file: it gives its header ", length, " bytes; expected 1 to ",
              kMaxSafetensorsHeader);
  }
  const std::size_t data_start = sizeof length + length;
  if (data_start > file_size) {
    fail_file(path, "is truncated: expected at least ", data_start, " bytes, found ", file_size, remedy);
  }
  return data_start;
}

/// `head` is a file up to the end of its header.
inline nlohmann::json parse_safetensors_json(std::string_view head, const std::filesystem::path& path) {
  const std::string_view text = head.substr(kSafetensorsLengthBytes);
  nlohmann::json json = parse_json(text, path);
  if (!json.is_object()) fail_file(path, "has the header ", json_excerpt(json), "; expected a JSON object");
  reject_duplicate_keys(text, path);
  return json;
}

inline SafetensorsHeader read_safetensors_layout(const nlohmann::json& json, std::size_t data_start,
                                                 std::size_t file_size, const std::filesystem::path& path,
                                                 std::string_view remedy) {
  SafetensorsHeader header;
  header.data_start = data_start;
  for (const auto& item : json.items()) {
    if (item.key() == "__metadata__") continue;
    header.tensors.emplace(item.key(), read_stored_tensor(item.key(), item.value(), path));
  }
  check_tensor_layout(header, file_size, path, remedy);
  return header;
}

/// Checks everything about a downloaded file but the values of its tensors.
inline SafetensorsHeader read_safetensors_header(std::string_view bytes, const std::filesystem::path& path) {
  constexpr std::string_view kRemedy = "; download it again";
  const std::size_t data_start = safetensors_data_start(bytes, bytes.size(), path, kRemedy);
  const nlohmann::json json = parse_safetensors_json(bytes.substr(0, data_start), path);
  return read_safetensors_layout(json, data_start, bytes.size(), path, kRemedy);
}

}  // namespace attn::lab::detail
