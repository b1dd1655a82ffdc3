#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "attn/core/space.hpp"
#include "attn/core/view.hpp"

namespace attn {

/// What a call may say beyond its tensors. By default keys sit at positions 0 to n - 1, and queries at the
/// last positions.
template <class Space = Host>
struct Options {
  /// The first query's position. 0 gives the top-left alignment of PyTorch's `is_causal`.
  std::optional<std::int64_t> q_start = {};

  /// The first key's position.
  std::optional<std::int64_t> k_start = {};

  /// Each query's position: [tokens], [batch, tokens] or [batch, heads, tokens]. Batch and heads may be 1.
  View<const std::int32_t, Space> q_positions = {};

  /// The same for keys, by KV head. The queries then need `q_positions` or `q_start` too.
  View<const std::int32_t, Space> k_positions = {};

  /// How many keys count, from the first: [batch] or [batch, kv_heads]. The others are never read, and a
  /// head's queries end where its keys end.
  View<const std::int32_t, Space> key_counts = {};

  /// The whole sequence's length, for policies that depend on it, such as dynamic NTK. By default it is one
  /// past the call's largest position.
  std::optional<std::int64_t> length = {};

  /// Contiguous scratch memory of `attn::workspace_bytes(...)` or more. Without it, the call allocates its
  /// own.
  View<std::byte, Space> workspace = {};
};

}  // namespace attn
