#pragma once

#include <cuda_runtime.h>

#include "attn/cuda.hpp"

/// Runs on a stream that the default one does not wait for, so that work queued on the wrong stream shows.
inline attn::Cuda test_backend() {
  static const attn::Cuda backend = [] {
    cudaStream_t stream = nullptr;
    attn::detail::gpu::check("making a stream", cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    return attn::Cuda{stream};
  }();
  return backend;
}
