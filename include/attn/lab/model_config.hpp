#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "attn/lab/rope_config.hpp"

namespace attn::lab {

/// `Llama` has RMS norms, RoPE and a gated MLP. `Gpt2` has layer norms, learned positions and a plain MLP.
enum class Family : std::uint8_t { Llama, Gpt2 };

/// `Gelu` is the exact form, with erf.
enum class Activation : std::uint8_t { Silu, Gelu, GeluTanh, Relu };

/// What a decoder needs to know about a model, with every default and spelling resolved.
struct ModelConfig {
  std::string model_type;
  Family family = Family::Llama;
  std::int64_t vocab_size = 0;
  std::int64_t hidden_size = 0;
  std::int64_t intermediate_size = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_dim = 0;
  std::int64_t max_positions = 0;
  double norm_epsilon = 0.0;
  Activation activation = Activation::Silu;
  bool tie_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;  ///< On attention's output projection.
  bool mlp_bias = false;
  bool qk_norm = false;
  std::optional<RopeConfig> rope;                    ///< None for GPT-2.
  std::vector<std::optional<std::int32_t>> windows;  ///< Per layer; a width includes the query's own token.
  std::vector<double> scales;                        ///< The softmax scale of each layer.
  std::optional<std::int32_t> bos_token;
  std::vector<std::int32_t> eos_tokens;  ///< Those of config.json and generation_config.json, ascending.
};

}  // namespace attn::lab
