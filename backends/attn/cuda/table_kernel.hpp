#pragma once

#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/shape.hpp"
#include "attn/core/slopes.hpp"
#include "attn/core/view.hpp"
#include "attn/cuda/gradient_sweep.hpp"
#include "attn/cuda/softmax.hpp"

namespace attn::detail::gpu {

/// What the gradients of a tile's logits are summed by.
enum class SumBy : std::uint8_t {
  Site,      ///< for a bias with an entry for each query and key
  Query,     ///< for one that is broadcast along the keys
  Key,       ///< for one that is broadcast along the queries alone
  Distance,  ///< for T5
};

/// Cuts `count` things into shares of `each`.
struct Shares {
  std::int32_t count;
  std::int32_t each;

  ATTN_HD std::int32_t shares() const { return static_cast<std::int32_t>(ceil_div(count, each)); }

  /// Takes one share's number off a block's.
  ATTN_HD Span take(std::int32_t& block) const {
    const std::int32_t begin = block % shares() * each;
    block /= shares();
    return {begin, begin + smaller(each, count - begin)};
  }
};

/// Which block takes which tiles, so that no two add to one entry, and where they add. The entries start at
/// 0.
struct TableTask {
  SumBy by;
  Shares sequences;
  Shares heads;
  Shares query_tiles;
  Shares key_tiles;
  View<float, Device> sites = {};  ///< for `Site`, with a stride of 0 along the axes that are summed
  View<double, Device> sums = {};  ///< else [batch, heads, share of the query tiles or 1, entry]
};

/// The gradient of a bias or of T5's table. It forms the logits' gradients once more, and sums each tile from
/// shared memory in a fixed order.
template <class Tiles, class C>
struct TableKernel {
  using Sweep = GradientSweep<Tiles, C, Held::Queries>;
  using BlockSites = typename Sweep::BlockSites;

  /// Odd, so that a column lies in different banks.
  static constexpr int kPitch = Tiles::kKeys + 1;

  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kResidentBlocks = Tiles::kResidentBlocks;
  static constexpr int kSharedBytes = Sweep::kEnd + Tiles::kRows * kPitch * 4;

  GradientInputs<C> inputs;
  TableTask task;

  std::int64_t blocks() const {
    return std::int64_t{task.sequences.shares()} * task.heads.shares() * task.query_tiles.shares() *
           task.key_tiles.shares();
  }

  ATTN_DETAIL_DEVICE void operator()() const {
    std::int32_t block = simt::block();
    const Span key_tiles = task.key_tiles.take(block);
    const Span query_tiles = task.query_tiles.take(block);
    const Span heads = task.heads.take(block);
    const Span sequences = task.sequences.take(block);
    const auto queries = static_cast<std::int32_t>(inputs.call.problem.queries);
    for (std::int32_t batch = sequences.begin; batch < sequences.end; ++batch) {
      for (std::int32_t head = heads.begin; head < heads.end; ++head) {
        for (std::int32_t tile = query_tiles.begin; tile < query_tiles.end; ++tile)
          sweep({batch, head / inputs.call.group()}, Run::cut(head, queries, tile, Tiles::kRows), key_tiles);
      }
    }
  }

 private:
  /// One thread's sums for the two distances at which T5's table ends. Most tiles add to nothing else.
  struct Ends {
    double least = 0;
    double most = 0;
  };

  ATTN_DETAIL_DEVICE static int offset(int row, int column) {
    return Sweep::kEnd + (row * kPitch + column) * 4;
  }
  ATTN_DETAIL_DEVICE static float staged(int row, int column) {
    return simt::load_shared<float>(offset(row, column));
  }

  ATTN_DETAIL_DEVICE double* sums(Head head, Run rows) const {
    const std::int32_t share =
        task.by == SumBy::Distance ? rows.first / Tiles::kRows / task.query_tiles.each : 0;
    return task.sums.at(head.batch, rows.head, share);
  }

  ATTN_DETAIL_DEVICE void sweep(Head head, Run rows, Span tiles) const {
    Sweep::hold(inputs, head, rows);
    BlockSites::store_queries(inputs, head, rows, false);
    Ends ends;
    const auto pick = [&](const Slopes<float>& slopes) {
      return task.by == SumBy::Distance ? slopes.by_t5 : slopes.by_bias;
    };
    const auto take = [&](const Meeting& step, Logits<Tiles>& logits, Logits<Tiles>& grads,
                          auto /*release*/) {
      BlockSites::weigh(BlockSites::differentiate(inputs, step, pick, logits, grads), logits, grads);
      stage(grads);
      simt::sync_block();
      if (task.by == SumBy::Distance) return add_by_distance(step, ends);
      add_to_bias(step);
    };
    const PassingKeys<Tiles::kKeys> keys{inputs.call.source.count(head)};
    Sweep::run(inputs, keys, {tiles.begin, smaller(tiles.end, keys.tiles())}, take);
    if (task.by == SumBy::Distance) add_ends(sums(head, rows), ends);
    simt::sync_block();  // the rows are used up
  }

  ATTN_DETAIL_DEVICE static void stage(const Logits<Tiles>& grads) {
    if (Tiles::first_channel() > 0) return;
    ATTN_DETAIL_GPU_UNROLL
    for (int row = 0; row < smaller(2 * Tiles::kRowTiles, Tiles::kRows / 8); ++row) {
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < Tiles::kKeys / 4; ++i) {
        simt::store_shared(offset(Tiles::first_row() + Logits<Tiles>::row(row / 2, row % 2),
                                  Logits<Tiles>::column(i / 2) + i % 2),
                           element(grads, row, i));
      }
    }
  }

  ATTN_DETAIL_DEVICE void add_to_bias(const Meeting& step) const {
    if (task.by == SumBy::Site) {
      const int column = simt::thread() % Tiles::kKeys;
      if (column >= step.columns.count) return;
      for (int row = simt::thread() / Tiles::kKeys; row < step.rows.count; row += kThreads / Tiles::kKeys) {
        *task.sites.at(step.head.batch, step.rows.head, step.rows.first + row, step.columns.first + column) +=
            staged(row, column);
      }
      return;
    }
    const bool by_query = task.by == SumBy::Query;
    const Run own = by_query ? step.rows : step.columns;
    if (simt::thread() >= own.count) return;
    double sum = 0;
    for (int other = 0; other < (by_query ? step.columns : step.rows).count; ++other)
      sum += by_query ? staged(simt::thread(), other) : staged(other, simt::thread());
    sums(step.head, step.rows)[own.first + simt::thread()] += sum;
  }

  /// Whether both runs' positions rise in steps of 1, so that each diagonal has a distance of its own.
  ATTN_DETAIL_DEVICE static bool is_regular(const Meeting& step) {
    const std::int64_t first_query = BlockSites::query(0).position;
    const std::int64_t first_key = BlockSites::key(0).position;
    bool regular = lane() >= step.columns.count || BlockSites::key(lane()).position == first_key + lane();
    static_assert(Tiles::kKeys <= kWarp);
    for (int row = lane(); row < step.rows.count; row += kWarp)
      regular = regular && BlockSites::query(row).position == first_query + row;
    return simt::ballot(!regular) == 0;
  }

  ATTN_DETAIL_DEVICE void add_by_distance(const Meeting& step, Ends& ends) const {
    const auto reach = static_cast<std::int32_t>(task.sums.extent(3) / 2);
    double* const middle = sums(step.head, step.rows) + reach;
    const auto distance_at = [](int row, int column) {
      return BlockSites::query(row).position - BlockSites::key(column).position;
    };
    const auto add = [&](std::int32_t distance, double value) {
      ends.least += distance <= -reach ? value : 0;
      ends.most += distance >= reach ? value : 0;
      if (distance > -reach && distance < reach) middle[distance] += value;
    };
    const int rows = step.rows.count;
    const int columns = step.columns.count;
    if (is_regular(step)) {
      for (int diagonal = simt::thread() + 1 - columns; diagonal < rows; diagonal += kThreads) {
        const int first = larger(0, -diagonal);
        double sum = 0;
        for (int column = first; column < smaller(columns, rows - diagonal); ++column)
          sum += staged(column + diagonal, column);
        add(distance_at(first + diagonal, first), sum);
      }
      return;
    }
    // Any two sites may share a distance, so each thread searches the tile for those that are its own.
    for (int row = 0; row < rows; ++row) {
      for (int column = 0; column < columns; ++column) {
        const std::int32_t distance = distance_at(row, column);
        if (static_cast<std::uint32_t>(distance) % kThreads == static_cast<std::uint32_t>(simt::thread()))
          add(distance, staged(row, column));
      }
    }
  }

  ATTN_DETAIL_DEVICE void add_ends(double* table, Ends own) const {
    const Ends of_warp{sum_lanes<1, 16>(own.least), sum_lanes<1, 16>(own.most)};
    for (int turn = 0; turn < kThreads / kWarp; ++turn) {
      if (simt::thread() == turn * kWarp) {
        table[0] += of_warp.least;
        table[task.sums.extent(3) - 1] += of_warp.most;
      }
      simt::sync_block();
    }
  }
};

}  // namespace attn::detail::gpu
