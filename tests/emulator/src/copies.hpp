#pragma once

// A kernel's checked accesses to device memory: asynchronous copies, and `store_global`.

namespace emulator::detail {

/// Over all threads of the block.
extern int copies_in_flight;

/// For a thread that ends.
void require_no_copies_in_flight();

void forget_copies();

}  // namespace emulator::detail
