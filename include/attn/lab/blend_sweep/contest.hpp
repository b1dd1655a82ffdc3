#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "attn/lab/blend_prompt.hpp"
#include "attn/lab/chunk_store.hpp"
#include "attn/lab/contest.hpp"
#include "attn/select/recompute.hpp"

// A model and its ways to blend with every type erased, so that an experiment is written and compiled once
// for all backends and scorers. `lab::blend_contest` makes one. Each object keeps alive what it was made
// from.

namespace attn::lab {

struct BlendMethodInfo {
  std::string name;
  bool is_control = false;  ///< the others get paired differences from it
  bool is_gradual = false;  ///< it keeps 4/3 of the share at the check layer, and filters down from there
};

namespace detail {

/// A prompt that has gone through a model, in full or blended. Nothing changes it.
class ReadPrompt {
 public:
  virtual ~ReadPrompt() = default;

  /// After the last token, [1, vocabulary].
  virtual const Tensor<float>& logits() const = 0;

  /// Goes on from a copy of the cache.
  virtual std::unique_ptr<Reading> reading() const = 0;

  /// As the layer's cache holds them: [1, kv_heads, tokens, dim].
  virtual Tensor<float> keys(std::int64_t layer) const = 0;
  virtual Tensor<float> values(std::int64_t layer) const = 0;

  /// The weights of the queries that were asked to be kept: [1, heads, queries, tokens].
  virtual Tensor<float> attention(std::int64_t layer) const = 0;
};

struct BlendedPrompt {
  std::unique_ptr<ReadPrompt> read;
  std::vector<std::int32_t> recomputed = {};  ///< the chunks' positions that went through every layer
  std::int64_t missing_chunks = 0;            ///< how many the store lacked, so that they were computed first
};

/// Which tokens a blend recomputes.
struct BlendChoice {
  select::Recompute recompute = select::Recompute::none();
  std::optional<std::size_t> method = {};  ///< an index into `methods()`; plain reuse has none
  std::uint64_t seed = 0;                  ///< the same one gives the same draw
};

/// A store, and the model that fills and reads it.
class ChunkShelf {
 public:
  virtual ~ChunkShelf() = default;

  /// Computes and stores the chunks that are missing.
  virtual void prepare(const BlendPrompt& prompt) = 0;

  /// It keeps the last `queries` queries. The backend has finished when it returns.
  virtual BlendedPrompt blend(const BlendPrompt& prompt, const BlendChoice& choice, std::int64_t queries) = 0;
};

}  // namespace detail

/// What the sweeps take. It is not for deriving from, and may gain members.
class BlendContest {
 public:
  virtual ~BlendContest() = default;

  virtual const ModelConfig& config() const = 0;
  virtual const std::vector<BlendMethodInfo>& methods() const = 0;

  // The rest is for the library's own use.

  /// Throws if the model has no positions for a text this long.
  virtual void check_length(std::int64_t tokens) const = 0;

  /// Throws if an id is outside the vocabulary.
  virtual void check_ids(Ids ids) const = 0;

  /// Whether `ReadPrompt::attention` is right: it takes the checkpoint's specs, and not replaced ones.
  virtual bool shows_attention() const = 0;

  /// A full prefill that keeps the last `queries` queries. The backend has finished when it returns.
  virtual std::unique_ptr<detail::ReadPrompt> prefill(Ids ids, std::int64_t queries) const = 0;

  virtual std::unique_ptr<detail::ChunkShelf> shelf(const ChunkStoreOptions& options) const = 0;
};

}  // namespace attn::lab
