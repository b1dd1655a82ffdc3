#pragma once

#include <cmath>
#include <cstdint>
#include <utility>
#include <vector>

#include "attn/library.hpp"
#include "conformance/matrix/cases.hpp"
#include "conformance/matrix/one_of.hpp"
#include "support/tensors.hpp"

// The policy that each level of the matrix stands for. All cases have one spec type.

namespace matrix {

namespace mask = attn::mask;
namespace position = attn::position;
namespace score = attn::score;

using AnyRotation = OneRotationOf<position::NoPe, position::Rope, position::GroupedRope, position::AxialRope,
                                  position::SectionedRope>;

inline AnyRotation rotation_of(Position level) {
  using position::Rope;
  using position::Segment;
  const position::RopeOptions rope{.dim = kRopeDim, .base = 100};
  switch (level) {
    case Position::Rope:
      return {Rope{rope}};
    case Position::InterleavedRope:
      return {Rope{{.dim = kRopeDim, .base = 100, .interleaved = true}}};
    case Position::PartialRope:
      return {Rope{{.dim = 4, .base = 100}}};
    case Position::Linear:
      return {Rope{rope, position::Linear{.factor = 3}}};
    case Position::Ntk:
      return {Rope{rope, position::Ntk{.factor = 8}}};
    case Position::DynamicNtk:
      return {Rope{rope, position::DynamicNtk{.factor = 64, .trained_length = kTrainedLength}}};
    case Position::Yarn:
      return {Rope{
          rope,
          position::Yarn{.factor = 4, .trained_length = kTrainedLength, .mscale = 1, .mscale_all_dim = 0.5}}};
    case Position::Llama3:
      return {Rope{rope, position::Llama3{.trained_length = kTrainedLength}}};
    case Position::LongRope:
      return {Rope{rope, position::LongRope{{1, 1, 1, 1.5, 1.5, 2}, {1, 2, 3, 4, 5, 6}, 2, kTrainedLength}}};
    case Position::Proportional:
      return {Rope{rope, position::Proportional{.share = 0.5}}};
    case Position::OwnFrequencies:
      return {Rope{{.dim = kRopeDim, .attention_factor = 0.8},
                   [](double frequency) { return std::sqrt(frequency); }}};
    case Position::GroupedRope:
      return {position::GroupedRope{rope, 2}};
    case Position::AxialRope:
      return {position::AxialRope{rope, position::Coordinates::grid({7, 7})}};
    case Position::SectionedRope:
      return {position::SectionedRope{
          rope, position::Coordinates::multimodal({Segment::text(5), Segment::video(2, 3, 6)}), {2, 2, 2}}};
    default:
      return {position::NoPe{}};
  }
}

inline OneModifierOf<attn::detail::NoModifier, position::Alibi, position::T5Bias> bias_of(Position level) {
  if (level == Position::Alibi) return {position::Alibi{kHeads}};
  if (level == Position::T5) return {position::T5Bias{noise({8, kHeads}, 1), {.max_distance = 20}}};
  return {};
}

/// A step's rows of a table over the whole text, so that steps agree although tables are read by index.
template <class B, class T>
auto rows_for(const B& backend, const attn::Tensor<T>& table, Step step) {
  return attn::to(backend, table.view().slice(1, step.first, step.tokens()).slice(2, 0, step.end));
}

/// [heads, size, size], half of it ones.
inline attn::Tensor<std::uint8_t> coin_tosses(std::int64_t size) {
  attn::Tensor<std::uint8_t> table({kHeads, size, size});
  for (std::int64_t i = 0; i < table.size(); ++i) table.data()[i] = attn::detail::hash(i) % 2;
  return table;
}

/// A user's mask without `classify`, with blocks of each kind.
struct Staircase {
  ATTN_HD bool operator()(attn::Site s) const { return s.k_pos / 16 <= s.q_pos / 32 * 2 + s.head % 2; }
};

template <class Space>
using AnyMask =
    OneMaskOf<attn::detail::NoMask, mask::Causal, mask::CausalTopLeft, mask::Window, mask::TwoSidedWindow,
              mask::Strided, mask::FixedColumns, mask::Dilated, mask::Global, mask::Longformer, mask::BigBird,
              mask::Prefix, mask::Documents, mask::Padding, mask::BlockSparse, mask::Explicit<Space>,
              mask::BlockMap<Staircase, Space>>;

template <class B>
AnyMask<typename B::Space> mask_of(const B& backend, Mask level, std::int64_t kv_heads, Step step) {
  switch (level) {
    case Mask::Causal:
      return {mask::Causal{}};
    case Mask::CausalTopLeft:
      return {mask::CausalTopLeft{}};
    case Mask::Window:
      return {mask::Window{9}};
    case Mask::TwoSidedWindow:
      return {mask::TwoSidedWindow{9}};
    case Mask::Strided:
      return {mask::Strided{5}};
    case Mask::FixedColumns:
      return {mask::FixedColumns{5}};
    case Mask::Dilated:
      return {mask::Dilated{{.width = 4, .stride = 3}}};
    case Mask::Global:
      return {mask::Global{{0, 17, 46}}};
    case Mask::Longformer:
      return {mask::Longformer{{.width = 4, .stride = 2, .global = {1, 30}}}};
    case Mask::BigBird:
      return {mask::BigBird{{.length = 64, .heads = kHeads, .block = 4, .random_blocks = 2}}};
    case Mask::Prefix:
      return {mask::Prefix{std::vector<std::int64_t>{10, 33}}};
    case Mask::Documents:
      return {mask::Documents::from_lengths({{7, 1, 41}, {30, 16, 3}})};
    case Mask::Padding:
      return {mask::Padding::left({45, 12}, 45)};
    case Mask::BlockSparse:
      return {mask::BlockSparse{coin_tosses(7), 8}};
    case Mask::Explicit:
      return {mask::Explicit{rows_for(backend, coin_tosses(kTokens), step)}};
    case Mask::Scanned:
      return {mask::scan(backend, Staircase{},
                         {.batch = kBatch,
                          .heads = kHeads,
                          .kv_heads = kv_heads,
                          .queries = kTokens,
                          .keys = kTokens,
                          .positions_only = true})};
    default:
      return {};
  }
}

template <class B>
OneModifierOf<attn::detail::NoModifier, score::SoftCap, score::Temperature,
              score::Bias<float, typename B::Space>>
modifier_of(const B& backend, Score level, Step step) {
  if (level == Score::SoftCap) return {score::SoftCap{1.5F}};
  if (level == Score::Temperature) return {score::Temperature{1.7F}};
  if (level == Score::Bias)
    return {score::Bias{rows_for(backend, noise({kHeads, kTokens, kTokens}, 2), step)}};
  return {};
}

template <class B>
auto spec_of(const B& backend, const Case& chosen, std::int64_t kv_heads, Step step) {
  const auto spec = attn::spec()
                        .position(rotation_of(chosen.position), bias_of(chosen.position))
                        .mask(mask_of(backend, chosen.mask, kv_heads, step))
                        .score(modifier_of(backend, chosen.score, step));
  return chosen.score == Score::Sinks ? spec.score(score::Sinks{2, -1, 0.5, 3}) : spec;
}

}  // namespace matrix
