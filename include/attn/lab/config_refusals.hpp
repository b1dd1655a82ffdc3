#pragma once

#include <cmath>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <optional>
#include <string_view>

#include "attn/lab/config_fields.hpp"
#include "attn/lab/model_config.hpp"

// The keys of config.json that ask for something that the decoder does not compute.

namespace attn::lab::detail {

inline void refuse_other_architectures(const ConfigFields& fields) {
  const auto refuse_if_set = [&](std::string_view key, std::string_view reason) {
    if (fields.is_set(key)) fields.refuse(key, reason);
  };
  refuse_if_set("quantization_config", "use the model's unquantised checkpoint");
  refuse_if_set("quantization", "use the model's unquantised checkpoint");
  refuse_if_set("add_cross_attention", "expected a decoder-only model");
  refuse_if_set("pruned_heads", "expected as many heads in every layer");
  refuse_if_set("per_layer_config", "expected the same sizes in every layer");
  refuse_if_set("use_bidirectional_attention", "expected a causal model");
  if (!fields.flag("is_causal", true)) fields.refuse("is_causal", "expected a causal model");
  const std::optional<ConfigFields> code = fields.object("auto_map");
  if (code && code->is_set("AutoModelForCausalLM")) {
    code->refuse("AutoModelForCausalLM", "the model is defined by its own Python code");
  }
}

/// A converted checkpoint may keep the keys of the family that it was trained as. Most of these leave no
/// trace in its tensors, so the model would run, and give other numbers than it was trained to.
inline void refuse_keys_of_other_families(const ConfigFields& fields, const ModelConfig& config) {
  for (const std::string_view key :
       {"attn_logit_softcapping", "final_logit_softcapping", "clip_qkv", "attention_chunk_size",
        "dual_chunk_attention_config", "llama_4_scaling", "use_logn_attn", "use_dynamic_ntk", "use_mrope",
        "rope_interleaved", "rope_interleave", "rope_traditional", "use_parallel_residual", "parallel_attn",
        "scale_depth", "kv_lora_rank", "n_routed_experts"}) {
    fields.refuse_unless_neutral(key, 0);
  }
  for (const std::string_view key :
       {"embedding_multiplier", "residual_multiplier", "logits_scaling", "logit_scale", "scale_emb",
        "rope_ratio", "num_experts", "num_local_experts"}) {
    fields.refuse_unless_neutral(key, 1);
  }
  const auto head_dim = static_cast<double>(config.head_dim);
  fields.refuse_unless_neutral("query_pre_attn_scalar", head_dim);
  fields.refuse_unless_neutral("attention_multiplier", 1 / std::sqrt(head_dim));
  fields.refuse_unless_neutral("dim_model_base", static_cast<double>(config.hidden_size));
  if (!config.qk_norm) {
    for (const std::string_view key : {"use_qk_norm", "qk_layernorm"}) fields.refuse_unless_neutral(key, 0);
  }
  if (!config.rope) {
    for (const std::string_view key : {"rope_theta", "rope_scaling", "rope_parameters"}) {
      fields.refuse_unless_neutral(key, 0);
    }
  }
  if (config.model_type == "llama" || config.model_type == "gpt2") {
    const nlohmann::json* window = fields.find("sliding_window");
    const bool hides_nothing = window != nullptr && json_int64(*window).value_or(0) >= config.max_positions;
    if (!hides_nothing && fields.flag("use_sliding_window", true)) {
      fields.refuse_unless_neutral("sliding_window", 0);
    }
  }
}

}  // namespace attn::lab::detail
