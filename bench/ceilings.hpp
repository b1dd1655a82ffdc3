#pragma once

#include <benchmark/benchmark.h>

#include <cstdint>

#include "attn/core/tensor.hpp"
#include "attn/cpu/cpu.hpp"

// What this machine can do at best: nothing but multiply-adds, and nothing but reads, on all cores.

namespace ceilings {

namespace simd = attn::detail::cpu;

/// Pieces of work, enough for every core to stay busy.
inline constexpr std::int64_t kPieces = 256;
inline constexpr std::int64_t kHeavy = 1 << 20;

/// Does `flops` fp32 operations. Twelve independent chains hide the latency of two pipes; with 32 registers,
/// 24 hide that of four.
inline void multiply_add(double flops) {
  constexpr int kChains = simd::kIsa.registers * 3 / 4;
  const auto steps = static_cast<std::int64_t>(flops / (2.0 * simd::kLanes * kChains * kPieces));
  attn::Cpu{}.for_each(kPieces, kHeavy, [steps](std::int64_t piece) {
    const simd::Floats factor = simd::splat(0.999F - 1e-6F * static_cast<float>(piece));
    simd::Floats chains[kChains];
    ATTN_DETAIL_UNROLL
    for (int i = 0; i < kChains; ++i) chains[i] = simd::splat(static_cast<float>(i));
    for (std::int64_t step = 0; step < steps; ++step) {
      ATTN_DETAIL_UNROLL
      for (simd::Floats& chain : chains) chain = simd::fma(chain, factor, factor);
    }
    simd::Floats sum{};
    ATTN_DETAIL_UNROLL
    for (const simd::Floats chain : chains) sum += chain;
    float result = simd::sum_lanes(sum);
    benchmark::DoNotOptimize(result);
  });
}

/// Reads `memory` once.
inline void read(const attn::Tensor<float>& memory) {
  constexpr int kStep = 4 * simd::kLanes;
  const std::int64_t length = memory.size() / kPieces / kStep * kStep;
  attn::Cpu{}.for_each(kPieces, kHeavy, [length, start = memory.data()](std::int64_t piece) {
    simd::Floats sums[4] = {};
    for (const float* at = start + piece * length; at < start + (piece + 1) * length; at += kStep) {
      ATTN_DETAIL_UNROLL
      for (int i = 0; i < 4; ++i) sums[i] += simd::load(at + i * simd::kLanes);
    }
    float result = simd::sum_lanes(sums[0] + sums[1] + sums[2] + sums[3]);
    benchmark::DoNotOptimize(result);
  });
}

}  // namespace ceilings
