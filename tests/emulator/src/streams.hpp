#pragma once

// Streams hold their work back until something waits for it.

#include <functional>
#include <vector>

#include "cuda_runtime.h"

namespace emulator::detail {

using Work = std::function<void()>;

/// Success if the stream may be given work now. Otherwise spoils the capture or records the fault concerned.
cudaError_t check_stream(cudaStream_t handle);

/// Queues or captures the work, if `check_stream` allows.
cudaError_t submit(cudaStream_t handle, Work work);

bool is_capturing(cudaStream_t handle);

/// For a call that cannot be captured: fails, and spoils the capture, if the stream is capturing.
cudaError_t forbid_capture_of(cudaStream_t handle);

/// The same if any stream is capturing, other than in the relaxed mode.
cudaError_t forbid_strict_captures();

cudaError_t begin_capture(cudaStream_t handle, cudaStreamCaptureMode mode);
cudaError_t end_capture(cudaStream_t handle, std::vector<Work>& captured);

/// These count as synchronisations, and report a fault.
cudaError_t wait_for_stream(cudaStream_t handle);
cudaError_t wait_for_device();

void run_all_streams();

}  // namespace emulator::detail
