#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/dropout.hpp"
#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/site.hpp"
#include "attn/core/slopes.hpp"
#include "attn/cuda/dropping.hpp"
#include "attn/cuda/gradient_inputs.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/tiling.hpp"

namespace attn::detail::gpu {

/// Whose tokens a block holds, as the rows of its fragments. The others pass, as columns.
enum class Held : std::uint8_t { Queries, Keys };

/// One step of a block.
struct Meeting {
  Head head;
  Run rows;
  Run columns;
  bool full;  ///< both runs fill their tiles, and the mask hides nothing
};

/// What a step needs to know of its tokens, kept in shared memory from `Base`, and the arithmetic between its
/// products.
template <class Tiles, class C, Held Side, int Base>
class GradientSites {
 public:
  /// A key has only a position.
  struct alignas(16) Token {
    std::int32_t position;
    float delta;
    Shift shift;  ///< an empty row's peak is infinity
  };

  /// For each row tile, a bit for each weight that dropout keeps.
  using Kept = Packet<std::uint32_t, Tiles::kRowTiles>;

  static constexpr bool kHoldsKeys = Side == Held::Keys;
  static constexpr int kColumnsBase = Base + Tiles::kRows * 16;
  static constexpr int kStatesBase = kColumnsBase + Tiles::kKeys * 16;
  static constexpr int kQueries = kHoldsKeys ? Tiles::kKeys : Tiles::kRows;
  static constexpr int kEnd = kStatesBase + (kDrops<C> ? kQueries * 8 : 0);

  /// While `repairs`, each delta counts as 0, and no shift is read.
  ATTN_DETAIL_DEVICE static void store_queries(const GradientInputs<C>& inputs, Head head, Run run,
                                               bool repairs) {
    static_assert(kQueries <= Tiles::kThreads);
    if (simt::thread() >= kQueries) return;
    const Site site = inputs.call.query_site(head.batch, run.head, run.index(simt::thread()));
    const float lse = *inputs.lse.at(site.batch, site.head, site.q_index);
    Token token{site.q_pos, repairs ? 0 : *inputs.deltas.at(site.batch, site.head, site.q_index), {lse, 0}};
    if (lse == -kInfinity<float>) token.shift.peak = kInfinity<float>;
    if (!repairs && is_coarse(lse)) token.shift = *inputs.shifts.at(site.batch, site.head, site.q_index);
    simt::store_shared((kHoldsKeys ? kColumnsBase : Base) + simt::thread() * 16, token);
    if constexpr (kDrops<C>)
      simt::store_shared(kStatesBase + simt::thread() * 8, inputs.call.dropout.row(site));
  }

  ATTN_DETAIL_DEVICE static void store_keys(const C& call, Head head, Run run) {
    if (simt::thread() >= (kHoldsKeys ? Tiles::kRows : Tiles::kKeys)) return;
    simt::store_shared((kHoldsKeys ? Base : kColumnsBase) + simt::thread() * 16,
                       Token{call.source.position(head, run.index(simt::thread())), 0, {}});
  }

  ATTN_DETAIL_DEVICE static Token query(int place) {
    return simt::load_shared<Token>((kHoldsKeys ? kColumnsBase : Base) + place * 16);
  }
  ATTN_DETAIL_DEVICE static Token key(int place) {
    return simt::load_shared<Token>((kHoldsKeys ? Base : kColumnsBase) + place * 16);
  }

  /// Turns Q K^T into final logits, with minus infinity for what is hidden, and grad_out V^T into the loss's
  /// derivative by each logit, over its weight. That is then multiplied by `pick(slopes)`.
  template <class Pick>
  ATTN_DETAIL_DEVICE static Kept differentiate(const GradientInputs<C>& inputs, const Meeting& step,
                                               const Pick& pick, Logits<Tiles>& logits,
                                               Logits<Tiles>& grads) {
    const C& call = inputs.call;
    Kept kept;
    ATTN_DETAIL_GPU_UNROLL
    for (int m = 0; m < Tiles::kRowTiles; ++m) {
      const std::uint32_t seen = step.full ? ~0U : visible(call, step, m);
      kept.at[m] = undropped(call, m);
      ATTN_DETAIL_GPU_UNROLL
      for (int bit = 0; bit < kBits; ++bit) {
        const Pair pair = pair_of(m, bit);
        float& logit = logits.at[m][bit / 4][bit % 4];
        float& grad = grads.at[m][bit / 4][bit % 4];
        logit = simt::multiply(logit, inputs.scale);
        grad = ((kept.at[m] >> bit & 1U) != 0 ? grad * dropout_gain(call) : 0) - query(pair.query).delta;
        if constexpr (!decltype(call.modifiers)::kNone) {
          // An overflow must show as NaN, not pass for a hidden key.
          const auto slopes = slopes_of(call.modifiers, std::fma(logit, 0.0F, logit), site(step, pair));
          logit = slopes.logit;
          grad *= pick(slopes);
        }
        if ((seen >> bit & 1U) == 0) logit = -kInfinity<float>;
      }
    }
    return kept;
  }

  /// Turns those logits into weights, with dropout's zeros and without its gain, and completes `grads`.
  ATTN_DETAIL_DEVICE static void weigh(const Kept& kept, Logits<Tiles>& logits, Logits<Tiles>& grads) {
    ATTN_DETAIL_GPU_UNROLL
    for (int m = 0; m < Tiles::kRowTiles; ++m) {
      ATTN_DETAIL_GPU_UNROLL
      for (int bit = 0; bit < kBits; ++bit) {
        const Shift shift = query(pair_of(m, bit).query).shift;
        float& logit = logits.at[m][bit / 4][bit % 4];
        float& grad = grads.at[m][bit / 4][bit % 4];
        const float gap = logit - shift.peak;
        const float power = simt::exp2(std::fma(gap > 0 ? 0 : gap, kLog2E, -shift.log2_total));
        const float weight = logit == -kInfinity<float> ? 0 : power;
        grad = weight == 0 ? 0 : weight * grad;
        logit = (kept.at[m] >> bit & 1U) != 0 ? weight : 0;
      }
    }
  }

 private:
  /// A lane's elements in one row tile. Bit 4n + i is `at[m][n][i]`.
  static constexpr int kBits = Tiles::kKeys / 2;
  static_assert(kBits <= 32);

  /// Places in the two tiles.
  struct Pair {
    int query;
    int key;
  };

  ATTN_DETAIL_DEVICE static Pair pair_of(int m, int bit) {
    const int row = Tiles::first_row() + Logits<Tiles>::row(m, bit / 2 % 2 * (Tiles::kRows > 8 ? 1 : 0));
    const int column = Logits<Tiles>::column(bit / 4) + bit % 2;
    return kHoldsKeys ? Pair{column, row} : Pair{row, column};
  }

  ATTN_DETAIL_DEVICE static Site site(const Meeting& step, Pair pair) {
    const Run& queries = kHoldsKeys ? step.columns : step.rows;
    const Run& keys = kHoldsKeys ? step.rows : step.columns;
    return {step.head.batch,        queries.head,
            step.head.kv_head,      query(pair.query).position,
            key(pair.key).position, queries.index(pair.query),
            keys.index(pair.key)};
  }

  /// As a loop, a large mask or the generator costs little code and few registers.
  template <class Test>
  ATTN_DETAIL_DEVICE static std::uint32_t bits_where(int m, const Test& test) {
    std::uint32_t bits = 0;
    ATTN_DETAIL_GPU_ROLL
    for (int n = 0; n < kBits / 4; ++n) {
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < 4; ++i) bits |= (test(pair_of(m, 4 * n + i)) ? 1U << i : 0U) << (4 * n);
    }
    return bits;
  }

  ATTN_DETAIL_DEVICE static std::uint32_t visible(const C& call, const Meeting& step, int m) {
    return bits_where(m, [&](Pair pair) {
      const bool is_kept = call.mask(site(step, pair));
      return is_kept && (kHoldsKeys ? pair.key : pair.query) < step.rows.count &&
             (kHoldsKeys ? pair.query : pair.key) < step.columns.count;
    });
  }

  ATTN_DETAIL_DEVICE static std::uint32_t undropped([[maybe_unused]] const C& call, [[maybe_unused]] int m) {
    if constexpr (kDrops<C>) {
      if (call.dropout.drops()) {
        return bits_where(m, [&](Pair pair) {
          return call.dropout.keeps(simt::load_shared<std::uint64_t>(kStatesBase + pair.query * 8),
                                    key(pair.key).position);
        });
      }
    }
    return ~0U;
  }
};

}  // namespace attn::detail::gpu
