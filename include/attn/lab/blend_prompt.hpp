#pragma once

#include <cstdint>
#include <vector>

#include "attn/core/tensor.hpp"

namespace attn::lab {

/// A text made of chunks, which can be prefilled once, and a question after them, which is always computed.
struct BlendPrompt {
  std::vector<std::vector<std::int32_t>> chunks = {};
  std::vector<std::int32_t> question = {};

  /// Tokens, such as a BOS, after which a chunk is prefilled, and which are then dropped. They keep its own
  /// first token from becoming an attention sink. A chunk that opens the text gets none.
  std::vector<std::int32_t> lead = {};

  /// The whole text, as a full prefill would read it.
  std::vector<std::int32_t> ids() const {
    std::vector<std::int32_t> all;
    for (const auto& chunk : chunks) all.insert(all.end(), chunk.begin(), chunk.end());
    all.insert(all.end(), question.begin(), question.end());
    return all;
  }
};

/// Where a prompt's chunks came from.
struct ChunkCounts {
  std::int64_t computed = 0;
  std::int64_t from_memory = 0;
  std::int64_t from_disk = 0;

  bool operator==(const ChunkCounts&) const = default;
};

struct Blended {
  Tensor<float> logits;  ///< [rows, vocabulary], after the question's last tokens
  ChunkCounts chunks;
  std::vector<std::int32_t>
      recomputed;  ///< the positions of the chunks' tokens that went through every layer
};

}  // namespace attn::lab
