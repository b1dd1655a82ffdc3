// What this machine can do at best: nothing but multiply-adds, and nothing but reads, on all cores.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdint>

#include "attn/core/tensor.hpp"
#include "attn/cpu/cpu.hpp"
#include "attn/lab/stopwatch.hpp"
#include "case.hpp"

namespace bench {
namespace ceilings {

namespace simd = attn::detail::cpu;
using attn::lab::detail::Stopwatch;

/// A cost that makes `for_each` use every thread.
constexpr std::int64_t kHeavy = 1 << 20;

/// Pieces of work, so that a core that is held up leaves its share to the others.
std::int64_t many_pieces() { return 16 * std::int64_t{attn::Cpu{}.thread_count()}; }

/// Twelve independent chains hide the latency of two pipes; with 32 registers, 24 hide that of four.
double multiply_add(double flops) {
  constexpr int kChains = simd::kIsa.registers * 3 / 4;
  const std::int64_t pieces = many_pieces();
  const auto per_step = static_cast<double>(pieces * 2 * simd::kLanes * kChains);
  const auto steps = static_cast<std::int64_t>(flops / per_step) + 1;
  Stopwatch watch;
  attn::Cpu{}.for_each(pieces, kHeavy, [steps](std::int64_t piece) {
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
  return per_step * static_cast<double>(steps) / watch.lap();
}

/// Each thread follows `Streams` runs of memory at once.
template <int Streams>
double read_streams(attn::View<const float> memory, int passes) {
  constexpr int kSums = 8;
  constexpr int kStep = kSums / Streams * simd::kLanes;
  // Memory that is read again stays with one thread, as the caches let a kernel's.
  const std::int64_t pieces = passes > 1 ? attn::Cpu{}.thread_count() : many_pieces();
  // An odd number of steps keeps the streams out of each other's cache sets.
  const std::int64_t length = ((memory.size() / (pieces * Streams * kStep) - 1) | 1) * kStep;
  if (length <= 0) return 0;
  Stopwatch watch;
  attn::Cpu{}.for_each(pieces, kHeavy, [length, passes, all = memory.data()](std::int64_t piece) {
    const float* const start = all + piece * Streams * length;
    simd::Floats sums[kSums] = {};
    for (int pass = 0; pass < passes; ++pass) {
      for (const float* at = start; at < start + length; at += kStep) {
        ATTN_DETAIL_UNROLL
        for (int i = 0; i < kSums; ++i)
          sums[i] += simd::load(at + i % Streams * length + i / Streams * simd::kLanes);
      }
    }
    ATTN_DETAIL_UNROLL
    for (int i = 1; i < kSums; ++i) sums[0] += sums[i];
    float result = simd::sum_lanes(sums[0]);
    benchmark::DoNotOptimize(result);
  });
  return static_cast<double>(pieces * Streams * length * passes) * sizeof(float) / watch.lap();
}

/// Memory for one measurement. A large case finds its operands pushed out of the caches by the other turns,
/// so large reads move on through more memory than any cache holds.
attn::View<const float> memory_to_read(double bytes) {
  constexpr double kLarge = 16 << 20;
  constexpr std::int64_t kBeyondCaches = (640 << 20) / sizeof(float);
  static attn::Tensor<float> memory;
  static std::int64_t next = 0;
  const std::int64_t unit = many_pieces() * 16 * simd::kLanes;
  const std::int64_t floats = (static_cast<std::int64_t>(bytes / sizeof(float)) / unit + 1) * unit;
  const std::int64_t needed = bytes < kLarge ? floats : std::max(floats, kBeyondCaches);
  if (memory.size() < needed) {
    memory = {};
    memory = attn::Tensor<float>({needed});
    // Not zeros, whose pages a hypervisor may merge into one.
    for (std::int64_t i = 0; i < needed; i += 256) memory(i) = static_cast<float>(i);
  }
  const std::int64_t first = bytes < kLarge || next + floats > memory.size() ? 0 : next;
  next = first + floats;
  return memory.view().slice(0, first, floats);
}

/// How many streams keep most reads in flight differs between processors, so the best of three counts.
double read(double bytes, int passes) {
  return std::max({read_streams<1>(memory_to_read(bytes), passes),
                   read_streams<4>(memory_to_read(bytes), passes),
                   read_streams<8>(memory_to_read(bytes), passes)});
}

}  // namespace ceilings

Ceilings cpu_ceilings() { return {ceilings::multiply_add, ceilings::read, true}; }

}  // namespace bench
