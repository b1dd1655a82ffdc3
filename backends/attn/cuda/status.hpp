#pragma once

#include <cuda_runtime.h>

#include "attn/core/error.hpp"

namespace attn {

/// A failure that CUDA or cuBLAS reported. A kernel's own fault comes from a later call, such as the next
/// wait.
class CudaError : public Error {
 public:
  using Error::Error;
};

namespace detail::gpu {

[[noreturn, gnu::noinline]] inline void throw_status(const char* task, cudaError_t status) {
  const char* const cause = cudaGetErrorString(status);
  cudaGetLastError();  // the exception carries it now, so the caller's own next check must not find it
  if (status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver ||
      status == cudaErrorStubLibrary) {
    fail<CudaError>("Cuda: there is no usable GPU (", cause,
                    "); expected an NVIDIA GPU of sm_80 or later and its driver. ",
                    "attn::Cuda::available() tells beforehand");
  }
  if (status == cudaErrorNoKernelImageForDevice) {
    fail<CudaError>("Cuda: there is no usable GPU (", cause,
                    "); expected one of sm_80 or later that this program was compiled for");
  }
  fail<CudaError>("Cuda: ", task, " failed: ", cause, " (", cudaGetErrorName(status), ")");
}

inline void check(const char* task, cudaError_t status) {
  if (status != cudaSuccess) throw_status(task, status);
}

}  // namespace detail::gpu
}  // namespace attn
