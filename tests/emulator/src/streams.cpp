#include "streams.hpp"

#include <cstdint>
#include <deque>
#include <limits>
#include <list>
#include <optional>
#include <utility>

#include "arena.hpp"
#include "status.hpp"
#include "turns.hpp"

struct CUstream_st {};  // NOLINT(readability-identifier-naming)

namespace emulator::detail {
namespace {

constexpr std::uint64_t kEverything = std::numeric_limits<std::uint64_t>::max();

struct Queued {
  std::uint64_t ticket;  // Rises with the time of the call, over all streams.
  Work work;
};

struct Capture {
  bool strict = true;
  bool spoilt = false;
  std::vector<Work> work{};
};

struct Stream {
  cudaStream_t handle = nullptr;  // Null for the legacy default stream.
  bool blocking = true;
  bool destroyed = false;  // Its work still runs.
  std::deque<Queued> queue{};
  std::optional<Capture> capture{};

  /// The legacy stream and the blocking ones wait for each other's earlier work.
  bool waits_for(const Stream& other) const {
    return blocking && other.blocking && (handle == nullptr) != (other.handle == nullptr);
  }
};

struct Streams {
  std::list<Stream> all{Stream{}};
  std::deque<CUstream_st> handles;  // Never reused, so that a stale one is known for what it is.
  std::uint64_t tickets = 0;
};

std::list<Stream>& streams() { return immortal<Streams>().all; }

Stream* find_stream(cudaStream_t handle) {
  for (Stream& stream : streams()) {
    if (stream.handle == handle && !stream.destroyed) return &stream;
  }
  record_fault("a stream was used after it was destroyed, or was never created");
  return nullptr;
}

cudaError_t spoil(Capture& capture, cudaError_t status) {
  capture.spoilt = true;
  return status;
}

void run_before(Stream& stream, std::uint64_t ticket);

void run_prerequisites(const Stream& stream, std::uint64_t ticket) {
  for (Stream& other : streams()) {
    if (stream.waits_for(other)) run_before(other, ticket);
  }
}

void run_before(Stream& stream, std::uint64_t ticket) {
  if (stream.queue.empty() || stream.queue.front().ticket >= ticket) return;
  const ArenaAccess access;
  for (; !stream.queue.empty() && stream.queue.front().ticket < ticket; stream.queue.pop_front()) {
    run_prerequisites(stream, stream.queue.front().ticket);
    stream.queue.front().work();
  }
}

void drop_finished_streams() {
  streams().remove_if([](const Stream& stream) { return stream.destroyed && stream.queue.empty(); });
}

}  // namespace

cudaError_t check_stream(cudaStream_t handle) {
  const Stream* stream = find_stream(handle);
  if (!stream) return cudaErrorInvalidResourceHandle;
  if (stream->capture && stream->capture->spoilt) return cudaErrorStreamCaptureInvalidated;
  for (Stream& other : streams()) {
    if (other.capture && stream->waits_for(other))
      return spoil(*other.capture, cudaErrorStreamCaptureImplicit);
  }
  return cudaSuccess;
}

cudaError_t submit(cudaStream_t handle, Work work) {
  if (const cudaError_t status = check_stream(handle); status != cudaSuccess) return status;
  Stream& stream = *find_stream(handle);
  if (stream.capture) {
    stream.capture->work.push_back(std::move(work));
  } else {
    stream.queue.push_back({immortal<Streams>().tickets++, std::move(work)});
  }
  return cudaSuccess;
}

bool is_capturing(cudaStream_t handle) {
  const Stream* stream = find_stream(handle);
  return stream != nullptr && stream->capture.has_value();
}

cudaError_t forbid_capture_of(cudaStream_t handle) {
  if (is_capturing(handle)) return spoil(*find_stream(handle)->capture, cudaErrorStreamCaptureUnsupported);
  return check_stream(handle);
}

cudaError_t forbid_strict_captures() {
  for (Stream& stream : streams()) {
    if (stream.capture && stream.capture->strict)
      return spoil(*stream.capture, cudaErrorStreamCaptureUnsupported);
  }
  return cudaSuccess;
}

cudaError_t begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  if (!handle) return cudaErrorStreamCaptureUnsupported;
  Stream* stream = find_stream(handle);
  if (!stream) return cudaErrorInvalidResourceHandle;
  if (stream->capture) return cudaErrorIllegalState;
  stream->capture = Capture{.strict = mode != cudaStreamCaptureModeRelaxed};
  return cudaSuccess;
}

cudaError_t end_capture(cudaStream_t handle, std::vector<Work>& captured) {
  Stream* stream = find_stream(handle);
  if (!stream) return cudaErrorInvalidResourceHandle;
  if (!stream->capture) return cudaErrorIllegalState;
  const bool spoilt = stream->capture->spoilt;
  captured = std::move(stream->capture->work);
  stream->capture.reset();
  return spoilt ? cudaErrorStreamCaptureInvalidated : cudaSuccess;
}

cudaError_t wait_for_stream(cudaStream_t handle) {
  if (const cudaError_t status = forbid_capture_of(handle); status != cudaSuccess) return status;
  if (const cudaError_t status = forbid_strict_captures(); status != cudaSuccess) return status;
  ++tally.synchronisations;
  Stream& stream = *find_stream(handle);
  run_before(stream, kEverything);
  if (!handle) run_prerequisites(stream, kEverything);
  drop_finished_streams();
  return fault_status();
}

cudaError_t wait_for_device() {
  for (Stream& stream : streams()) {
    if (stream.capture) return spoil(*stream.capture, cudaErrorStreamCaptureUnsupported);
  }
  ++tally.synchronisations;
  run_all_streams();
  return fault_status();
}

void run_all_streams() {
  for (Turns turns(static_cast<int>(streams().size())); !turns.done();) {
    run_before(*std::next(streams().begin(), turns.next()), kEverything);
  }
  drop_finished_streams();
}

}  // namespace emulator::detail

using namespace emulator::detail;

cudaError_t cudaStreamCreate(cudaStream_t* stream) {
  return cudaStreamCreateWithFlags(stream, cudaStreamDefault);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned int flags) {
  return runtime_call([&] {
    if (!stream || flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
    *stream = &immortal<Streams>().handles.emplace_back();
    streams().push_back({.handle = *stream, .blocking = flags == cudaStreamDefault});
    return cudaSuccess;
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call([&] {
    Stream* found = stream ? find_stream(stream) : nullptr;
    if (!found) return cudaErrorInvalidResourceHandle;
    found->destroyed = true;
    found->capture.reset();
    drop_finished_streams();
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call([&] { return wait_for_stream(stream); });
}

cudaError_t cudaDeviceSynchronize() { return runtime_call(wait_for_device); }
