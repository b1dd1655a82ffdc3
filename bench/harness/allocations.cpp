// Counts the program's allocations, and their bytes. The array and nothrow forms of new go through these.
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "results.hpp"

namespace bench {

std::atomic<std::int64_t> allocation_count = 0;
std::atomic<std::int64_t> byte_count = 0;

std::int64_t allocations() { return allocation_count; }
std::int64_t allocated_bytes() { return byte_count; }

void* counted(void* memory, std::size_t bytes) {
  if (memory == nullptr) throw std::bad_alloc();
  allocation_count.fetch_add(1, std::memory_order_relaxed);
  byte_count.fetch_add(static_cast<std::int64_t>(bytes), std::memory_order_relaxed);
  return memory;
}

}  // namespace bench

// Out of line, or GCC pairs a caller's new with the free inside delete, and warns.
[[gnu::noinline]] void* operator new(std::size_t bytes) {
  return bench::counted(std::malloc(bytes + 1), bytes);
}
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
  const auto unit = static_cast<std::size_t>(alignment);
  return bench::counted(std::aligned_alloc(unit, (bytes / unit + 1) * unit), bytes);
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
[[gnu::noinline]] void operator delete(void* memory, std::size_t /*bytes*/,
                                       std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}
