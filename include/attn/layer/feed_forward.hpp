#pragma once

#include <cstdint>

#include "attn/core/linear.hpp"
#include "attn/core/tensor.hpp"
#include "attn/layer/elementwise.hpp"

namespace attn {

/// The weights of a block's feed-forward half. With SiLU: down(SiLU(gate(x)) * up(x)).
template <Element T, class Space = Host>
struct FeedForward {
  Linear<T, Space> gate = {};  ///< [inner, width]
  Linear<T, Space> up = {};    ///< [inner, width]
  Linear<T, Space> down = {};  ///< [width, inner]
};

namespace detail {

/// Tokens that go through a feed-forward, or become logits, at once. Both are much wider than the hidden
/// states.
inline constexpr std::int64_t kWideTokens = 512;

/// Calls `visit(first, count)` for consecutive chunks of this many tokens.
template <class Visit>
void for_each_chunk(std::int64_t tokens, const Visit& visit) {
  for (std::int64_t first = 0; first < tokens; first += kWideTokens)
    visit(first, smaller(kWideTokens, tokens - first));
}

/// output(SiLU(gate(x)) * gated).
template <class B, class T, class Space>
Tensor<T, Space> gate_and_project(const B& backend, View<const T, Space> x, const Linear<T, Space>& gate,
                                  const Tensor<T, Space>& gated, const Linear<T, Space>& output) {
  Tensor<T, Space> inner = project(backend, x, gate);
  update_each<SiluGate>(backend, inner.data(), gated);
  return project(backend, read_only(inner), output);
}

}  // namespace detail
}  // namespace attn
