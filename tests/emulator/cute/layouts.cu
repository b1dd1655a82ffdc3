#include "layouts.hpp"

#include <cute/tensor.hpp>

namespace {

template <class Layout, int Values>
void tabulate(int (&table)[32][Values], int units_per_value = 1) {
  for (int lane = 0; lane < 32; ++lane) {
    for (int i = 0; i < Values; ++i) table[lane][i] = Layout{}(lane, i * units_per_value) / units_per_value;
  }
}

template <class Operation>
MmaLayout mma_layout() {
  using Traits = cute::MMA_Traits<Operation>;
  MmaLayout layout{};
  tabulate<typename Traits::ALayout>(layout.a);
  tabulate<typename Traits::BLayout>(layout.b);
  tabulate<typename Traits::CLayout>(layout.c);
  return layout;
}

template <class Operation>
LdmatrixLayout ldmatrix_layout() {
  using Traits = cute::Copy_Traits<Operation>;
  constexpr int kBits = 16;  // CuTe describes copies bit by bit.
  LdmatrixLayout layout{};
  tabulate<typename Traits::SrcLayout>(layout.named, kBits);
  tabulate<typename Traits::DstLayout>(layout.received, kBits);
  return layout;
}

}  // namespace

MmaLayout cute_bf16_mma() { return mma_layout<cute::SM80_16x8x16_F32BF16BF16F32_TN>(); }
MmaLayout cute_f16_mma() { return mma_layout<cute::SM80_16x8x16_F32F16F16F32_TN>(); }

LdmatrixLayout cute_ldmatrix(bool transposed) {
  return transposed ? ldmatrix_layout<cute::SM75_U16x8_LDSM_T>() : ldmatrix_layout<cute::SM75_U32x4_LDSM_N>();
}
