#pragma once

// Takes the place of backends/attn/cuda/simt.hpp, which documents these functions. The extra last argument
// tells the emulator where a call was made.

#include <cuda_runtime.h>

#include <bit>
#include <concepts>
#include <cstdint>
#include <cstring>

#include "attn/core/element.hpp"
#include "emulator/intrinsics.hpp"

#define ATTN_DETAIL_DEVICE inline

namespace attn::detail::simt {

namespace emulated = ::emulator::detail;
using emulated::CallSite;

inline constexpr std::uint32_t kAllLanes = 0xFFFFFFFFU;

inline int thread() { return emulated::coordinates.thread; }
inline int block() { return emulated::coordinates.block; }
inline int blocks() { return emulated::coordinates.blocks; }
inline void sync_block(CallSite site = CallSite::here()) { emulated::sync_block(site); }

inline float shuffle(float value, int lane, CallSite site = CallSite::here()) {
  return emulated::shuffle(value, lane, site);
}
inline float shuffle_xor(float value, int mask, CallSite site = CallSite::here()) {
  return emulated::shuffle(value, thread() ^ mask, site);
}
inline std::uint32_t ballot(bool vote, CallSite site = CallSite::here()) {
  return emulated::ballot(vote, site);
}

inline int count_bits(std::uint32_t bits) { return std::popcount(bits); }
inline int lowest_bit(std::uint32_t bits) { return bits == 0 ? -1 : std::countr_zero(bits); }

inline float multiply(float a, float b) {
  const volatile float rounded = a * b;
  return rounded;
}

inline float exp2(float x) { return emulated::exp2(x); }

template <class T>
std::uint32_t pack(float low, float high) {
  return emulated::pack<T>(low, high);
}

template <class V>
inline constexpr bool kIsOneAccess =
    (sizeof(V) == 4 || sizeof(V) == 8 || sizeof(V) == 16) && std::alignment_of_v<V> == sizeof(V);

template <class V>
V load_shared(int offset, CallSite site = CallSite::here()) {
  static_assert(kIsOneAccess<V>, "load_shared takes a type of 4, 8 or 16 bytes, aligned to its size");
  V value;
  std::memcpy(&value, emulated::shared_to_read<sizeof(V)>(offset, site), sizeof(V));
  return value;
}

template <class V>
void store_shared(int offset, V value, CallSite site = CallSite::here()) {
  static_assert(kIsOneAccess<V>, "store_shared takes a type of 4, 8 or 16 bytes, aligned to its size");
  std::memcpy(emulated::shared_to_write<sizeof(V)>(offset, site), &value, sizeof(V));
}

template <class V>
void store_global(void* address, V value, CallSite site = CallSite::here()) {
  std::memcpy(emulated::global_to_write(address, sizeof(V), site), &value, sizeof(V));
}

inline void add_shared(int offset, int amount, CallSite site = CallSite::here()) {
  emulated::add_shared(offset, amount, site);
}

inline void copy_async(int offset, const void* from, bool valid, CallSite site = CallSite::here()) {
  emulated::copy_async(offset, from, valid, site);
}

inline void commit_copies() { emulated::commit_copies(); }

template <int Pending>
void wait_copies() {
  emulated::wait_copies(Pending);
}

template <bool Transposed>
void load_matrices(std::uint32_t (&to)[4], int row_offset, CallSite site = CallSite::here()) {
  emulated::load_matrices<Transposed>(to, row_offset, site);
}

template <class T>
void mma(float (&c)[4], const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1,
         CallSite site = CallSite::here()) {
  emulated::mma<T>(c, a, b0, b1, site);
}

}  // namespace attn::detail::simt
