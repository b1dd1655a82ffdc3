#pragma once

#include <cstddef>
#include <cstring>
#include <new>

namespace attn {

/// Ordinary memory. A memory space says how tensors that live in it are allocated and copied.
struct Host {
  /// One cache line, which is also the widest SIMD register.
  static constexpr std::size_t kAlignment = 64;

  static void* allocate(std::size_t bytes) { return ::operator new (bytes, std::align_val_t{kAlignment}); }
  static void release(void* data) noexcept { ::operator delete (data, std::align_val_t{kAlignment}); }
  static void zero(void* data, std::size_t bytes) { std::memset(data, 0, bytes); }
  static void copy(void* to, const void* from, std::size_t bytes) { std::memcpy(to, from, bytes); }
};

}  // namespace attn
