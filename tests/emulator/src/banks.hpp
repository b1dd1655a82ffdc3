#pragma once

// Counts conflicts among shared memory's 32 banks of 4 bytes.

#include <cstdint>
#include <span>

#include "emulator/control.hpp"
#include "emulator/intrinsics.hpp"

namespace emulator::detail {

/// The extra passes for aligned accesses of `bytes` that hardware serves together. Negative offsets are idle.
int conflicts_among(std::span<const int> offsets, int bytes);

// Lanes run one after another here, so a warp's instruction is pieced together afterwards: it is each lane's
// n-th access from one call site since the warp last met.
extern bool logging_accesses;
void log_access(std::int64_t BankConflicts::*kind, int offset, int bytes, CallSite site);
void count_logged_conflicts();

}  // namespace emulator::detail
