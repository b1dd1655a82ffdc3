// What the device is, and which launches it accepts.

#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdint>
#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <string>

#include "arena.hpp"
#include "asan.hpp"
#include "grid.hpp"
#include "shared.hpp"
#include "status.hpp"
#include "streams.hpp"

namespace emulator::detail {
namespace {

constexpr int kSharedBytesWithoutOptIn = 48 << 10;
constexpr std::size_t kMaxParameterBytes = 4 << 10;

using SharedLimits = std::map<KernelAddress, int>;

std::size_t shared_limit(KernelAddress kernel) {
  const auto& limits = immortal<SharedLimits>();
  return static_cast<std::size_t>(limits.contains(kernel) ? limits.at(kernel) : kSharedBytesWithoutOptIn);
}

bool is_line_of_up_to(dim3 size, unsigned most) {
  return size.x >= 1 && size.x <= most && size.y == 1 && size.z == 1;
}

/// Sizes and pairs of small integers must not pass for addresses. They fall below 4 GiB, or in ASan's shadow.
std::uintptr_t lowest_host_address() {
#if defined(EMULATOR_ASAN)
  std::size_t scale = 0;
  std::size_t offset = 0;
  __asan_get_shadow_mapping(&scale, &offset);
  return offset + (std::bit_ceil(reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0))) >> scale);
#else
  return std::uintptr_t{1} << 32U;
#endif
}

/// Sends one byte through a pipe, which fails where reading it would crash. ASan must not see the attempt.
bool is_readable(const char* address) {
  static const std::array<int, 2> ends = [] {
    std::array<int, 2> created{};
    if (pipe(created.data()) != 0) die("cannot make a pipe");
    return created;
  }();
  char byte = 0;
  return syscall(SYS_write, ends[1], address, 1) == 1 && read(ends[0], &byte, 1) == 1;
}

bool is_host_pointer(std::uintptr_t word) {
  const auto* address = reinterpret_cast<const char*>(word);  // NOLINT(performance-no-int-to-ptr)
  if (word < lowest_host_address() || word >> 56U != 0 || in_arena(address) || is_live(address, 0))
    return false;
  return is_readable(address);
}

}  // namespace

void KernelCall::add_words(const void* object, std::size_t bytes) {
  for (std::size_t at = 0; at + sizeof(std::uintptr_t) <= bytes; at += sizeof(std::uintptr_t)) {
    std::memcpy(&words.emplace_back(), static_cast<const char*>(object) + at, sizeof(std::uintptr_t));
  }
}

cudaError_t allow_shared_bytes(KernelAddress kernel, int bytes) {
  return runtime_call([&] {
    if (device() == Device::Sm75) return cudaErrorNoKernelImageForDevice;
    if (bytes < 0 || bytes > kMaxSharedBytes) return cudaErrorInvalidValue;
    immortal<SharedLimits>()[kernel] = bytes;
    return cudaSuccess;
  });
}

cudaError_t launch(const cudaLaunchConfig_t& config, const KernelCall& call) {
  const std::shared_ptr<void> closure(call.closure, call.destroy);
  return runtime_call([&] {
    if (device() == Device::Sm75) return cudaErrorNoKernelImageForDevice;
    if (!is_line_of_up_to(config.gridDim, std::numeric_limits<int>::max()) ||
        !is_line_of_up_to(config.blockDim, kMaxThreads)) {
      return cudaErrorInvalidConfiguration;
    }
    if (config.dynamicSmemBytes > shared_limit(call.kernel) || call.parameter_bytes > kMaxParameterBytes ||
        config.numAttrs != 0) {
      return cudaErrorInvalidValue;
    }
    ++tally.launches;
    for (std::size_t i = 0; i < call.words.size(); ++i) {
      if (!is_host_pointer(call.words[i])) continue;
      return submit(config.stream, [i] {
        record_fault("word " + std::to_string(i) + " of a kernel's parameters is a host pointer");
      });
    }
    const Grid grid{.blocks = static_cast<int>(config.gridDim.x),
                    .threads = static_cast<int>(config.blockDim.x),
                    .shared_bytes = static_cast<int>(config.dynamicSmemBytes),
                    .run = call.run,
                    .closure = closure.get()};
    return submit(config.stream, [grid, owner = closure] { run_grid(grid); });
  });
}

}  // namespace emulator::detail

using namespace emulator::detail;

cudaError_t cudaGetDeviceCount(int* count) {
  const cudaError_t status = remember(runtime_refusal());
  *count = status == cudaSuccess ? 1 : 0;
  return status;
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call([&] {
    *device = 0;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return runtime_call([&] {
    if (device != 0) return cudaErrorInvalidDevice;
    const bool old = emulator::detail::device() == emulator::Device::Sm75;
    switch (attribute) {
      case cudaDevAttrMultiProcessorCount:
        *value = old ? 40 : 82;
        return cudaSuccess;
      case cudaDevAttrComputeCapabilityMajor:
        *value = old ? 7 : 8;
        return cudaSuccess;
      case cudaDevAttrComputeCapabilityMinor:
        *value = old ? 5 : 6;
        return cudaSuccess;
      case cudaDevAttrMaxSharedMemoryPerBlockOptin:
        *value = old ? 64 << 10 : kMaxSharedBytes;
        return cudaSuccess;
    }
    return cudaErrorInvalidValue;
  });
}
