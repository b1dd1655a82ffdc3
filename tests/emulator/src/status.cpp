#include "status.hpp"

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "streams.hpp"

namespace emulator::detail {
namespace {

template <class Status>
struct PlannedFailure {
  int calls_left = 0;
  Status status{};

  bool is_due() { return calls_left > 0 && --calls_left == 0; }
};

struct Fault {
  std::string text = "a kernel failed";
  bool unreported = false;
};

PlannedFailure<cudaError_t> runtime_failure;
PlannedFailure<cublasStatus_t> cublas_failure;
Device current_device = Device::Sm86;
cudaError_t last_error = cudaSuccess;

[[gnu::destructor]] void fail_on_unreported_fault() {
  const std::string text = take_fault();
  if (text.empty()) return;
  std::fprintf(stderr, "emulator: a fault was never reported: %s\n", text.c_str());
  std::fflush(nullptr);
  std::_Exit(1);
}

struct ErrorWords {
  cudaError_t error;
  const char* name;
  const char* meaning;
};

constexpr ErrorWords kErrors[] = {
    {cudaSuccess, "cudaSuccess", "no error"},
    {cudaErrorInvalidValue, "cudaErrorInvalidValue", "invalid argument"},
    {cudaErrorMemoryAllocation, "cudaErrorMemoryAllocation", "out of memory"},
    {cudaErrorInitializationError, "cudaErrorInitializationError", "the runtime could not start"},
    {cudaErrorInvalidConfiguration, "cudaErrorInvalidConfiguration", "bad grid or block size"},
    {cudaErrorInvalidMemcpyDirection, "cudaErrorInvalidMemcpyDirection", "bad direction of copy"},
    {cudaErrorStubLibrary, "cudaErrorStubLibrary", "the driver is only a stub"},
    {cudaErrorInsufficientDriver, "cudaErrorInsufficientDriver", "the driver is missing or too old"},
    {cudaErrorNoDevice, "cudaErrorNoDevice", "there is no device"},
    {cudaErrorInvalidDevice, "cudaErrorInvalidDevice", "no device has this number"},
    {cudaErrorNoKernelImageForDevice, "cudaErrorNoKernelImageForDevice", "not compiled for this device"},
    {cudaErrorInvalidResourceHandle, "cudaErrorInvalidResourceHandle", "bad handle"},
    {cudaErrorIllegalState, "cudaErrorIllegalState", "not possible in this state"},
    {cudaErrorIllegalAddress, "cudaErrorIllegalAddress", "a kernel used a bad address"},
    {cudaErrorLaunchOutOfResources, "cudaErrorLaunchOutOfResources", "the launch needs too much"},
    {cudaErrorLaunchFailure, "cudaErrorLaunchFailure", "a kernel failed"},
    {cudaErrorNotSupported, "cudaErrorNotSupported", "not supported"},
    {cudaErrorStreamCaptureUnsupported, "cudaErrorStreamCaptureUnsupported", "not allowed during a capture"},
    {cudaErrorStreamCaptureInvalidated, "cudaErrorStreamCaptureInvalidated", "an error spoilt the capture"},
    {cudaErrorStreamCaptureImplicit, "cudaErrorStreamCaptureImplicit", "would wait for a capturing stream"},
};

ErrorWords words_for(cudaError_t error) {
  for (const ErrorWords& words : kErrors) {
    if (words.error == error) return words;
  }
  return {error, "cudaErrorUnknown", "unknown error"};
}

}  // namespace

Counters tally;

void die(const char* reason) {
  std::fprintf(stderr, "emulator: %s\n", reason);
  std::abort();
}

void record_fault(const std::string& text) {
  if (auto& fault = immortal<Fault>(); !fault.unreported) fault = {text, true};
}

cudaError_t fault_status() { return immortal<Fault>().unreported ? cudaErrorLaunchFailure : cudaSuccess; }

Device device() { return current_device; }

cudaError_t runtime_refusal() {
  if (runtime_failure.is_due()) return runtime_failure.status;
  if (current_device == Device::NoDriver) return cudaErrorInsufficientDriver;
  return current_device == Device::None ? cudaErrorNoDevice : cudaSuccess;
}

cublasStatus_t cublas_refusal() {
  if (cublas_failure.is_due()) return cublas_failure.status;
  const bool absent = current_device == Device::None || current_device == Device::NoDriver;
  return absent ? CUBLAS_STATUS_NOT_INITIALIZED : CUBLAS_STATUS_SUCCESS;
}

cudaError_t remember(cudaError_t status) {
  if (status != cudaSuccess) last_error = status;
  return status;
}

}  // namespace emulator::detail

using namespace emulator::detail;

emulator::Counters emulator::counters() { return tally; }
void emulator::reset_counters() { tally = {.live_bytes = tally.live_bytes}; }
void emulator::set_device(Device device) { current_device = device; }
void emulator::fail_runtime_call(int n, cudaError_t status) { runtime_failure = {n, status}; }
void emulator::fail_cublas_call(int n, cublasStatus_t status) { cublas_failure = {n, status}; }
bool emulator::failure_is_planned() {
  return runtime_failure.calls_left > 0 || cublas_failure.calls_left > 0;
}

std::string emulator::take_fault() {
  run_all_streams();
  return fault_status() == cudaSuccess ? "" : cudaGetErrorString(cudaErrorLaunchFailure);
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }

const char* cudaGetErrorName(cudaError_t error) { return words_for(error).name; }

const char* cudaGetErrorString(cudaError_t error) {
  if (error != cudaErrorLaunchFailure) return words_for(error).meaning;
  auto& fault = immortal<Fault>();
  fault.unreported = false;
  return fault.text.c_str();
}
