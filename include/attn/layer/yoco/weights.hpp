#pragma once

#include <vector>

#include "attn/layer/feed_forward.hpp"
#include "attn/layer/projections.hpp"

namespace attn::yoco {

/// The weights of one block: y = x + attention(norm(x)), and then y + feed_forward(norm(y)). Norms are RMS
/// norms, with gains of [width]. `AttentionWeights` is `Projections` or `RetentionProjections`.
template <class AttentionWeights>
struct Block {
  using Value = typename AttentionWeights::Value;
  using Space = typename AttentionWeights::Space;

  Tensor<Value, Space> attention_norm = {};
  AttentionWeights attention = {};
  Tensor<Value, Space> feed_forward_norm = {};
  FeedForward<Value, Space> feed_forward = {};
};

/// All the weights of a `Yoco`. `SelfWeights` is `Projections` for a sliding window, and
/// `RetentionProjections` for gated retention. The paper has as many blocks in each decoder.
template <class SelfWeights>
struct Weights {
  using Value = typename SelfWeights::Value;
  using Space = typename SelfWeights::Space;

  std::vector<Block<SelfWeights>> self_decoder = {};

  /// From the self-decoder's output to the one cache.
  Tensor<Value, Space> cache_norm = {};  ///< [width]
  Linear<Value, Space> key = {};         ///< [kv_heads * dim, width]
  Linear<Value, Space> value = {};       ///< [kv_heads * value_dim, width]

  /// Their attention has `query` and `output` alone.
  std::vector<Block<Projections<Value, Space>>> cross_decoder = {};

  Tensor<Value, Space> final_norm = {};  ///< [width], or absent
  double norm_epsilon = 1e-6;            ///< of the norms here and in `Block`
};

}  // namespace attn::yoco
