// The emulator never runs the PTX in the real simt.hpp. This kernel must compile to the same machine code
// with those wrappers as with CUTLASS's, which USE_CUTLASS selects.
#include <cstdint>

#include "attn/cuda/simt.hpp"

namespace simt = attn::detail::simt;
using attn::bf16;
using attn::f16;

#if defined(USE_CUTLASS)
#include <cutlass/numeric_conversion.h>

#include <cute/arch/copy_sm75.hpp>
#include <cute/arch/copy_sm80.hpp>
#include <cute/arch/mma_sm80.hpp>
#include <type_traits>

namespace tested {

template <class T, class ForBf16, class ForF16>
using Choose = std::conditional_t<std::is_same_v<T, bf16>, ForBf16, ForF16>;

ATTN_DETAIL_DEVICE uint4& shared(int offset) {
  return *reinterpret_cast<uint4*>(simt::shared_memory() + offset);
}

ATTN_DETAIL_DEVICE void copy_async(int offset, const uint4* from, bool valid) {
  cute::SM80_CP_ASYNC_CACHEGLOBAL_ZFILL<uint4>::copy(*from, shared(offset), valid);
}

ATTN_DETAIL_DEVICE void commit_copies() { cute::cp_async_fence(); }

template <int Pending>
ATTN_DETAIL_DEVICE void wait_copies() {
  cute::cp_async_wait<Pending>();
}

template <bool Transposed>
ATTN_DETAIL_DEVICE void load_matrices(std::uint32_t (&to)[4], int offset) {
  using Load = std::conditional_t<Transposed, cute::SM75_U16x8_LDSM_T, cute::SM75_U32x4_LDSM_N>;
  Load::copy(reinterpret_cast<const cute::uint128_t&>(shared(offset)), to[0], to[1], to[2], to[3]);
}

template <class T>
ATTN_DETAIL_DEVICE void mma(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
  using Mma = Choose<T, cute::SM80_16x8x16_F32BF16BF16F32_TN, cute::SM80_16x8x16_F32F16F16F32_TN>;
  Mma::fma(c[0], c[1], c[2], c[3], a[0], a[1], a[2], a[3], b0, b1, c[0], c[1], c[2], c[3]);
}

template <class T>
ATTN_DETAIL_DEVICE std::uint32_t pack(float low, float high) {
  using Narrow = Choose<T, cutlass::bfloat16_t, cutlass::half_t>;
  cutlass::Array<float, 2> pair;
  pair[0] = low;
  pair[1] = high;
  const auto rounded = cutlass::NumericArrayConverter<Narrow, float, 2>::convert(pair);
  return reinterpret_cast<const std::uint32_t&>(rounded);
}

// This side alone is compiled with -ftz=true, which makes CUDA's function a single instruction.
ATTN_DETAIL_DEVICE float exp2(float x) { return exp2f(x); }

}  // namespace tested
#else
namespace tested = simt;
#endif

template <class T>
__global__ void probe(const uint4* in, float* out, std::uint32_t* packed) {
  const int thread = simt::thread();
  float c[4] = {out[thread], out[thread + 32], out[thread + 64], out[thread + 96]};
  tested::copy_async(16 * thread, in + thread, thread < 20);
  tested::commit_copies();
  tested::wait_copies<1>();
  simt::sync_block();

  std::uint32_t a[4];
  std::uint32_t b[4];
  tested::load_matrices<false>(a, 16 * thread);
  tested::load_matrices<true>(b, 16 * thread);
  tested::mma<T>(c, a, b[0], b[1]);
  tested::mma<T>(c, a, b[2], b[3]);
  tested::wait_copies<2>();  // For 0, CuTe uses another instruction, which also commits.

  packed[thread] = tested::pack<T>(c[0], c[1]);
  c[2] = tested::exp2(c[2]);
  for (int i = 0; i < 4; ++i) out[thread + 32 * i] = c[i];
}

template __global__ void probe<bf16>(const uint4*, float*, std::uint32_t*);
template __global__ void probe<f16>(const uint4*, float*, std::uint32_t*);
