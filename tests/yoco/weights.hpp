#pragma once

#include <concepts>
#include <cstdint>

#include "attn/layer/yoco.hpp"
#include "attn/position/rope.hpp"
#include "support/tensors.hpp"

// Small models with the same weights on each backend, and in double as in float.

namespace yoco_cases {

inline constexpr std::int64_t kWidth = 12;
inline constexpr std::int32_t kWindow = 4;

inline attn::heads::Gqa self_heads() {
  return attn::heads::Gqa{{.heads = 2, .kv_heads = 2, .dim = 8, .value_dim = 10}};
}
inline attn::heads::Gqa cross_heads() { return attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 16}}; }
inline attn::position::Rope self_rope() { return attn::position::Rope{{.dim = 8, .interleaved = true}}; }
inline attn::position::Rope cross_rope() { return attn::position::Rope{{.dim = 16, .base = 50}}; }

inline auto windowed(std::int64_t window = kWindow) {
  return attn::yoco::SlidingWindow{self_heads(), attn::spec().position(self_rope()), window};
}

inline auto retentive(attn::approx::Form form = attn::approx::Form::Chunked) {
  return attn::yoco::Retention{self_heads(), attn::spec().position(self_rope()),
                               attn::approx::Retention{form, 3}};
}

template <class T, class B>
struct Maker {
  using Space = typename B::Space;

  B backend;
  std::uint32_t seed = 0;

  attn::Linear<T, Space> linear(std::int64_t outputs, std::int64_t inputs, float spread = 0.25F) {
    return {attn::to(backend, noise<T>({outputs, inputs}, ++seed, spread))};
  }

  attn::Tensor<T, Space> gain(std::int64_t size = kWidth) {
    return attn::to(backend, noise<T>({size}, ++seed, 0.2F, 1));
  }

  template <class Attention>
  attn::yoco::Block<Attention> block(const attn::heads::Gqa& heads, bool makes_keys) {
    attn::yoco::Block<Attention> made{
        gain(), {}, gain(), {linear(20, kWidth), linear(20, kWidth), linear(kWidth, 20)}};
    Attention& own = made.attention;
    own.query = linear(heads.heads() * heads.dim(), kWidth);
    own.output = linear(kWidth, heads.heads() * heads.value_dim());
    if (makes_keys) {
      own.key = linear(heads.kv_heads() * heads.dim(), kWidth);
      own.value = linear(heads.kv_heads() * heads.value_dim(), kWidth);
    }
    if constexpr (std::same_as<Attention, attn::RetentionProjections<T, Space>>) {
      own.decay = linear(heads.kv_heads(), kWidth, 2);
      own.gate = linear(heads.heads() * heads.value_dim(), kWidth);
    }
    return made;
  }
};

template <class T, class Self, class B>
auto weights_for(const B& backend, int blocks = 2) {
  using Space = typename B::Space;
  using Attention = typename Self::template Weights<T, Space>;
  Maker<T, B> make{backend};
  attn::yoco::Weights<Attention> weights{.cache_norm = make.gain(),
                                         .key = make.linear(32, kWidth),
                                         .value = make.linear(32, kWidth),
                                         .final_norm = make.gain()};
  for (int block = 0; block < blocks; ++block) {
    weights.self_decoder.push_back(make.template block<Attention>(self_heads(), true));
    weights.cross_decoder.push_back(make.template block<attn::Projections<T, Space>>(cross_heads(), false));
  }
  return weights;
}

inline auto cross_decoder() {
  return attn::yoco::CrossDecoder{cross_heads(), attn::spec().position(cross_rope())};
}

template <class T = float, class B, class Self>
auto model_of(const B& backend, const Self& self, int blocks = 2) {
  return attn::Yoco{backend, self, cross_decoder(), weights_for<T, Self>(backend, blocks)};
}

}  // namespace yoco_cases
