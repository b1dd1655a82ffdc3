#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <new>

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#endif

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

/// AddressSanitizer must still see a read just before a block, as it does one just after.
inline void guard_header([[maybe_unused]] void* block, [[maybe_unused]] bool is_guarded) {
#if defined(__SANITIZE_ADDRESS__)
  (is_guarded ? __asan_poison_memory_region : __asan_unpoison_memory_region)(block, kHeader);
#endif
}

inline void* counted(std::size_t bytes) {
  if (allocations_before_failure >= 0 && allocations_before_failure-- == 0) throw std::bad_alloc();
  void* block = nullptr;
  if (::posix_memalign(&block, kHeader, kHeader + bytes) != 0) throw std::bad_alloc();
  allocated_bytes += static_cast<std::int64_t>(bytes);
  const std::int64_t held = held_bytes += static_cast<std::int64_t>(bytes);
  for (std::int64_t most = most_held_bytes; most < held;) most_held_bytes.compare_exchange_weak(most, held);
  std::memcpy(block, &bytes, sizeof(bytes));
  guard_header(block, true);
  return static_cast<char*>(block) + kHeader;
}

inline void release(void* memory) {
  if (memory == nullptr) return;
  char* const block = static_cast<char*>(memory) - kHeader;
  guard_header(block, false);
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
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  try {
    return counted_new::counted(bytes);
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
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
