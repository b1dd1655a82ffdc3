#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

// How much the lab's readers take. docs/input.md states each of these.

namespace attn::lab::detail {

/// Far beyond any context window, yet an endless pipe is stopped within 1 GiB of memory.
inline constexpr std::size_t kMaxTextBytes = std::size_t{256} << 20U;

/// Above a safetensors header's limit; published tokenizers are smaller.
inline constexpr std::size_t kMaxJsonBytes = std::size_t{128} << 20U;
/// Copying, comparing and printing a JSON value all recurse.
inline constexpr int kMaxJsonDepth = 64;
/// A parsed value takes up to 30 times the memory of its text.
inline constexpr std::size_t kMaxJsonValues = std::size_t{1} << 22U;

inline constexpr std::uint64_t kMaxSafetensorsHeader = 100'000'000;  // set by the format

// Far beyond any published model, yet small enough that no product of sizes overflows.
inline constexpr std::int64_t kMaxModelVocabulary = 1 << 24;
inline constexpr std::int64_t kMaxModelWidth = 1 << 20;
inline constexpr std::int64_t kMaxModelCount = 1 << 12;  // layers, heads, and a head's size
/// Kernels hold positions in 32 bits.
inline constexpr std::int64_t kMaxModelPositions = std::numeric_limits<std::int32_t>::max();

/// Ids index tables, so a damaged one must not ask for gigabytes. Published vocabularies are 16 times
/// smaller.
inline constexpr std::int32_t kMaxTokenId = (1 << 22) - 1;
/// Each step of a tokenizer's stage is a pass over the text or the vocabulary.
inline constexpr std::size_t kMaxTokenizerSteps = 64;
/// The search for an added token may read this far from every byte of a text.
inline constexpr std::size_t kMaxAddedTokenBytes = 1024;
/// The search's table takes 40 times as much.
inline constexpr std::size_t kMaxAllAddedTokenBytes = std::size_t{8} << 20U;

}  // namespace attn::lab::detail
