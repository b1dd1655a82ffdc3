#pragma once

#include <cstdint>

#include "attn/library.hpp"
#include "support/tensors.hpp"

inline constexpr std::int64_t kLayerWidth = 24;

/// The same layer on any backend: 4 heads of 16 on 2 KV heads, with biases, QK-norm and RoPE.
template <class T = float, class B>
auto small_layer(const B& backend) {
  using Space = typename B::Space;
  const auto linear = [&backend](std::int64_t outputs, std::int64_t inputs, std::uint32_t seed) {
    return attn::Linear<T, Space>{attn::to(backend, noise<T>({outputs, inputs}, seed, 0.2F)),
                                  attn::to(backend, noise<T>({outputs}, seed + 10, 0.2F))};
  };
  const auto gain = [&backend](std::uint32_t seed) {
    return attn::to(backend, noise<T>({16}, seed, 0.2F, 1));
  };
  return attn::Attention{
      backend, attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 16}},
      attn::spec().position(attn::position::Rope{{.dim = 16}}).mask(attn::mask::Causal{}),
      attn::Projections<T, Space>{linear(64, kLayerWidth, 1), linear(32, kLayerWidth, 2),
                                  linear(32, kLayerWidth, 3), linear(kLayerWidth, 64, 4), gain(5), gain(6)}};
}
