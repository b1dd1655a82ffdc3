#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "attn/core/error.hpp"
#include "attn/core/shape.hpp"
#include "attn/cuda/device.hpp"
#include "attn/cuda/simt.hpp"
#include "attn/cuda/status.hpp"

namespace attn::detail::gpu {

inline constexpr int kWarp = 32;

ATTN_DETAIL_DEVICE int lane() { return static_cast<int>(static_cast<unsigned>(simt::thread()) % kWarp); }
ATTN_DETAIL_DEVICE int warp() { return static_cast<int>(static_cast<unsigned>(simt::thread()) / kWarp); }

/// A kernel is a struct with `operator()`, the most threads that its blocks have, how many of them should fit
/// a multiprocessor, and their shared memory.
template <class Kernel>
__global__ void __launch_bounds__(Kernel::kThreads, Kernel::kResidentBlocks)
    entry(const __grid_constant__ Kernel kernel) {
  kernel();
}

template <class Kernel>
void launch(const char* task, Device device, std::int64_t blocks, const Kernel& kernel,
            int threads = Kernel::kThreads) {
  static_assert(Kernel::kSharedBytes <= 99 << 10, "sm_86 and sm_89 give a block no more");
  if (blocks == 0) return;
  if (blocks > INT32_MAX) {
    fail<ShapeError>("Cuda: ", task, " would take ", blocks, " blocks; expected at most ", INT32_MAX);
  }
  if constexpr (Kernel::kSharedBytes > 48 << 10) {
    check(task, cudaFuncSetAttribute(entry<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                     Kernel::kSharedBytes));
  }
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(blocks));
  config.blockDim = dim3(static_cast<unsigned>(threads));
  config.dynamicSmemBytes = Kernel::kSharedBytes;
  config.stream = device.stream;
  check(task, cudaLaunchKernelEx(&config, entry<Kernel>, kernel));
}

template <class Body>
struct Loop {
  static constexpr int kThreads = 128;
  static constexpr int kResidentBlocks = 1;
  static constexpr int kSharedBytes = 0;

  Body body;
  std::int64_t count;

  ATTN_DETAIL_DEVICE void operator()() const {
    const std::int64_t step = std::int64_t{simt::blocks()} * kThreads;
    for (std::int64_t i = std::int64_t{simt::block()} * kThreads + simt::thread(); i < count; i += step)
      body(i);
  }
};

/// The part of a backend that plain loops need.
struct Queue {
  using Space = Device;

  Device device;

  Device space() const { return device; }
  void synchronise() const { device.wait(); }

  template <class Body>
  void for_each(std::int64_t count, std::int64_t /*cost*/, const Body& body) const {
    constexpr std::int64_t kMostBlocks = 1 << 16;
    launch("a loop", device, std::min(ceil_div(count, Loop<Body>::kThreads), kMostBlocks),
           Loop<Body>{body, count});
  }
};

}  // namespace attn::detail::gpu
