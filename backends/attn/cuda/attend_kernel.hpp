#pragma once

#include <concepts>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/source.hpp"
#include "attn/cuda/destination.hpp"
#include "attn/cuda/dropping.hpp"
#include "attn/cuda/float_cores.hpp"
#include "attn/cuda/plan.hpp"
#include "attn/cuda/readers.hpp"
#include "attn/cuda/shared_tile.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/sites.hpp"
#include "attn/cuda/softmax.hpp"
#include "attn/cuda/walk.hpp"

namespace attn::detail::gpu {

/// The one attention loop, after Dao, "FlashAttention-2", 2023, arXiv:2307.08691. A block takes some query
/// rows through one part of a head's keys. Prefill, decode and fp32 differ in their tiling alone.
template <class Tiles, class C>
struct AttendKernel {
  using Q = SharedTile<Tiles, Tiles::kRows, 0>;
  using K = SharedTile<Tiles, Tiles::kKeys, Q::kEnd>;
  using V = SharedTile<Tiles, Tiles::kKeys, K::kEnd>;
  using WarpSoftmax = Softmax<Tiles, V::kEnd>;
  using BlockSites = Sites<Tiles, WarpSoftmax::kEnd>;
  using BlockDropping = Dropping<Tiles, C, BlockSites, BlockSites::kEnd>;

  struct alignas(16) Task {
    Head head;
    std::int32_t count;
    std::int32_t part;
  };

  // At size 128, the two products' accumulators alone take three quarters of a thread's registers.
  using OwnTask = Parked<Task, BlockDropping::kEnd>;
  using OwnQueries = Parked<QueryBlock, OwnTask::kEnd>;
  using OwnKeys = Parked<EvenRows<typename C::Value>, OwnQueries::kEnd>;
  using OwnValues = Parked<EvenRows<typename C::Value>, OwnKeys::kEnd>;

  static constexpr int kThreads = Tiles::kThreads;
  /// Four blocks would leave too few registers for decoding codes.
  static constexpr int kResidentBlocks = smaller(Tiles::kResidentBlocks, KeyReader<C>::kHasCodes ? 3 : 4);
  static constexpr int kSharedBytes = OwnValues::kEnd;

  Inputs<C> inputs;
  Destination<typename C::Value> destination;
  Scaling scaling;
  Folding folding;
  Splitting splitting;

  std::int64_t blocks() const {
    return inputs.call.problem.batch * folding.blocks() * inputs.call.problem.kv_heads *
           destination.parts.count;
  }

  ATTN_DETAIL_DEVICE void operator()() const {
    begin();
    WarpSoftmax softmax;
    sweep(softmax);
    finish(softmax);
  }

 private:
  ATTN_DETAIL_DEVICE static Head head() { return OwnTask::get().head; }
  ATTN_DETAIL_DEVICE static std::int32_t first_key(std::int32_t tile) { return tile * Tiles::kKeys; }
  ATTN_DETAIL_DEVICE static int keys_in(std::int32_t tile) {
    return smaller(int{Tiles::kKeys}, OwnTask::get().count - first_key(tile));
  }

  /// Finds this block's share, and starts loading its queries.
  ATTN_DETAIL_DEVICE void begin() const {
    const C& call = inputs.call;
    const auto kv_heads = static_cast<std::int32_t>(call.problem.kv_heads);
    const auto per_head = static_cast<std::int32_t>(folding.blocks());
    const std::int32_t index = simt::block() / destination.parts.count;
    const Head own{call.first_sequence + index / kv_heads / per_head, index % kv_heads};
    const QueryBlock block = folding.block(own.kv_head, index / kv_heads % per_head);
    Q::load(QueryReader<C>{call, call.local(own.batch), block}, 0, block.rows());
    BlockSites::store_rows(call, own, block, [](Site /*site*/) { return 0.0F; });
    BlockDropping::store_rows(call, own, block);
    if (simt::thread() == 0) {
      const std::int32_t count = call.source.count(own);
      OwnTask::set({own, count, simt::block() % destination.parts.count});
      OwnQueries::set(block);
      if (count > 0) OwnKeys::set(KeyReader<C>{inputs, own}.even());
      if (count > 0) OwnValues::set(ValueReader<C>{call, own}.even());
    }
    simt::sync_block();
  }

  /// V loads during the first product, and the next K during the softmax and the second.
  ATTN_DETAIL_DEVICE void sweep(WarpSoftmax& softmax) const {
    const C& call = inputs.call;
    const auto dim = static_cast<int>(call.problem.dim);
    const auto value_dim = static_cast<int>(call.problem.value_dim);
    const auto classify = [&](std::int32_t first, std::int32_t last) {
      const Coverage cover =
          coverage(call, head(), OwnQueries::get(), {first_key(first), first_key(last) + keys_in(last) - 1});
      return cover == Coverage::Full && keys_in(last) < Tiles::kKeys ? Coverage::Partial : cover;
    };
    const auto load_keys = [&](Step step) {
      if (!step.exists()) return;
      K::load(KeyReader<C>{inputs, head()}, OwnKeys::get(), first_key(step.tile), keys_in(step.tile));
    };
    // fp32 has no tiling for decode, so most of its warps may be without rows.
    const bool busy =
        !std::same_as<typename C::Value, float> || Tiles::first_row() < OwnQueries::get().rows();

    Walk walk(splitting.tiles(OwnTask::get().count, OwnTask::get().part, Tiles::kKeys));
    Step step = walk.next(classify);
    load_keys(step);
    while (step.exists()) {
      const Step next = walk.next(classify);
      const bool plain = decltype(call.modifiers)::kNone && step.full && scaling.deferred;

      simt::wait_copies<0>();
      simt::sync_block();  // K has come, and the last V and key sites are used up
      V::load(ValueReader<C>{call, head()}, OwnValues::get(), first_key(step.tile), keys_in(step.tile));
      if (!plain || kDrops<C>) BlockSites::store_keys(call, head(), first_key(step.tile), keys_in(step.tile));
      Logits<Tiles> logits{};
      if (busy) Products<Tiles>::template multiply_keys<Q, K>(logits, dim);

      simt::wait_copies<0>();
      simt::sync_block();  // V has come, and K is used up
      load_keys(next);
      if (busy) {
        if (!plain)
          BlockSites::apply(call, head(), OwnTask::get().count, scaling.early, step.full, keys_in(step.tile),
                            logits);
        const auto weights = softmax.weigh(logits, scaling.late_log2, plain,
                                           [&](Logits<Tiles>& all) { BlockDropping::apply(call, all); });
        Products<Tiles>::template multiply_values<V>(softmax.sums, weights, dim, value_dim);
      }
      step = next;
    }
    simt::wait_copies<0>();  // for Q, if no tile did
  }

  ATTN_DETAIL_DEVICE void finish(WarpSoftmax& softmax) const {
    const Task task = OwnTask::get();
    const bool spoiled = miscounted(inputs.call.source, task.head);
    const int rows = OwnQueries::get().rows() - Tiles::first_row();
    ATTN_DETAIL_GPU_UNROLL
    for (int row = 0; row < WarpSoftmax::kLaneRows; ++row) {
      const Denominator denominator =
          softmax.normalise(row, scaling.late, dropout_gain(inputs.call), spoiled);
      const auto site = BlockSites::row(row / 2, row % 2);
      if (Logits<Tiles>::row(row / 2, row % 2) < rows) {
        destination.write(inputs.call.problem, {inputs.call.local(task.head.batch), site.head, site.index},
                          task.part, denominator, softmax.sums.at[row / 2], row % 2,
                          Tiles::first_channel() + Logits<Tiles>::column(0));
      }
    }
  }
};

}  // namespace attn::detail::gpu
