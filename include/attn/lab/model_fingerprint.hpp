#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

#include "attn/lab/checkpoint.hpp"
#include "attn/lab/checksum.hpp"
#include "attn/lab/model_folder.hpp"
#include "attn/lab/regular_file.hpp"
#include "attn/lab/shard_index.hpp"

namespace attn::lab {
namespace detail {

inline void add_sized_file(Checksum& checksum, const std::filesystem::path& path) {
  const RegularFile file(path);
  checksum.add(little_endian<std::uint64_t>(file.size()));
  std::string block(std::size_t{1} << 18U, '\0');  // stays in the cache between reading and hashing
  for (std::size_t done = 0; done < file.size(); done += block.size()) {
    block.resize(std::min(block.size(), file.size() - done));
    file.read(done, block.size(), block.data());
    checksum.add(block);
  }
}

}  // namespace detail

/// 32 hexadecimal digits that follow from every byte of config.json, which holds the position settings, and
/// of the weights that `Checkpoint` reads. The folder's name and its other files do not count.
inline std::string model_fingerprint(const std::filesystem::path& folder) {
  const Checkpoint checked(folder);
  detail::Checksum checksum;
  detail::add_sized_file(checksum, folder / detail::kConfigFile);
  if (detail::entry_exists(folder / detail::kWeightsFile)) {
    detail::add_sized_file(checksum, folder / detail::kWeightsFile);
  } else {
    for (const auto& [shard, tensors] : detail::read_shard_index(folder / detail::kShardIndexFile)) {
      detail::add_sized_file(checksum, folder / shard);
    }
  }
  return checksum.hex();
}

}  // namespace attn::lab
