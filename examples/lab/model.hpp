#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "attn/lab/blend_sweep/contest.hpp"
#include "attn/lab/comparison.hpp"
#include "attn/lab/contest.hpp"
#include "attn/lab/inference.hpp"
#include "attn/lab/layer_inputs.hpp"
#include "attn/lab/method_names.hpp"

#include "commands.hpp"

/// A decoder on a backend that is chosen at run time. Each backend has a file of its own, since CUDA's needs
/// another compiler.
class Model {
 public:
  using Ids = std::span<const std::int32_t>;

  virtual ~Model() = default;

  virtual const attn::lab::ModelConfig& config() const = 0;

  /// Throws, in the name of `command`, unless the model can score this text.
  virtual void check_text(const char* command, Ids ids) const = 0;

  /// An empty reading that keeps everything. Throws unless the model has positions for the whole text.
  virtual std::unique_ptr<attn::lab::Reading> reading(attn::lab::CacheKind kind, std::int64_t prompt_tokens,
                                                      std::int64_t max_tokens) const = 0;

  virtual double perplexity(Ids ids, const attn::lab::Progress& progress) const = 0;

  /// This model with the built-in methods of these names.
  virtual std::unique_ptr<attn::lab::Contest> contest(const std::vector<std::string>& names,
                                                      const attn::lab::MethodOptions& options) const = 0;

  /// The same for blending.
  virtual std::unique_ptr<attn::lab::BlendContest> blend_contest(
      const std::vector<std::string>& names) const = 0;

  /// The model against itself with its KV heads pooled into `kv_heads`.
  virtual attn::lab::Comparison compare_pooled(Ids ids, std::int64_t kv_heads,
                                               const attn::lab::Progress& progress) const = 0;

  /// `lab::token_losses` with this rotation in every layer.
  virtual std::vector<double> losses_with(const attn::position::Rope& rope, Ids ids,
                                          const attn::lab::Progress& progress) const = 0;

  /// `lab::for_each_layer`, with contiguous copies on the host of q, k and v, and without x.
  virtual void for_each_layer(Ids ids, std::int64_t layers, const attn::lab::LayerVisit<>& visit) const = 0;
};

std::unique_ptr<Model> load_on_cpu(int threads, const std::filesystem::path& folder,
                                   const attn::lab::Progress& progress);
std::unique_ptr<Model> load_on_cuda(const std::filesystem::path& folder, const attn::lab::Progress& progress);

/// Throws unless `load_on_cuda` can work: this build has CUDA, and this machine a GPU.
void check_cuda();
