#pragma once

// What the tests of blending share.

#include <doctest/doctest.h>

#include <cstdint>
#include <vector>

#include "attn/attn.hpp"
#include "support/blend_stack.hpp"
#include "support/error_line.hpp"
#include "support/head_variants.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace blend_tests {

namespace position = attn::position;
namespace sel = attn::select;
using attn::ArgumentError;
using attn::ShapeError;
using attn::Tensor;
using attn::heads::Gqa;
using heads_test::causal;
using position::Rope;
using Ints = std::vector<std::int32_t>;
using Sizes = std::vector<std::int64_t>;

/// Four layers' rounding, of hidden states up to about 10.
inline constexpr double kRounding = 2e-5;

/// Three chunks of 30 tokens in all, and a question of 4.
inline Sizes sizes() { return {9, 14, 7}; }
inline constexpr std::int64_t kCached = 30;
inline constexpr std::int64_t kTokens = 34;

template <class T = float>
Tensor<T> text(std::int64_t tokens = kTokens, std::uint32_t seed = 7) {
  return noise<T>({2, tokens, kRandomLayerWidth}, seed);
}

inline Rope plain_rope() { return Rope{{.dim = 8}}; }
inline Rope yarn() {
  return {{.dim = 8, .base = 100, .interleaved = true},
          position::Yarn{.factor = 16, .trained_length = 32, .mscale = 2.5, .mscale_all_dim = 0.5}};
}
inline Rope dynamic_ntk() {
  return {{.dim = 8, .base = 100}, position::DynamicNtk{.factor = 4, .trained_length = 20}};
}

inline Gqa grouped(std::int64_t kv_heads = 2) {
  return Gqa{{.heads = 4, .kv_heads = kv_heads, .dim = 16, .value_dim = 5}};
}

template <class Heads = Gqa>
auto on_cpu(const Rope& rope = plain_rope(), const Heads& heads = grouped()) {
  return BlendStack(random_layer(attn::Cpu{}, heads, causal(rope)));
}

/// MHA and MQA, and then GQA, both kinds of K = V, and MLA in each form.
template <class Check>
void for_each_variant(const Check& check) {
  for (const std::int64_t kv_heads : {4, 1}) {
    CAPTURE(kv_heads);
    check(grouped(kv_heads));
  }
  heads_test::for_each_variant(check);
}

/// The rows of [batch, tokens, width] at `positions`, [batch, some].
template <class T>
Tensor<T> rows_at(const Tensor<T>& x, attn::View<const std::int32_t> positions, std::int32_t first = 0) {
  Tensor<T> rows({x.extent(0), positions.extent(1), x.extent(2)});
  for (std::int64_t b = 0; b < rows.extent(0); ++b) {
    for (std::int64_t i = 0; i < rows.extent(1); ++i) {
      for (std::int64_t c = 0; c < rows.extent(2); ++c) rows(b, i, c) = x(b, positions(b, i) - first, c);
    }
  }
  return rows;
}

}  // namespace blend_tests
