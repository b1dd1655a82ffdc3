// The kernel tests with the tile shapes of AVX-512, and a model of its bf16 dot product, on any CPU.
#include <bit>
#include <cstdint>

namespace model {

/// Subnormal numbers count as zeros of their sign.
[[gnu::always_inline]] inline float flushed(std::uint32_t bits) {
  return std::bit_cast<float>((bits & 0x7F800000U) == 0 ? bits & 0x80000000U : bits);
}

/// A product of two bf16 numbers is exact in double, and a double has enough bits for a sum of floats to be
/// rounded twice without harm. So this is a fused multiply-add.
[[gnu::always_inline]] inline float multiply_add(std::uint32_t a, std::uint32_t b, float sum) {
  const double exact = double{flushed(a)} * flushed(b) + flushed(std::bit_cast<std::uint32_t>(sum));
  return flushed(std::bit_cast<std::uint32_t>(static_cast<float>(exact)));
}

/// VDPBF16PS, after Intel's Software Developer's Manual: the high halves first, each step rounded to nearest.
template <class Bits, class Floats>
[[gnu::noinline]] Floats vdpbf16ps(Bits a, Bits b, Floats sum) {
#pragma omp simd
  for (int lane = 0; lane < 16; ++lane) {
    const float high = multiply_add(a[lane] & 0xFFFF0000U, b[lane] & 0xFFFF0000U, sum[lane]);
    sum[lane] = multiply_add(a[lane] << 16U, b[lane] << 16U, high);
  }
  return sum;
}

}  // namespace model

#if !defined(ATTN_DETAIL_WIDE_LANES)
#define ATTN_DETAIL_WIDE_LANES
#endif
#define ATTN_DETAIL_BF16_DOT_MODEL model::vdpbf16ps
#include "kernel_test.cpp"  // NOLINT(bugprone-suspicious-include)

static_assert(attn::Cpu::uses_bf16_dot());
