#pragma once

#include <cstdint>
#include <cstring>
#include <filesystem>
#include <numeric>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "attn/lab/chunk_store.hpp"

// Made-up chunks for the tests of the store.
namespace made_up {

inline attn::lab::ChunkKey key(std::int32_t number, std::size_t tokens = 2) {
  attn::lab::ChunkKey made{.model = "tiny", .ids = std::vector<std::int32_t>(tokens)};
  std::iota(made.ids.begin(), made.ids.end(), number);
  return made;
}

/// In fp32, a layer takes 32 bytes a token.
template <class T = float>
std::vector<attn::ChunkKv<T>> layers(int seed, int count = 2, std::int64_t tokens = 2) {
  std::vector<attn::ChunkKv<T>> made;
  for (int layer = 0; layer < count; ++layer) {
    made.push_back({attn::Tensor<T>({1, 1, tokens, 5}), attn::Tensor<T>({1, 1, tokens, 3}), layer, {1, 0.1}});
    for (int at = 0; at < 6; ++at) {
      made.back().keys.data()[at] = T(static_cast<float>(seed + 10 * layer + at));
      made.back().values.data()[at] = T(static_cast<float>(seed - 10 * layer - at));
    }
  }
  return made;
}

inline constexpr std::int64_t kChunkBytes = 128;  // of `layers(seed)`

template <class T>
bool same_bits(const attn::Tensor<T>& a, const attn::Tensor<T>& b) {
  return a.shape() == b.shape() && (a.size() == 0 || std::memcmp(a.data(), b.data(), a.bytes()) == 0);
}

template <class T>
bool same(const attn::ChunkKv<T>& a, const attn::ChunkKv<T>& b) {
  return same_bits(a.keys, b.keys) && same_bits(a.values, b.values) && a.first_position == b.first_position &&
         a.frequencies == b.frequencies;
}

/// Reads every layer.
template <class T>
bool holds(const std::optional<attn::lab::StoredChunk<T>>& chunk,
           const std::vector<attn::ChunkKv<T>>& expected) {
  if (!chunk || chunk->layers() != std::ssize(expected)) return false;
  std::int64_t index = 0;
  for (const attn::ChunkKv<T>& layer : expected) {
    if (!same(*chunk->layer(index++), layer)) return false;
  }
  return true;
}

/// A store that notes its refusals.
template <class T = float>
struct Store : attn::lab::ChunkStore<T> {
  explicit Store(const std::filesystem::path& folder, std::int64_t memory_bytes = 0)
      : attn::lab::ChunkStore<T>({memory_bytes, folder, [this](const attn::lab::FileError& error) {
                                    refusals.emplace_back(error.what());
                                  }}) {}

  std::vector<std::string> refusals;
};

inline std::set<std::filesystem::path> entries(const std::filesystem::path& folder) {
  return {std::filesystem::directory_iterator(folder), std::filesystem::directory_iterator()};
}

inline std::string contents(const std::filesystem::path& file) {
  return attn::lab::detail::read_file(file, 1U << 24U);
}

}  // namespace made_up
