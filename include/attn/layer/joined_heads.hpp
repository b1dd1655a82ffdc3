#pragma once

#include <cstdint>

#include "attn/core/tensor.hpp"
#include "attn/core/view.hpp"
#include "attn/heads/layout.hpp"
#include "attn/ops/attend.hpp"

// A layer keeps a token's heads side by side, [batch, tokens, heads * dim], as projections make and take
// them.

namespace attn::detail {

/// Sees [batch, tokens, heads * dim] as [batch, heads, tokens, dim].
template <class Joined>
auto by_head(Joined& joined, std::int64_t heads) {
  return token_major<typename Joined::Space>(
      joined.data(), {joined.extent(0), joined.extent(1), heads, joined.extent(2) / heads});
}

/// Room for the output of `heads`, for each token of `q`.
template <class B, class Heads, class T, class Space>
Tensor<T, Space> joined_output(const B& backend, const Heads& heads, const Tensor<T, Space>& q) {
  return unfilled<T>(backend, {q.extent(0), q.extent(1), heads.heads() * heads.value_dim()});
}

/// Unrotated keys, and their values unless those lie in the keys.
template <class T, class Space>
struct JoinedKeys {
  Tensor<T, Space> keys;
  Tensor<T, Space> values = {};

  /// Each as [batch, kv_heads, tokens, dim].
  View<const T, Space> keys_by_head(const HeadLayout& layout) const { return by_head(keys, layout.kv_heads); }
  View<const T, Space> values_by_head(const HeadLayout& layout) const {
    if (!layout.values_in_keys) return by_head(values, layout.kv_heads);
    return keys_by_head(layout).slice(3, layout.key_dim - layout.value_dim, layout.value_dim);
  }
};

/// Where a layer's queries stand, and where their log-sum-exps go if they are wanted.
template <class T, class Space>
struct LayerCall {
  Options<Space> options = {};
  View<Real<T>, Space> lse = {};
};

}  // namespace attn::detail
