// Counts the program's allocations. The array and nothrow forms of new go through these.
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <new>

#include "results.hpp"

namespace bench {

std::atomic<std::int64_t> allocation_count = 0;

std::int64_t allocations() { return allocation_count; }

void* counted(void* memory) {
  if (memory == nullptr) throw std::bad_alloc();
  allocation_count.fetch_add(1, std::memory_order_relaxed);
  return memory;
}

}  // namespace bench

// Out of line, or GCC pairs a caller's new with the free inside delete, and warns.
[[gnu::noinline]] void* operator new(std::size_t bytes) { return bench::counted(std::malloc(bytes + 1)); }
[[gnu::noinline]] void* operator new(std::size_t bytes, std::align_val_t alignment) {
  const auto unit = static_cast<std::size_t>(alignment);
  return bench::counted(std::aligned_alloc(unit, (bytes / unit + 1) * unit));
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
