#pragma once

#include <cstdint>

#include "attn/library.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

inline constexpr std::int64_t kLayerWidth = kRandomLayerWidth;

/// The same layer on any backend: 4 heads of 16 on 2 KV heads, with biases, QK-norm and RoPE.
template <class T = float, class B>
auto small_layer(const B& backend) {
  return random_layer<T>(backend, attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 16}},
                         attn::spec().position(attn::position::Rope{{.dim = 16}}).mask(attn::mask::Causal{}));
}
