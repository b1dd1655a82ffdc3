#pragma once

#include <cstdint>
#include <string>

#include "attn/core/spec.hpp"
#include "attn/core/tensor.hpp"
#include "attn/mask/causal.hpp"

namespace bench {

/// Uniform numbers of unit variance, as `float`, `attn::bf16` or `attn::f16`.
template <class T>
attn::Tensor<T> noise(const attn::Shape& shape, int seed);

inline auto causal() { return attn::spec().mask(attn::mask::Causal{}); }

/// One sequence's attention.
struct Size {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t queries = 0;
  std::int64_t keys = 0;
  std::int64_t dim = 128;
  std::int64_t value_dim = dim;
  bool values_in_keys = false;  ///< a value is the last `value_dim` channels of its key

  attn::Shape q_shape() const { return {1, heads, queries, dim}; }
  attn::Shape k_shape() const { return {1, kv_heads, keys, dim}; }
  attn::Shape v_shape() const { return {1, kv_heads, keys, value_dim}; }
  attn::Shape out_shape() const { return {1, heads, queries, value_dim}; }

  /// Such as "8/2 1x4096 d128".
  std::string text() const;
};

constexpr Size prefill(std::int64_t heads, std::int64_t kv_heads, std::int64_t tokens,
                       std::int64_t dim = 128) {
  return {heads, kv_heads, tokens, tokens, dim};
}

constexpr Size decode(std::int64_t heads, std::int64_t kv_heads, std::int64_t keys, std::int64_t dim = 128) {
  return {heads, kv_heads, 1, keys, dim};
}

/// DeepSeek's MLA as the absorbed form attends: 16 heads on one latent of 64 rotary channels and 512 others.
constexpr Size absorbed_mla(std::int64_t queries, std::int64_t keys) {
  return {16, 1, queries, keys, 576, 512, true};
}

}  // namespace bench
