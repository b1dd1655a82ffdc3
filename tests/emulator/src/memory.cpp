// The runtime's calls that allocate, free, fill and copy. All host memory counts as pageable.

#include <cstdint>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "arena.hpp"
#include "status.hpp"
#include "streams.hpp"

using namespace emulator::detail;

namespace {

enum class Origin { Malloc, Stream, Graph };

struct Owned {
  std::shared_ptr<Allocation> allocation;
  Origin origin;
};

/// What the program has allocated and not yet asked to free.
auto& owned() { return immortal<std::map<void*, Owned>>(); }

void* hand_over(const std::shared_ptr<Allocation>& allocation, Origin origin) {
  ++tally.allocations;
  tally.live_bytes += static_cast<std::int64_t>(allocation->bytes());
  owned()[allocation->begin()] = {allocation, origin};
  return allocation->begin();
}

void take_back(void* pointer) {
  tally.live_bytes -= static_cast<std::int64_t>(owned().at(pointer).allocation->bytes());
  owned().erase(pointer);
}

/// A fault as well as an error, because destructors ignore errors.
cudaError_t refuse_free(const char* fault) {
  record_fault(fault);
  return cudaErrorInvalidValue;
}

constexpr const char* kNotAllocated = "a pointer was freed twice, or was never allocated";

void end_life(Allocation& allocation) {
  if (!allocation.live()) record_fault("memory was freed before its stream had allocated it");
  allocation.set_live(false);
}

cudaError_t copy_to_device(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  if (const cudaError_t status = forbid_capture_of(stream); status != cudaSuccess) return status;
  tally.bytes_to_device += static_cast<std::int64_t>(bytes);
  const auto* first = static_cast<const char*>(from);
  return submit(stream, [to, staged = std::vector<char>(first, first + bytes)] {
    if (require_live(to, staged.size(), "cudaMemcpyAsync")) std::memcpy(to, staged.data(), staged.size());
  });
}

cudaError_t copy_from_device(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  return submit(stream, [=] {
    if (!require_live(from, bytes, "cudaMemcpyAsync")) return;
    if (!in_arena(to) || require_live(to, bytes, "cudaMemcpyAsync")) std::memcpy(to, from, bytes);
  });
}

cudaError_t copy_to_host(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  if (const cudaError_t status = forbid_capture_of(stream); status != cudaSuccess) return status;
  if (const cudaError_t status = forbid_strict_captures(); status != cudaSuccess) return status;
  tally.bytes_to_host += static_cast<std::int64_t>(bytes);
  copy_from_device(to, from, bytes, stream);
  return wait_for_stream(stream);
}

cudaError_t copy_within_device(void* to, const void* from, std::size_t bytes, cudaStream_t stream) {
  const std::ptrdiff_t gap = static_cast<const char*>(to) - static_cast<const char*>(from);
  if (static_cast<std::size_t>(gap < 0 ? -gap : gap) < bytes) {
    record_fault("cudaMemcpyAsync: the source and the destination overlap");
    return cudaSuccess;  // CUDA would not notice.
  }
  return copy_from_device(to, from, bytes, stream);
}

}  // namespace

cudaError_t cudaMalloc(void** pointer, std::size_t bytes) {
  return runtime_call([&] {
    if (const cudaError_t status = forbid_strict_captures(); status != cudaSuccess) return status;
    *pointer = nullptr;
    if (bytes == 0) return cudaSuccess;
    const auto allocation = Allocation::reserve(bytes);
    if (!allocation) return cudaErrorMemoryAllocation;
    allocation->set_live(true);
    *pointer = hand_over(allocation, Origin::Malloc);
    return cudaSuccess;
  });
}

cudaError_t cudaMemGetInfo(std::size_t* unused, std::size_t* total) {
  return runtime_call([&] {
    *unused = *total = kArenaBytes;
    return cudaSuccess;
  });
}

cudaError_t cudaMallocAsync(void** pointer, std::size_t bytes, cudaStream_t stream) {
  return runtime_call([&] {
    *pointer = nullptr;
    if (bytes == 0) return check_stream(stream);
    const auto allocation = Allocation::reserve(bytes);
    if (!allocation) return cudaErrorMemoryAllocation;
    const cudaError_t status = submit(stream, [allocation] {
      if (allocation->live()) record_fault("a graph was launched again before its memory was freed");
      allocation->set_live(true);
    });
    if (status != cudaSuccess) return status;
    *pointer = hand_over(allocation, is_capturing(stream) ? Origin::Graph : Origin::Stream);
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* pointer) {
  return runtime_call([&] {
    if (!pointer) return cudaSuccess;
    if (const cudaError_t status = forbid_strict_captures(); status != cudaSuccess) return status;
    if (!owned().contains(pointer)) return refuse_free(kNotAllocated);
    // CUDA waits for the device only if the memory came from cudaMalloc.
    if (owned().at(pointer).origin == Origin::Malloc) {
      ++tally.synchronisations;
      run_all_streams();
    }
    end_life(*owned().at(pointer).allocation);
    take_back(pointer);
    return fault_status();
  });
}

cudaError_t cudaFreeAsync(void* pointer, cudaStream_t stream) {
  return runtime_call([&] {
    if (!pointer) return cudaSuccess;
    if (!owned().contains(pointer)) return refuse_free(kNotAllocated);
    const Owned& entry = owned().at(pointer);
    if (is_capturing(stream) && entry.origin != Origin::Graph) {
      return refuse_free("a capture freed memory that no graph allocated");
    }
    const cudaError_t status = submit(stream, [allocation = entry.allocation] { end_life(*allocation); });
    // A spoilt capture never runs, so its memory needs no freeing.
    if (status == cudaSuccess || status == cudaErrorStreamCaptureInvalidated) take_back(pointer);
    return status;
  });
}

cudaError_t cudaMemsetAsync(void* pointer, int value, std::size_t bytes, cudaStream_t stream) {
  return runtime_call([&] {
    if (bytes == 0) return check_stream(stream);
    if (!in_arena(pointer)) return cudaErrorInvalidValue;
    return submit(stream, [=] {
      if (require_live(pointer, bytes, "cudaMemsetAsync")) std::memset(pointer, value, bytes);
    });
  });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream) {
  return runtime_call([&] {
    if (bytes == 0) return check_stream(stream);
    const bool kind_matches = in_arena(to) == (kind != cudaMemcpyDeviceToHost) &&
                              in_arena(from) == (kind != cudaMemcpyHostToDevice);
    if (!to || !from || !kind_matches) return cudaErrorInvalidValue;
    if (kind == cudaMemcpyHostToDevice) return copy_to_device(to, from, bytes, stream);
    if (kind == cudaMemcpyDeviceToHost) return copy_to_host(to, from, bytes, stream);
    return copy_within_device(to, from, bytes, stream);
  });
}
