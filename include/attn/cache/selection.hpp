#pragma once

#include <cstdint>

#include "attn/core/space.hpp"
#include "attn/core/tensor.hpp"

namespace attn {

/// Some of each KV head's tokens.
template <class Space = Host>
struct Selection {
  /// [batch, kv_heads, the largest count], rising. A head's entries beyond its count mean nothing.
  Tensor<std::int32_t, Space> indices;

  /// [batch, kv_heads], always on the host.
  Tensor<std::int32_t> counts;
};

}  // namespace attn
