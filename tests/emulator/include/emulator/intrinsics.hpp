#pragma once

// What the emulator's simt.hpp calls. Only a running kernel may.

#include <cstddef>
#include <cstdint>

namespace emulator::detail {

struct CallSite {
  const char* file;
  int line;

  /// As a default argument, the place of the call.
  static CallSite here(const char* path = __builtin_FILE(), int number = __builtin_LINE()) {
    return {path, number};
  }
};

struct Coordinates {
  int thread;
  int block;
  int blocks;
};

/// Those of the running thread.
extern Coordinates coordinates;

void sync_block(CallSite site);
float shuffle(float value, int source_lane, CallSite site);
std::uint32_t ballot(bool vote, CallSite site);
float exp2(float x);

template <class T>
std::uint32_t pack(float low, float high);

/// These three check an access, and leave making it to the caller.
template <int Bytes>
const void* shared_to_read(int offset, CallSite site);
template <int Bytes>
void* shared_to_write(int offset, CallSite site);
void* global_to_write(void* address, std::size_t bytes, CallSite site);

void add_shared(int offset, int amount, CallSite site);
void copy_async(int offset, const void* from, bool valid, CallSite site);
void commit_copies();
void wait_copies(int pending);

template <bool Transposed>
void load_matrices(std::uint32_t* to, int row_offset, CallSite site);

template <class T>
void mma(float* c, const std::uint32_t* a, std::uint32_t b0, std::uint32_t b1, CallSite site);

}  // namespace emulator::detail
