#pragma once

// Runs a kernel: one block at a time, and in it one warp at a time, as far as the next barrier.

#include <cstring>

#include "emulator/intrinsics.hpp"

namespace emulator::detail {

inline constexpr int kWarpSize = 32;
inline constexpr int kMaxThreads = 1024;

struct Grid {
  int blocks;
  int threads;
  int shared_bytes;
  void (*run)(const void* closure);
  const void* closure;
};

void run_grid(const Grid& grid);

inline unsigned lane() { return static_cast<unsigned>(coordinates.thread) % kWarpSize; }

/// Suspends the thread until its whole warp is here, and `operation` has run once for all of it.
void meet_warp(void (*operation)(), CallSite site);

/// Records a fault of the running thread and leaves the kernel for good. No destructor runs, so the text is
/// given as to printf: a std::string would leak.
[[noreturn, gnu::cold, gnu::format(printf, 2, 3)]] void abandon_kernel(CallSite site, const char* format,
                                                                       ...);

inline bool operator==(CallSite a, CallSite b) {
  return a.line == b.line && (a.file == b.file || std::strcmp(a.file, b.file) == 0);
}

}  // namespace emulator::detail
