#pragma once

#include <cstdint>
#include <string_view>

// What a model's type says about its positions, and what transformers assumes for absent keys.

namespace attn::lab::detail {

/// `RotaryDim` is RoPE with none of the usual keys.
enum class PositionScheme : std::uint8_t { Rope, RotaryDim, Alibi, T5, Learned, Sinusoidal };

struct PositionDefaults {
  std::string_view model_type;
  std::int64_t hidden_size;
  std::int64_t layers;
  std::int64_t heads;
  std::int64_t max_positions;  ///< 0: the type has no such key
  PositionScheme scheme = PositionScheme::Rope;
  std::int64_t head_dim = 0;  ///< 0: the hidden size over the heads
  double base = 10000.0;
  double partial = 0;  ///< the share of a head that turns; 0: all, and no key can change that
  bool interleaved = false;
};

// clang-format off
inline constexpr PositionDefaults kPositionDefaults[] = {
  // type               hidden layers heads positions scheme              head_dim base partial interleaved
  {"bert",               768, 12,  12,    512, PositionScheme::Learned},
  {"bloom",               64,  2,   8,      0, PositionScheme::Alibi},
  {"codegen",           4096, 28,  16,   2048, PositionScheme::RotaryDim},
  {"cohere",            8192, 40,  64,   8192, PositionScheme::Rope,   0,   5e5, 0,    true},
  {"deepseek_v2",       4096, 32,  32,   2048, PositionScheme::Rope,  64,   1e4, 0,    true},
  {"deepseek_v3",       7168, 61, 128,   4096, PositionScheme::Rope,  64,   1e4, 0,    true},
  {"falcon",            4544, 32,  71,   2048},
  {"gemma",             3072, 28,  16,   8192, PositionScheme::Rope, 256},
  {"gemma2",            2304, 26,   8,   8192, PositionScheme::Rope, 256},
  {"gemma3_text",       2304, 26,   8, 131072, PositionScheme::Rope, 256,   1e6},
  {"gemma4_text",       2304, 30,   8, 131072, PositionScheme::Rope, 256},
  {"glm",               4096, 40,  32, 131072, PositionScheme::Rope, 128,   1e4, 0.5,  true},
  {"gpt2",               768, 12,  12,   1024, PositionScheme::Learned},
  {"gpt_neo",           2048, 24,  16,   2048, PositionScheme::Learned},
  {"gpt_neox",          6144, 44,  64,   2048, PositionScheme::Rope,   0,   1e4, 0.25},
  {"gpt_oss",           2880, 36,  64, 131072, PositionScheme::Rope,  64, 1.5e5},
  {"gptj",              4096, 28,  16,   2048, PositionScheme::RotaryDim},
  {"llama",             4096, 32,  32,   2048},
  {"llama4_text",       5120, 48,  40, 131072, PositionScheme::Rope, 128,   5e5, 0,    true},
  {"marian",            1024, 12,  16,   1024, PositionScheme::Sinusoidal},
  {"mistral",           4096, 32,  32, 131072},
  {"mixtral",           4096, 32,  32, 131072, PositionScheme::Rope,   0,   1e6},
  {"mpt",               2048, 24,  16,   2048, PositionScheme::Alibi},
  {"mt5",                512,  8,   6,      0, PositionScheme::T5,    64},
  {"olmo2",             4096, 32,  32,   2048},
  {"opt",                768, 12,  12,   2048, PositionScheme::Learned},
  {"phi",               2048, 24,  32,   2048, PositionScheme::Rope,   0,   1e4, 0.5},
  {"phi3",              3072, 32,  32,   4096, PositionScheme::Rope,   0,   1e4, 1},
  {"qwen2",             4096, 32,  32,  32768},
  {"qwen2_5_vl_text",   8192, 80,  64,  32768, PositionScheme::Rope,   0,   1e6},
  {"qwen2_5_vl_vision", 3584, 32,  16,      0},
  {"qwen2_moe",         2048, 24,  16,  32768},
  {"qwen2_vl_text",     8192, 80,  64,  32768, PositionScheme::Rope,   0,   1e6},
  {"qwen2_vl_vision",   1280, 32,  16,      0},
  {"qwen3",             4096, 32,  32,  32768, PositionScheme::Rope, 128},
  {"qwen3_moe",         2048, 24,  32,  32768},
  {"qwen3_vl_text",     4096, 32,  32, 128000, PositionScheme::Rope, 128,   5e5},
  {"qwen3_vl_vision",   1152, 27,  16,      0},
  {"roberta",            768, 12,  12,    512, PositionScheme::Learned},
  {"smollm3",           2048, 36,  16,  32768, PositionScheme::Rope,   0,   2e6},
  {"stablelm",          2560, 32,  32,   4096, PositionScheme::Rope,   0,   1e4, 0.25},
  {"t5",                 512,  6,   8,      0, PositionScheme::T5,    64},
};
// clang-format on

/// Null for a type that is not listed.
inline const PositionDefaults* position_defaults(std::string_view model_type) {
  for (const PositionDefaults& defaults : kPositionDefaults) {
    if (defaults.model_type == model_type) return &defaults;
  }
  return nullptr;
}

/// A type's own spellings of its sizes. The usual ones, such as `hidden_size`, count in every type.
struct SizeKeys {
  std::string_view hidden_size = "hidden_size";
  std::string_view layers = "num_hidden_layers";
  std::string_view heads = "num_attention_heads";
  std::string_view max_positions = "max_position_embeddings";
};

inline SizeKeys size_keys(std::string_view type) {
  if (type == "gpt2" || type == "gptj" || type == "codegen")
    return {"n_embd", "n_layer", "n_head", "n_positions"};
  if (type == "bloom") return {"n_embed", "n_layer", "n_head"};
  if (type == "falcon") return {"n_embed"};
  if (type == "gpt_neo") return {.layers = "num_layers", .heads = "num_heads"};
  if (type == "marian") return {"d_model", "encoder_layers", "encoder_attention_heads"};
  if (type == "mpt") return {"d_model", "n_layers", "n_heads", "max_seq_len"};
  if (type == "t5" || type == "mt5") return {"d_model", "num_layers", "num_heads"};
  if (type.ends_with("_vision")) return {.layers = "depth", .heads = "num_heads"};
  return {};
}

/// Whether `no_rope_layers` counts.
inline bool skips_layers(std::string_view model_type) {
  return model_type == "smollm3" || model_type == "llama4_text";
}

}  // namespace attn::lab::detail
