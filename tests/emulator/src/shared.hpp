#pragma once

// A block's shared memory, and the search for races in it.

#include "emulator/intrinsics.hpp"

namespace emulator::detail {

inline constexpr int kMaxSharedBytes = 99 << 10;

/// Gives a new block `bytes` of NaN.
void start_shared_memory(int bytes);

/// At a barrier: nothing before it can race with anything after it, except copies still in flight.
void order_shared_accesses();

void forget_shared_accesses();

/// 16 bytes that every lane of the warp counts as reading.
const void* shared_row_to_read(int offset, CallSite site);

/// Poisons 16 bytes, which nobody may touch until `finish_shared_copy`.
void start_shared_copy(int offset, CallSite site);
void* finish_shared_copy(int offset);

}  // namespace emulator::detail
