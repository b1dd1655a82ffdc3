#pragma once

#include <concepts>
#include <cstdint>
#include <filesystem>
#include <set>
#include <string>
#include <utility>

#include "attn/core/transfer.hpp"
#include "attn/lab/checkpoint.hpp"
#include "attn/lab/model_config.hpp"
#include "attn/layer/attention.hpp"
#include "attn/layer/feed_forward.hpp"

namespace attn::lab::detail {

template <class Space>
struct Norm {
  Tensor<float, Space> gain = {};
  Tensor<float, Space> bias = {};  ///< given for a layer norm, absent for an RMS norm
};

/// GPT-2's has no gate.
template <class Space>
using Mlp = FeedForward<float, Space>;

/// Reads a decoder's weights under each family's names and layouts, into a backend's memory. Matrices that
/// are stored in 16 bits stay so; gains, biases and learned positions become floats.
template <Backend B>
class WeightReader {
  using Space = typename B::Space;
  using Floats = Tensor<float, Space>;
  using Matrix = WeightMatrix<float, Space>;

 public:
  WeightReader(const B& backend, const ModelConfig& config, std::filesystem::path model_dir)
      : backend_(backend),
        config_(config),
        is_gpt2_(config.family == Family::Gpt2),
        model_dir_(std::move(model_dir)),
        checkpoint_(model_dir_) {}

  /// The token embeddings and the output head; the head is absent if it is the same table.
  std::pair<Matrix, Matrix> token_tables() {
    const std::string embedding = is_gpt2_ ? "wte.weight" : "embed_tokens.weight";
    const std::string head = "lm_head.weight";
    const Shape shape{config_.vocab_size, config_.hidden_size};
    if (config_.tie_embeddings && checkpoint_.contains(embedding) != checkpoint_.contains(head)) {
      // With `{}` for the head, the pair would copy the table.
      return {matrix(checkpoint_.contains(head) ? head : embedding, shape), Matrix()};
    }
    return {matrix(embedding, shape), matrix(head, shape)};
  }

  Floats position_table() { return tensor("wpe.weight", {config_.max_positions, config_.hidden_size}); }

  Norm<Space> attention_norm(std::int64_t layer) { return norm(name(layer, "input_layernorm", "ln_1")); }
  Norm<Space> mlp_norm(std::int64_t layer) { return norm(name(layer, "post_attention_layernorm", "ln_2")); }
  Norm<Space> final_norm() { return norm(is_gpt2_ ? "ln_f" : "norm"); }

  Projections<float, Space> attention(std::int64_t layer) {
    const std::string prefix = name(layer, "self_attn.", "attn.");
    const std::int64_t width = config_.hidden_size;
    const std::int64_t all_heads = config_.heads * config_.head_dim;
    const std::int64_t kv_heads = config_.kv_heads * config_.head_dim;
    Projections<float, Space> weights{.norm_epsilon = config_.norm_epsilon};
    if (is_gpt2_) {
      const auto fused = linear(prefix + "c_attn", 3 * width, width, true);
      weights.query = part(fused, 0, width);
      weights.key = part(fused, width, width);
      weights.value = part(fused, 2 * width, width);
    } else {
      weights.query = linear(prefix + "q_proj", all_heads, width, config_.qkv_bias);
      weights.key = linear(prefix + "k_proj", kv_heads, width, config_.qkv_bias);
      weights.value = linear(prefix + "v_proj", kv_heads, width, config_.qkv_bias);
    }
    weights.output = linear(prefix + (is_gpt2_ ? "c_proj" : "o_proj"), width, all_heads, config_.output_bias);
    if (config_.qk_norm) {
      weights.query_norm = tensor(prefix + "q_norm.weight", {config_.head_dim});
      weights.key_norm = tensor(prefix + "k_norm.weight", {config_.head_dim});
    }
    return weights;
  }

  Mlp<Space> mlp(std::int64_t layer) {
    const std::int64_t outer = config_.hidden_size;
    const std::int64_t inner = config_.intermediate_size;
    Mlp<Space> weights;
    if (!is_gpt2_) weights.gate = linear(name(layer, "mlp.gate_proj", ""), inner, outer, config_.mlp_bias);
    weights.up = linear(name(layer, "mlp.up_proj", "mlp.c_fc"), inner, outer, config_.mlp_bias);
    weights.down = linear(name(layer, "mlp.down_proj", "mlp.c_proj"), outer, inner, config_.mlp_bias);
    return weights;
  }

  /// A tensor that nothing read means that the model computes something that this decoder does not.
  void check_all_read() const {
    for (const std::string& stored : checkpoint_.names()) {
      if (read_.contains(stored)) continue;
      fail_file(model_dir_, "has the tensor \"", printable(stored), "\", which a ", config_.model_type,
                " model with this config.json does not use; expected the two to agree");
    }
  }

 private:
  std::string name(std::int64_t layer, const char* llama, const char* gpt2) const {
    return is_gpt2_ ? join("h.", layer, ".", gpt2) : join("layers.", layer, ".", llama);
  }

  Floats tensor(const std::string& stored, const Shape& shape) {
    read_.insert(stored);
    if constexpr (std::same_as<Space, Host>) {
      return checkpoint_.read(stored, shape);
    } else {
      return to(backend_, checkpoint_.read(stored, shape));
    }
  }

  WeightMatrix<float> matrix_on_host(const std::string& stored, const Shape& shape) {
    read_.insert(stored);
    return checkpoint_.read_matrix(stored, shape);
  }

  Matrix matrix(const std::string& stored, const Shape& shape) {
    if constexpr (std::same_as<Space, Host>) {
      return matrix_on_host(stored, shape);
    } else {
      return matrix_on_host(stored, shape).visit([&](const auto& held) -> Matrix {
        return to(backend_, held);
      });
    }
  }

  Norm<Space> norm(const std::string& stem) {
    Norm<Space> weights{tensor(stem + ".weight", {config_.hidden_size})};
    if (is_gpt2_) weights.bias = tensor(stem + ".bias", {config_.hidden_size});
    return weights;
  }

  Linear<float, Space> linear(const std::string& stem, std::int64_t outputs, std::int64_t inputs,
                              bool has_bias) {
    Linear<float, Space> weights;
    if (is_gpt2_) {
      // GPT-2 stores [inputs, outputs].
      weights.weight =
          matrix_on_host(stem + ".weight", {inputs, outputs}).visit([&](const auto& held) -> Matrix {
            return to(backend_, held.view().transposed(0, 1));
          });
    } else {
      weights.weight = matrix(stem + ".weight", {outputs, inputs});
    }
    if (has_bias) weights.bias = tensor(stem + ".bias", {outputs});
    return weights;
  }

  Linear<float, Space> part(const Linear<float, Space>& fused, std::int64_t first,
                            std::int64_t outputs) const {
    const auto rows = [&](const auto& held) { return to(backend_, held.view().slice(0, first, outputs)); };
    return {fused.weight.visit([&](const auto& held) -> Matrix { return rows(held); }), rows(fused.bias)};
  }

  const B& backend_;
  const ModelConfig& config_;
  bool is_gpt2_;
  std::filesystem::path model_dir_;
  Checkpoint checkpoint_;
  std::set<std::string> read_;
};

}  // namespace attn::lab::detail
