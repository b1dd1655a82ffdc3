#pragma once

#include <cstdint>

#include "attn/cache/checks.hpp"
#include "attn/layer/blend/frequencies.hpp"
#include "attn/layer/chunk.hpp"
#include "attn/layer/joined_heads.hpp"

namespace attn::detail {

/// What a layer projected for a chunk, without its lead.
template <class B, class R, class T, class Space>
ChunkKv<T, Space> chunk_of(const B& backend, const R& rotation, const JoinedKeys<T, Space>& made,
                           std::int64_t kv_heads, const ChunkOptions& options) {
  const std::int64_t tokens = made.keys.extent(1);
  check_within("ChunkOptions", "lead", options.lead, 0, tokens);
  const auto kept = [&](const Tensor<T, Space>& joined) {
    if (!joined.given()) return Tensor<T, Space>();
    return cast<T>(backend, by_head(joined, kv_heads).slice(2, options.lead, tokens - options.lead));
  };
  return {kept(made.keys), kept(made.values), options.first_position + options.lead,
          frequencies_at(rotation, options.length.value_or(options.first_position + tokens))};
}

}  // namespace attn::detail
