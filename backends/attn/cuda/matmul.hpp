#pragma once

#include <cublas_v2.h>
#include <cuda_runtime.h>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <map>
#include <memory>
#include <type_traits>

#include "attn/core/element.hpp"
#include "attn/core/tensor.hpp"
#include "attn/core/transfer.hpp"
#include "attn/cuda/launch.hpp"
#include "attn/cuda/status.hpp"

namespace attn::detail::gpu {

inline void check(const char* task, cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail<CudaError>("Cuda: ", task, " failed: ", cublasGetStatusString(status));
}

/// This thread's cuBLAS handle for the current device, aimed at the stream.
inline cublasHandle_t blas_handle(Device device) {
  struct Destroy {
    void operator()(cublasHandle_t handle) const { cublasDestroy(handle); }
  };
  using Handle = std::unique_ptr<std::remove_pointer_t<cublasHandle_t>, Destroy>;
  thread_local std::map<int, Handle> handles;

  int ordinal = 0;
  check("finding the device", cudaGetDevice(&ordinal));
  Handle& handle = handles[ordinal];
  if (handle == nullptr) {
    cublasHandle_t created = nullptr;
    check("starting cuBLAS", cublasCreate(&created));
    Handle owner(created);
    // Otherwise the partial sums of a 16-bit product may be rounded to 16 bits.
    check("starting cuBLAS", cublasSetMathMode(created, CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION));
    handle = std::move(owner);
  }
  check("giving cuBLAS the stream", cublasSetStream(handle.get(), device.stream));
  return handle.get();
}

/// y = x w^T, with sums in fp32 and without TF32.
template <class T>
void matmul(const Queue& queue, View<const T, Device> x, View<const T, Device> w, View<T, Device> y) {
  if (std::max({x.extent(0), x.extent(1), w.extent(0)}) > INT32_MAX) {
    fail<ShapeError>("matmul: x is ", x.shape(), " and w is ", w.shape(), "; expected no extent above ",
                     INT32_MAX);
  }
  if (y.size() == 0) return;
  Tensor<T, Device> own_x;
  Tensor<T, Device> own_w;
  Tensor<T, Device> own_y;
  if (!y.contiguous() || x.extent(1) == 0) own_y = zeros<T>(queue, y.shape());
  if (x.extent(1) > 0) {
    constexpr cudaDataType_t kType =
        std::same_as<T, float> ? CUDA_R_32F : (std::same_as<T, bf16> ? CUDA_R_16BF : CUDA_R_16F);
    const auto rows = static_cast<int>(x.extent(0));
    const auto depth = static_cast<int>(x.extent(1));
    const auto outputs = static_cast<int>(w.extent(0));
    const T* const left = packed(queue, w, own_w).data();
    const T* const right = packed(queue, x, own_x).data();
    const float one = 1;
    const float zero = 0;
    // cuBLAS is column-major, so it is asked for y^T = w x^T.
    check("a matrix product",
          cublasGemmEx(blas_handle(queue.device), CUBLAS_OP_T, CUBLAS_OP_N, outputs, rows, depth, &one, left,
                       kType, depth, right, kType, depth, &zero, own_y.given() ? own_y.data() : y.data(),
                       kType, outputs, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
  }
  if (own_y.given()) copy(queue, read_only(own_y), y);
}

/// The same for fp32 activations and 16-bit weights, a pair that cuBLAS does not take. The weights are
/// widened a slab at a time, which saves memory but not time.
template <class W>
requires(!std::same_as<W, float>) void matmul(const Queue& queue, View<const float, Device> x,
                                              View<const W, Device> w, View<float, Device> y) {
  constexpr std::int64_t kSlabElements = 1 << 22;  // 16 MiB, which a GPU's L2 holds until cuBLAS reads them
  if (y.size() == 0) return;
  const std::int64_t step =
      std::clamp<std::int64_t>(kSlabElements / std::max<std::int64_t>(1, w.extent(1)), 1, w.extent(0));
  auto slab = unfilled<float>(queue, {step, w.extent(1)});
  for (std::int64_t first = 0; first < w.extent(0); first += step) {
    const std::int64_t count = std::min(step, w.extent(0) - first);
    const auto wide = slab.view().slice(0, 0, count);
    copy(queue, w.slice(0, first, count), wide);
    matmul<float>(queue, x, read_only(wide), y.slice(1, first, count));
  }
}

}  // namespace attn::detail::gpu
