#pragma once

// Faults, error codes and counters.

#include <string>

#include "emulator/control.hpp"

namespace emulator::detail {

/// The one `T`. It is never destroyed, since destructors of static objects may still call the runtime.
template <class T>
T& immortal() {
  static T& object = *new T();
  return object;
}

extern Counters tally;

/// For when the emulator itself cannot go on.
[[noreturn]] void die(const char* reason);

/// Keeps the text, unless an earlier fault is still unreported.
void record_fault(const std::string& text);

/// What a synchronising call returns.
cudaError_t fault_status();

Device device();

/// What a call returns in place of running: a planned failure, or the lack of a device.
cudaError_t runtime_refusal();
cublasStatus_t cublas_refusal();

/// Keeps an error for cudaGetLastError.
cudaError_t remember(cudaError_t status);

/// The frame of every runtime call.
template <class Body>
cudaError_t runtime_call(Body body) {
  const cudaError_t refusal = runtime_refusal();
  return remember(refusal != cudaSuccess ? refusal : body());
}

}  // namespace emulator::detail
