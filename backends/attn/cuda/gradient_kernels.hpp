#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/slopes.hpp"
#include "attn/core/source.hpp"
#include "attn/cuda/gradient_sums.hpp"
#include "attn/cuda/gradient_sweep.hpp"
#include "attn/cuda/readers.hpp"
#include "attn/cuda/row_repair.hpp"

// Each gradient's sums stay in one block's registers, so none needs an atomic. The price is that both kernels
// form the logits and their gradients: seven products, where Dao's "FlashAttention-2" has five.

namespace attn::detail::gpu {

/// The gradients of rotated queries and keys stay in float until they are turned back.
template <class C>
using Unturned = View<std::conditional_t<Inputs<C>::kMayRotate, float, typename C::Value>, Device>;

/// A block holds some queries of one head, and writes their gradient.
template <class Tiles, class C>
struct QueryGradientKernel {
  using Sweep = GradientSweep<Tiles, C, Held::Queries>;
  using BlockSites = typename Sweep::BlockSites;

  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kResidentBlocks = Tiles::kResidentBlocks;
  static constexpr int kSharedBytes = Sweep::kEnd;

  GradientInputs<C> inputs;
  Unturned<C> grad_q;
  Folding folding;

  /// Makes this a pass for `RowRepair`, which most blocks leave at once. The choice is made at run time, so
  /// that it sees the very same logits.
  bool repairs;

  std::int64_t blocks() const {
    return inputs.call.problem.batch * folding.blocks() * inputs.call.problem.kv_heads;
  }

  ATTN_DETAIL_DEVICE void operator()() const {
    const C& call = inputs.call;
    const Place at = place_of(simt::block(), folding.blocks(), call.problem.kv_heads);
    const Head head{at.batch, at.token};
    const Run rows = Run::of(folding.block(head.kv_head, at.head));
    if (repairs && !RowRepair<Tiles>::is_needed(inputs, head.batch, rows)) return;
    Sweep::hold(inputs, head, rows);
    BlockSites::store_queries(inputs, head, rows, repairs);

    GradientSums<Tiles> sums;
    RowRepair<Tiles> repair;
    const auto pick = [&](const Slopes<float>& slopes) { return repairs ? 1 : slopes.by_product; };
    const auto take = [&](const Meeting& step, Logits<Tiles>& logits, Logits<Tiles>& grads,
                          auto /*release*/) {
      const auto kept = BlockSites::differentiate(inputs, step, pick, logits, grads);
      if (repairs) return repair.add(logits, grads);
      BlockSites::weigh(kept, logits, grads);
      if (!step.full) Sweep::clean_columns(call.problem);
      sums.template add<typename Sweep::Columns>(grads, static_cast<int>(call.problem.dim));
    };
    const PassingKeys<Tiles::kKeys> keys{call.source.count(head)};
    Sweep::run(inputs, keys, {0, keys.tiles()}, take);

    if (repairs) return repair.write(inputs, head.batch, rows);
    sums.write(grad_q, head.batch, rows, miscounted(call.source, head) ? kNotANumber : inputs.scale);
  }
};

/// A block holds some keys, takes the queries of their whole group past them, and writes the gradients of K
/// and V.
template <class Tiles, class C>
struct KeyGradientKernel {
  using Sweep = GradientSweep<Tiles, C, Held::Keys>;
  using BlockSites = typename Sweep::BlockSites;

  static constexpr int kThreads = Tiles::kThreads;
  static constexpr int kResidentBlocks = Tiles::kResidentBlocks;
  static constexpr int kSharedBytes = Sweep::kEnd;

  GradientInputs<C> inputs;
  Unturned<C> grad_k;
  View<typename C::Value, Device> grad_v;
  PassingQueries queries;

  ATTN_HD std::int64_t tiles() const { return ceil_div(inputs.call.problem.keys, Tiles::kRows); }
  std::int64_t blocks() const { return inputs.call.problem.batch * tiles() * inputs.call.problem.kv_heads; }

  ATTN_DETAIL_DEVICE void operator()() const {
    const C& call = inputs.call;
    const Problem& p = call.problem;
    // The first keys come first: under a causal mask they have the most work.
    const Place at = place_of(simt::block(), tiles(), p.kv_heads);
    const Head head{at.batch, at.token};
    const Run rows = Run::cut(head.kv_head, call.source.count(head), at.head, Tiles::kRows);

    GradientSums<Tiles> key_sums;
    GradientSums<Tiles> value_sums;
    const auto pick = [](const Slopes<float>& slopes) { return slopes.by_product; };
    const auto take = [&](const Meeting& step, Logits<Tiles>& logits, Logits<Tiles>& grads, auto release) {
      BlockSites::weigh(BlockSites::differentiate(inputs, step, pick, logits, grads), logits, grads);
      if (!step.full) Sweep::clean_columns(p);
      value_sums.template add<typename Sweep::ColumnPartners>(logits, static_cast<int>(p.value_dim));
      release();
      key_sums.template add<typename Sweep::Columns>(grads, static_cast<int>(p.dim));
    };
    if (rows.count > 0) {
      Sweep::hold(inputs, head, rows);
      BlockSites::store_keys(call, head, rows);
      Sweep::run(inputs, queries, {0, queries.tiles()}, take);
    }

    const Run slots = Run::cut(head.kv_head, static_cast<std::int32_t>(p.keys), at.head, Tiles::kRows);
    const bool spoiled = miscounted(call.source, head);
    key_sums.write(grad_k, head.batch, slots, spoiled ? kNotANumber : inputs.scale);
    value_sums.write(grad_v, head.batch, slots, spoiled ? kNotANumber : dropout_gain(call));
  }
};

}  // namespace attn::detail::gpu
