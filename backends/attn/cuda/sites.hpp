#pragma once

#include <cmath>
#include <cstdint>

#include "attn/core/macros.hpp"
#include "attn/core/math.hpp"
#include "attn/core/site.hpp"
#include "attn/core/source.hpp"
#include "attn/cuda/plan.hpp"
#include "attn/cuda/shared_tile.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/tiling.hpp"

namespace attn::detail::gpu {

/// The scale, as the kernels apply it. Without modifiers a positive scale waits for the exponential, where it
/// costs nothing; then `late` is the scale and `early` is 1.
struct Scaling {
  float early;
  float late;
  float late_log2;  ///< `late` times log2(e)
  bool deferred;

  static Scaling of(double scale, bool has_modifiers) {
    constexpr double kExactLog2E = 1.4426950408889634;
    const auto rounded = static_cast<float>(scale);
    if (has_modifiers || !std::isnormal(rounded) || scale < 0) return {rounded, 1, kLog2E, false};
    return {1, rounded, static_cast<float>(scale * kExactLog2E), true};
  }
};

/// The sites of a block's rows and of a tile's keys, kept in shared memory from `Base` to spare registers,
/// and the step that runs policies over logits. Rows and keys beyond the last repeat it, so policies see only
/// real sites.
template <class Tiles, int Base>
class Sites {
 public:
  struct alignas(16) Row {
    std::int32_t head;
    std::int32_t index;
    std::int32_t position;
    float note;  ///< for the kernel's own use
  };

  static constexpr int kKeysBase = Base + Tiles::kRows * sizeof(Row);
  static constexpr int kEnd = kKeysBase + Tiles::kKeys * 2 * sizeof(std::int32_t);

  template <class C, class Note>
  ATTN_DETAIL_DEVICE static void store_rows(const C& call, Head head, QueryBlock block, const Note& note) {
    static_assert(Tiles::kRows <= Tiles::kThreads);
    if (simt::thread() >= Tiles::kRows) return;
    const int row = smaller(simt::thread(), block.rows() - 1);
    const Site site = call.query_site(head.batch, block.head(row), block.token(row));
    simt::store_shared(Base + simt::thread() * kRowBytes,
                       Row{site.head, site.q_index, site.q_pos, note(site)});
  }

  template <class C>
  ATTN_DETAIL_DEVICE static void store_keys(const C& call, Head head, std::int32_t first, int keys) {
    static_assert(Tiles::kKeys <= Tiles::kThreads);
    if (simt::thread() >= Tiles::kKeys) return;
    const std::int32_t index = first + smaller(simt::thread(), keys - 1);
    simt::store_shared(kKeysBase + simt::thread() * 8,
                       Packet<std::int32_t, 2>{{call.source.position(head, index), index}});
  }

  /// The site of one of this lane's rows.
  ATTN_DETAIL_DEVICE static Row row(int m, int half) {
    return simt::load_shared<Row>(Base + (Tiles::first_row() + Logits<Tiles>::row(m, half)) * kRowBytes);
  }

  /// The position and the index of each of two neighbouring keys.
  using KeyPair = Packet<std::int32_t, 4>;

  ATTN_DETAIL_DEVICE static KeyPair key_pair(int n) {
    return simt::load_shared<KeyPair>(kKeysBase + Logits<Tiles>::column(n) * 8);
  }

  /// Applies `scale` and the modifiers. Unless `full`, it then hides what the mask does, and all beyond
  /// `keys`. `count` is that of the whole head.
  template <class C>
  ATTN_DETAIL_DEVICE static void apply(const C& call, Head head, std::int32_t count, float scale, bool full,
                                       int keys, Logits<Tiles>& logits) {
    ATTN_DETAIL_GPU_UNROLL
    for (int m = 0; m < Tiles::kRowTiles; ++m) {
      const Row rows[2] = {row(m, 0), row(m, 1)};
      const std::uint32_t seen = full ? ~0U : visible(call, head, rows, keys);
      ATTN_DETAIL_GPU_UNROLL
      for (int n = 0; n < Logits<Tiles>::kColumnTiles; ++n) {
        const KeyPair pair = key_pair(n);
        ATTN_DETAIL_GPU_UNROLL
        for (int i = 0; i < 4; ++i) {
          float& logit = logits.at[m][n][i];
          logit = simt::multiply(logit, scale);
          // An overflow must show as NaN, not pass for a hidden key.
          logit = call.modifiers(std::fma(logit, 0.0F, logit), site(head, rows[i / 2], pair, i % 2),
                                 call.first_among(count));
          logit = (seen >> (4 * n + i) & 1U) != 0 ? logit : -kInfinity<float>;
        }
      }
    }
  }

 private:
  static constexpr int kRowBytes = sizeof(Row);

  ATTN_DETAIL_DEVICE static Site site(Head head, const Row& query, const KeyPair& pair, int key) {
    return {head.batch,       query.head,  head.kv_head,        query.position,
            pair.at[2 * key], query.index, pair.at[2 * key + 1]};
  }

  /// One bit for each logit of a row tile. As a loop, a large mask costs little code and few registers.
  template <class C>
  ATTN_DETAIL_DEVICE static std::uint32_t visible(const C& call, Head head, const Row (&rows)[2], int keys) {
    static_assert(Tiles::kKeys <= 64);
    std::uint32_t seen = 0;
    ATTN_DETAIL_GPU_ROLL
    for (int n = 0; n < Logits<Tiles>::kColumnTiles; ++n) {
      const KeyPair pair = key_pair(n);
      std::uint32_t four = 0;
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < 4; ++i) {
        const bool kept = call.mask(site(head, rows[i / 2], pair, i % 2));
        four |= kept && Logits<Tiles>::column(n) + i % 2 < keys ? 1U << i : 0U;
      }
      seen |= four << (4 * n);
    }
    return seen;
  }
};

}  // namespace attn::detail::gpu
