#pragma once

#include <cstdint>

#include "attn/core/tensor.hpp"

// The axes of the matrix. Each enum's `Count` is its number of levels.

namespace matrix {

enum class Position : std::uint8_t {
  NoPe,
  Sinusoidal,
  Learned,
  Cape,
  Rope,
  InterleavedRope,
  PartialRope,
  Linear,
  Ntk,
  DynamicNtk,
  Yarn,
  Llama3,
  LongRope,
  Proportional,
  OwnFrequencies,
  GroupedRope,
  AxialRope,
  SectionedRope,
  Alibi,
  T5,
  Count
};

enum class Heads : std::uint8_t { Mha, Mqa, Gqa, SharedKv, SharedRotatedKv, AbsorbedMla, ExpandedMla, Count };

enum class Mask : std::uint8_t {
  None,
  Causal,
  CausalTopLeft,
  Window,
  TwoSidedWindow,
  Strided,
  FixedColumns,
  Dilated,
  Global,
  Longformer,
  BigBird,
  Prefix,
  Documents,
  Padding,
  BlockSparse,
  Explicit,
  Scanned,
  Count
};

enum class Element : std::uint8_t { Float, Bf16, F16, Count };

enum class Score : std::uint8_t { None, SoftCap, Temperature, Bias, Sinks, Count };

struct Case {
  Position position = Position::NoPe;
  Heads heads = Heads::Gqa;
  Mask mask = Mask::None;
  Element element = Element::Float;
  Score score = Score::None;
};

/// Grouped RoPE gives groups of KV heads their own bases, so it cannot work on a single KV head.
inline bool is_refused(const Case& chosen) {
  return chosen.position == Position::GroupedRope &&
         (chosen.heads == Heads::Mqa || chosen.heads == Heads::AbsorbedMla ||
          chosen.heads == Heads::ExpandedMla);
}

inline constexpr std::int64_t kBatch = 2;
inline constexpr std::int64_t kHeads = 4;
inline constexpr std::int64_t kWidth = 24;
inline constexpr std::int64_t kHeadDim = 20;
inline constexpr std::int64_t kRopeDim = 12;

/// The tokens from `first` up to `end`.
struct Step {
  std::int64_t first;
  std::int64_t end;

  std::int64_t tokens() const { return end - first; }
};

/// A prefill, a chunk and a decoded token. The chunk passes the length that the scalings were trained for.
inline constexpr Step kSteps[] = {{0, 45}, {45, 48}, {48, 49}};
inline constexpr std::int64_t kTrainedLength = 46;
inline constexpr std::int64_t kTokens = 49;

/// The outputs of every step through one cache, [batch, tokens, width], from the backend under test. One file
/// of each program defines it.
attn::Tensor<double> run_subject(const Case& chosen);

}  // namespace matrix
