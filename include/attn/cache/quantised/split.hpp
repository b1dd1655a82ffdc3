#pragma once

#include <cstdint>
#include <utility>

#include "attn/cache/counts.hpp"
#include "attn/cache/source.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"

// What a selection of tokens means for each part of a quantised cache.

namespace attn::detail {

/// The coded survivors are the selection's first `coded`, so they need no table of their own.
template <class Space>
struct SplitSelection {
  Tensor<std::int32_t, Space> recent_indices;  ///< among the recent tokens
  Tensor<std::int32_t, Space> block_indices;   ///< the blocks that still have a token
  Tensor<std::int32_t, Space> block_numbers;   ///< of each coded survivor, among those
  Counts<Space> coded = {};
  Counts<Space> recent = {};
  Counts<Space> blocks = {};
};

template <class Space>
struct SplitHead {
  View<const std::int32_t, Space> indices;
  PerHead<Space> kept;
  PerHead<Space> coded;
  Placed<const std::int32_t, Space> old_numbers;
  View<std::int32_t, Space> recent_indices;
  View<std::int32_t, Space> block_indices;
  View<std::int32_t, Space> block_numbers;
  std::int32_t* sizes;  ///< each head's coded survivors, then its blocks

  ATTN_HD void operator()(std::int64_t flat) const {
    const Place at = place_of(flat, indices.extent(1), 1);
    const Head head{at.batch, at.head};
    std::int32_t tokens = 0;
    std::int32_t blocks = 0;
    std::int32_t last_block = -1;
    for (std::int32_t i = 0; i < kept(head); ++i) {
      const std::int32_t index = *indices.at(at.batch, at.head, i);
      if (index >= coded(head)) {
        *recent_indices.at(at.batch, at.head, i - tokens) = index - coded(head);
        continue;
      }
      const std::int32_t block = *old_numbers.key(head, index);
      if (block != last_block) *block_indices.at(at.batch, at.head, blocks++) = block;
      last_block = block;
      *block_numbers.at(at.batch, at.head, tokens++) = blocks - 1;
    }
    sizes[2 * flat] = tokens;
    sizes[2 * flat + 1] = blocks;
  }
};

/// The host must learn how large each part becomes, so this waits for a device.
template <class B, class Space>
SplitSelection<Space> split_selection(const B& backend, View<const std::int32_t, Space> indices,
                                      const Counts<Space>& kept, PerHead<Space> coded,
                                      const Placed<const std::int32_t, Space>& block_numbers) {
  const Shape per_token{kept.batch(), kept.kv_heads(), kept.most()};
  SplitSelection<Space> split{
      unfilled<std::int32_t>(backend, per_token), unfilled<std::int32_t>(backend, per_token),
      unfilled<std::int32_t>(backend, {kept.batch(), kept.kv_heads(), kept.most(), 1})};
  auto sizes = unfilled<std::int32_t>(backend, {kept.heads(), 2});
  backend.for_each(kept.heads(), kept.most(),
                   SplitHead<Space>{indices, kept.view(), coded, block_numbers, split.recent_indices.view(),
                                    split.block_indices.view(), split.block_numbers.view(), sizes.data()});
  const Tensor<std::int32_t> known = move_to_host(backend, std::move(sizes));
  split.coded = kept.per_head(backend, [&](std::int64_t head) { return known(head, 0); });
  split.recent = kept.per_head(backend, [&](std::int64_t head) { return kept[head] - known(head, 0); });
  split.blocks = kept.per_head(backend, [&](std::int64_t head) { return known(head, 1); });
  return split;
}

}  // namespace attn::detail
