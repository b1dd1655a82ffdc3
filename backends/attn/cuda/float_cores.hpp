#pragma once

#include <cmath>
#include <concepts>
#include <type_traits>

#include "attn/core/macros.hpp"
#include "attn/cuda/shared_tile.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/tensor_cores.hpp"
#include "attn/cuda/tiling.hpp"

namespace attn::detail::gpu {

/// A warp's two products for fp32, which tensor cores would round to 10 bits. They fill the same fragments as
/// `TensorCores`, so the rest of the kernel serves both.
template <class Tiles>
struct FloatCores {
  /// Short runs are summed in float and joined in double, so that rounding does not build up over many keys.
  using Sum = double;
  using Sums = Fragment<Sum, 1, Tiles::kWarpChannels>;
  static constexpr int kWeightExponent = 0;

  /// logits += Q K^T. If Q has only 8 rows, the other 8 repeat them.
  template <class Q, class K>
  ATTN_DETAIL_DEVICE static void multiply_keys(Logits<Tiles>& logits, int dim) {
    const int query_row = Q::offset(Tiles::first_row() + Sums::row(0, 0), 0);
    const int key_rows[2] = {K::offset(Sums::column(0), 0), K::offset(Sums::column(0) + 1, 0)};
    ATTN_DETAIL_GPU_ROLL
    for (int first = 0; first < dim; first += K::kRunChannels) {
      Logits<Tiles> run{};
      ATTN_DETAIL_GPU_ROLL
      for (int chunk = first / 4; 4 * chunk < smaller(dim, first + K::kRunChannels); ++chunk) {
        const Four queries[2] = {simt::load_shared<Four>(Q::moved(query_row, 0, chunk)),
                                 simt::load_shared<Four>(Q::moved(query_row, 8 % Q::kRows, chunk))};
        ATTN_DETAIL_GPU_UNROLL
        for (int column = 0; column < Tiles::kKeys / 4; ++column) {
          const auto key = simt::load_shared<Four>(K::moved(key_rows[column % 2], column / 2 * 8, chunk));
          add_dot(run.at[0][column / 2][column % 2], queries[0], key);
          add_dot(run.at[0][column / 2][column % 2 + 2], queries[1], key);
        }
      }
      drain(run, logits);
    }
  }

  using Weights = Logits<Tiles>;
  ATTN_DETAIL_DEVICE static Weights weights(const Logits<Tiles>& wide) { return wide; }

  /// sums += weights V. The four lanes that share a row take turns to hand round two keys' weights.
  template <class V>
  ATTN_DETAIL_DEVICE static void multiply_values(Sums& sums, const Weights& weights, int dim, int value_dim) {
    // A tiny head's logits are nearly exact, so its allowance is a few roundings in all.
    const bool short_runs = dim < 16;
    Fragment<float, 1, Tiles::kWarpChannels> run{};
    ATTN_DETAIL_GPU_UNROLL
    for (int n = 0; n < Tiles::kKeys / 8; ++n) {
      ATTN_DETAIL_GPU_ROLL
      for (int holder = 0; holder < 4; ++holder) {
        float weight[4];
        ATTN_DETAIL_GPU_UNROLL
        for (int i = 0; i < 4; ++i) weight[i] = simt::shuffle(weights.at[0][n][i], (lane() & ~3) | holder);
        add_value<V>(run, 8 * n + 2 * holder, weight[0], weight[2], value_dim);
        add_value<V>(run, 8 * n + 2 * holder + 1, weight[1], weight[3], value_dim);
        if (short_runs) drain(run, sums);
      }
    }
    drain(run, sums);
  }

 private:
  static_assert(Tiles::kRowTiles == 1);
  using Four = Packet<float, 4>;

  ATTN_DETAIL_DEVICE static void add_dot(float& sum, const Four& a, const Four& b) {
    ATTN_DETAIL_GPU_UNROLL
    for (int i = 0; i < 4; ++i) sum = std::fma(a.at[i], b.at[i], sum);
  }

  template <class V, class Run>
  ATTN_DETAIL_DEVICE static void add_value(Run& run, int key, float upper, float lower, int value_dim) {
    const int row = V::offset(key, lane() / 2 % 2) + lane() % 2 * 8;
    ATTN_DETAIL_GPU_UNROLL
    for (int c = 0; c < Run::kColumnTiles; ++c) {
      const int channel = Tiles::first_channel() + 8 * c;
      if (c % 4 == 0 && channel >= value_dim) break;
      const auto value = simt::load_shared<Packet<float, 2>>(V::moved(row, 0, channel / 4));
      ATTN_DETAIL_GPU_UNROLL
      for (int i = 0; i < 4; ++i)
        run.at[0][c][i] = std::fma(i < 2 ? upper : lower, value.at[i % 2], run.at[0][c][i]);
    }
  }

  template <class Run, class Total>
  ATTN_DETAIL_DEVICE static void drain(Run& run, Total& total) {
    ATTN_DETAIL_GPU_UNROLL
    for (int i = 0; i < 4 * Run::kColumnTiles; ++i) {
      total.at[0][i / 4][i % 4] += run.at[0][i / 4][i % 4];
      run.at[0][i / 4][i % 4] = 0;
    }
  }
};

template <class Tiles>
using Products =
    std::conditional_t<std::same_as<typename Tiles::Value, float>, FloatCores<Tiles>, TensorCores<Tiles>>;

}  // namespace attn::detail::gpu
