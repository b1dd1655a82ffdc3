#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "attn/lab/any_layer.hpp"
#include "attn/lab/decoder_steps.hpp"
#include "attn/lab/model_config.hpp"

// The two halves of a decoder block. Each adds to the hidden states `x`, [1, tokens, width], a part at a
// time.

namespace attn::lab::detail {

/// A block's weights, but for attention's.
template <class Space>
struct Block {
  Norm<Space> attention_norm;
  Norm<Space> mlp_norm;
  Mlp<Space> mlp;
};

/// Keeps the temporaries of one block in the process for the next. glibc's malloc returns free memory to the
/// system beyond twice the largest block that it has freed, and then every layer faults in its pages anew.
/// The block freed here is never touched, and is near the largest that glibc counts.
inline void keep_freed_memory() {
  constexpr std::size_t kBytes = std::size_t{30} << 20U;
  Host::release(Host::allocate(kBytes));
}

template <class B, class Space>
void add_attention(const B& backend, const ModelConfig& config, const Block<Space>& block,
                   const AnyLayer<B>& layer, LayerCache<B>& cache, Tensor<float, Space>& x) {
  const std::int64_t tokens = x.extent(1);
  const std::int64_t step = cache.step(tokens, layer.is_divisible());
  const bool is_divided = 1 < step && step < tokens;
  std::int64_t spare = 0;
  for (std::int64_t first = 0; first < tokens; first += step) {
    const auto normal =
        normalised(backend, config, block.attention_norm, x, first, std::min(step, tokens - first));
    add_into(backend, x, layer.read(normal, cache), first);
    if (is_divided && first == 0) spare = cache.bytes().reserved;
  }
  // One call would not have doubled the cache's room.
  if (is_divided && cache.bytes().reserved > spare) cache.shrink_to_fit(backend);
  cache.end_call(backend);
}

/// For the tokens from `from` on.
template <class B, class Space>
void add_mlp(const B& backend, const ModelConfig& config, const Block<Space>& block, std::int64_t from,
             Tensor<float, Space>& x) {
  for_each_chunk(x.extent(1) - from, [&](std::int64_t first, std::int64_t count) {
    const auto normal = normalised(backend, config, block.mlp_norm, x, from + first, count);
    add_into(backend, x, feed_forward(backend, normal, block.mlp, config.activation), from + first);
  });
}

}  // namespace attn::lab::detail
