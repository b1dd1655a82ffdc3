#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"

namespace attn {

/// One layer's keys and values for a chunk of text that was prefilled on its own.
///
/// The keys are unrotated, so moving them to any position is one rotation, which gives the very bits of a key
/// that was encoded there.
template <class T, class Space = Host>
struct ChunkKv {
  Tensor<T, Space> keys = {};    ///< [batch, kv_heads, tokens, dim]
  Tensor<T, Space> values = {};  ///< absent if they lie in the keys

  /// Where its first token stood.
  std::int64_t first_position = 0;

  /// The radians per position of each pair of the rotation that it attended under.
  std::vector<double> frequencies = {};

  std::int64_t tokens() const { return keys.given() ? keys.extent(2) : 0; }
  std::int64_t bytes() const { return static_cast<std::int64_t>(keys.bytes() + values.bytes()); }
};

/// Where a chunk is prefilled.
struct ChunkOptions {
  /// The position of the first token given. Under an additive encoder, the chunk is valid only there.
  std::int64_t first_position = 0;

  /// How many of the first tokens, such as a BOS, are only context, and are left out of the chunk.
  std::int64_t lead = 0;

  /// The length of the text that the chunk is meant for, if the rotation follows the length.
  std::optional<std::int64_t> length = {};
};

/// A copy in the backend's memory.
template <Backend B, class T, class Space>
ChunkKv<T, typename B::Space> to(const B& backend, const ChunkKv<T, Space>& chunk) {
  const auto copy = [&](const Tensor<T, Space>& rows) {
    return rows.given() ? attn::to(backend, rows) : Tensor<T, typename B::Space>();
  };
  return {copy(chunk.keys), copy(chunk.values), chunk.first_position, chunk.frequencies};
}

/// A copy in host memory. It waits for a device.
template <class T, class Space>
ChunkKv<T> to_host(const ChunkKv<T, Space>& chunk) {
  return attn::to(detail::Serial{}, chunk);
}

namespace detail {

/// `to_host` for a chunk that is needed no longer. It waits for this backend alone.
template <class B, class T, class Space>
ChunkKv<T> move_to_host(const B& backend, ChunkKv<T, Space>&& chunk) {
  return {move_to_host(backend, std::move(chunk.keys)),
          chunk.values.given() ? move_to_host(backend, std::move(chunk.values)) : Tensor<T>(),
          chunk.first_position, std::move(chunk.frequencies)};
}

}  // namespace detail
}  // namespace attn
