#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/source.hpp"
#include "attn/core/view.hpp"
#include "attn/cuda/float_cores.hpp"
#include "attn/cuda/plan.hpp"
#include "attn/cuda/readers.hpp"
#include "attn/cuda/shared_tile.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/sites.hpp"
#include "attn/cuda/softmax.hpp"
#include "attn/cuda/walk.hpp"

namespace attn::detail::gpu {

/// A block owns a tile of keys and takes every query of their group past it, so no sum is shared between
/// blocks and none needs an atomic. Its products add up in the attention kernel's order, so that no logit
/// exceeds its `lse`.
template <class Tiles, class C>
struct MassKernel {
  using Q = SharedTile<Tiles, Tiles::kRows, 0>;
  using K = SharedTile<Tiles, Tiles::kKeys, Q::kEnd>;
  using BlockSites = Sites<Tiles, K::kEnd>;
  using Sums = double[Tiles::kKeys / 4];  ///< one for each of a lane's columns

  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kResidentBlocks = Tiles::kResidentBlocks;
  static constexpr int kSharedBytes = BlockSites::kEnd + kThreads / kWarp * Tiles::kKeys * sizeof(double);

  Inputs<C> inputs;
  View<const float, Device> lse;
  View<float, Device> mass;
  Scaling scaling;
  Folding folding;

  ATTN_HD std::int64_t tiles() const { return ceil_div(mass.extent(2), Tiles::kKeys); }
  std::int64_t blocks() const { return mass.extent(0) * mass.extent(1) * tiles(); }

  ATTN_DETAIL_DEVICE void operator()() const {
    const Place at = place_of(simt::block(), mass.extent(1), tiles());
    const Head head{inputs.call.first_sequence + at.batch, at.head};
    const std::int32_t first = at.token * Tiles::kKeys;
    const std::int32_t count = inputs.call.source.count(head);
    Sums sums = {};
    if (count > first) sweep(head, count, first, sums);
    finish(head, first, sums);
  }

 private:
  ATTN_DETAIL_DEVICE void sweep(Head head, std::int32_t count, std::int32_t first, Sums& sums) const {
    const C& call = inputs.call;
    const int keys = smaller(int{Tiles::kKeys}, count - first);
    const auto classify = [&](std::int32_t first_block, std::int32_t last_block) {
      return coverage(call, head, folding.around(head.kv_head, first_block, last_block),
                      {first, first + keys - 1});
    };
    K::load(KeyReader<C>{inputs, head}, first, keys);
    BlockSites::store_keys(call, head, first, keys);

    Walk walk({0, static_cast<std::int32_t>(folding.blocks())});
    for (Step step = walk.next(classify); step.exists(); step = walk.next(classify)) {
      const QueryBlock block = folding.block(head.kv_head, step.tile);
      Q::load(QueryReader<C>{call, call.local(head.batch), block}, 0, block.rows());
      BlockSites::store_rows(call, head, block, [&](Site site) {
        return simt::thread() < block.rows() ? *lse.at(call.local(site.batch), site.head, site.q_index)
                                             : -kInfinity<float>;
      });
      simt::wait_copies<0>();
      simt::sync_block();  // Q has come
      if (Tiles::first_row() < block.rows()) {
        Logits<Tiles> logits{};
        Products<Tiles>::template multiply_keys<Q, K>(logits, static_cast<int>(call.problem.dim));
        BlockSites::apply(call, head, count, scaling.early, step.full && keys == Tiles::kKeys, keys, logits);
        add_weights(logits, sums);
      }
      simt::sync_block();  // Q is used up
    }
    simt::wait_copies<0>();  // for K, if no query did
  }

  ATTN_DETAIL_DEVICE void add_weights(const Logits<Tiles>& logits, Sums& sums) const {
    static_assert(Tiles::kRowTiles == 1);
    const auto weight = [&](float logit, float row_lse) {
      const float exponent = (simt::multiply(logit, scaling.late) - row_lse) * kLog2E;
      return logit == -kInfinity<float> || row_lse == -kInfinity<float> ? 0 : simt::exp2(exponent);
    };
    const float upper = BlockSites::row(0, 0).note;
    const float lower = BlockSites::row(0, 1).note;
    ATTN_DETAIL_GPU_UNROLL
    for (int i = 0; i < Tiles::kKeys / 4; ++i) {
      sums[i] += weight(logits.at[0][i / 2][i % 2], upper) + weight(logits.at[0][i / 2][2 + i % 2], lower);
    }
  }

  ATTN_DETAIL_DEVICE void finish(Head head, std::int32_t first, const Sums& sums) const {
    const auto slot = [](int of_warp, int key) {
      return BlockSites::kEnd + (of_warp * Tiles::kKeys + key) * 8;
    };
    ATTN_DETAIL_GPU_UNROLL
    for (int i = 0; i < Tiles::kKeys / 4; ++i) {
      const double sum = sum_lanes<4, 16>(sums[i]);
      if (lane() < 4) simt::store_shared(slot(warp(), Logits<Tiles>::column(i / 2) + i % 2), sum);
    }
    simt::sync_block();
    if (simt::thread() >= smaller<std::int64_t>(Tiles::kKeys, mass.extent(2) - first)) return;
    double total = miscounted(inputs.call.source, head) ? kNotANumber : 0;
    for (int other = 0; other < kThreads / kWarp; ++other)
      total += simt::load_shared<double>(slot(other, simt::thread()));
    *mass.at(inputs.call.local(head.batch), head.kv_head, first + simt::thread()) =
        static_cast<float>(total / inputs.call.group());
  }
};

}  // namespace attn::detail::gpu
