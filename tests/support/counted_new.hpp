#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>

// Replaces operator new with one that counts. One file of a program includes this.
// NOLINTBEGIN(misc-definitions-in-headers)

inline std::atomic<std::int64_t> allocated_bytes = 0;
inline std::atomic<std::int64_t> held_bytes = 0;
inline std::atomic<std::int64_t> most_held_bytes = 0;

/// This many allocations succeed, and then one fails. Below 0, none does.
inline std::atomic<std::int64_t> allocations_before_failure = -1;

/// The most that `work` holds at once, beyond what was held before it.
template <class Work>
std::int64_t peak_bytes_of(const Work& work) {
  const std::int64_t before = most_held_bytes = held_bytes.load();
  work();
  return most_held_bytes - before;
}

namespace counted_new {

/// Each block's size is kept this far before it, which suits any alignment that is asked for.
inline constexpr std::size_t kHeader = 256;

inline void* counted(std::size_t bytes) {
  if (allocations_before_failure >= 0 && allocations_before_failure-- == 0) throw std::bad_alloc();
  auto* const block = static_cast<char*>(std::aligned_alloc(kHeader, (bytes / kHeader + 2) * kHeader));
  if (block == nullptr) throw std::bad_alloc();
  allocated_bytes += static_cast<std::int64_t>(bytes);
  const std::int64_t held = held_bytes += static_cast<std::int64_t>(bytes);
  for (std::int64_t most = most_held_bytes; most < held;) most_held_bytes.compare_exchange_weak(most, held);
  std::memcpy(block, &bytes, sizeof(bytes));
  return block + kHeader;
}

inline void release(void* memory) {
  if (memory == nullptr) return;
  char* const block = static_cast<char*>(memory) - kHeader;
  std::size_t bytes = 0;
  std::memcpy(&bytes, block, sizeof(bytes));
  held_bytes -= static_cast<std::int64_t>(bytes);
  std::free(block);
}

}  // namespace counted_new

// Out of line, or GCC pairs a caller's new with the free inside delete, and warns.
[[gnu::noinline]] void* operator new(std::size_t bytes) { return counted_new::counted(bytes); }
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t /*alignment*/) {
  return counted_new::counted(bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { counted_new::release(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept {
  counted_new::release(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/,
                                       std::align_val_t /*alignment*/) noexcept {
  counted_new::release(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  counted_new::release(memory);
}
// NOLINTEND(misc-definitions-in-headers)
