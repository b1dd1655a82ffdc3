#pragma once

// The only place where kernels touch PTX or CUDA's built-ins. The tests' emulator puts a header of its own in
// this one's place, and so runs the rest of the backend unchanged.

#if !defined(__CUDACC__)
#error "attn: <attn/cuda.hpp> needs nvcc; include it from a .cu file"
#elif defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
#error "attn: the CUDA backend needs sm_80 or later; pass -arch=sm_80 or set CMAKE_CUDA_ARCHITECTURES"
#endif

#include <concepts>
#include <cstdint>

#include "attn/core/element.hpp"

#define ATTN_DETAIL_DEVICE __device__ __forceinline__

// Blocks and grids have one dimension. Shared memory is dynamic, and named by its offset in bytes. Every lane
// of a warp must reach a shuffle, a ballot, `load_matrices` or `mma` together.
namespace attn::detail::simt {

inline constexpr std::uint32_t kAllLanes = 0xFFFFFFFFU;

ATTN_DETAIL_DEVICE int thread() { return static_cast<int>(threadIdx.x); }
ATTN_DETAIL_DEVICE int block() { return static_cast<int>(blockIdx.x); }
ATTN_DETAIL_DEVICE int blocks() { return static_cast<int>(gridDim.x); }
ATTN_DETAIL_DEVICE void sync_block() { __syncthreads(); }

ATTN_DETAIL_DEVICE float shuffle(float value, int lane) { return __shfl_sync(kAllLanes, value, lane); }
ATTN_DETAIL_DEVICE float shuffle_xor(float value, int mask) {
  return __shfl_xor_sync(kAllLanes, value, mask);
}
ATTN_DETAIL_DEVICE std::uint32_t ballot(bool vote) { return __ballot_sync(kAllLanes, vote); }

ATTN_DETAIL_DEVICE int count_bits(std::uint32_t bits) { return __popc(bits); }

/// The place of the lowest set bit, or -1.
ATTN_DETAIL_DEVICE int lowest_bit(std::uint32_t bits) { return __ffs(static_cast<int>(bits)) - 1; }

/// A product that is rounded, never fused into a later addition.
ATTN_DETAIL_DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }

/// Good to 2 units in the last place; subnormal results are 0.
ATTN_DETAIL_DEVICE float exp2(float x) {
  float y;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return y;
}

/// Two floats rounded to `T`, as they would lie in memory. The instruction takes the high half first.
template <class T>
ATTN_DETAIL_DEVICE std::uint32_t pack(float low, float high) {
  std::uint32_t pair;
  if constexpr (std::same_as<T, bf16>) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
}

ATTN_DETAIL_DEVICE unsigned char* shared_memory() {
  extern __shared__ __align__(128) unsigned char attn_shared_memory[];
  return attn_shared_memory;
}

ATTN_DETAIL_DEVICE std::uint32_t shared_address(int offset) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(shared_memory())) + offset;
}

/// `V` has 4, 8 or 16 bytes, and both it and the address are aligned to its size.
template <class V>
ATTN_DETAIL_DEVICE V load_shared(int offset) {
  return *reinterpret_cast<const V*>(shared_memory() + offset);
}

template <class V>
ATTN_DETAIL_DEVICE void store_shared(int offset, V value) {
  *reinterpret_cast<V*>(shared_memory() + offset) = value;
}

template <class V>
ATTN_DETAIL_DEVICE void store_global(void* address, V value) {
  *static_cast<V*>(address) = value;
}

/// Adds to an int in shared memory, atomically.
ATTN_DETAIL_DEVICE void add_shared(int offset, int amount) {
  atomicAdd(reinterpret_cast<int*>(shared_memory() + offset), amount);
}

/// Starts copying 16 aligned bytes to shared memory; unless `valid`, zeros, and `from` is not read.
ATTN_DETAIL_DEVICE void copy_async(int offset, const void* from, bool valid) {
  asm volatile("cp.async.cg.shared.global.L2::128B [%0], [%1], 16, %2;"
               :
               : "r"(shared_address(offset)), "l"(from), "r"(valid ? 16 : 0)
               : "memory");
}

/// Closes a group of this thread's copies.
ATTN_DETAIL_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's latest groups are unfinished.
template <int Pending>
ATTN_DETAIL_DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(Pending) : "memory");
}

/// Loads four 8 x 8 matrices of 16-bit elements. Lanes 8m to 8m + 7 name the rows of matrix m.
template <bool Transposed>
ATTN_DETAIL_DEVICE void load_matrices(std::uint32_t (&to)[4], int row_offset) {
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row_offset))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(shared_address(row_offset))
                 : "memory");
  }
}

/// c (16 x 8 floats) += a (16 x 16 of `T`) b (16 x 8 of `T`).
template <class T>
ATTN_DETAIL_DEVICE void mma(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
  if constexpr (std::same_as<T, bf16>) {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  } else {
    asm volatile(
        "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
  }
}

}  // namespace attn::detail::simt
