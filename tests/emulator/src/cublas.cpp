#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "arena.hpp"
#include "attn/core/element.hpp"
#include "cublas_v2.h"
#include "handles.hpp"
#include "numbers.hpp"
#include "status.hpp"
#include "streams.hpp"

using namespace emulator::detail;

struct cublasContext {  // NOLINT(readability-identifier-naming)
  cudaStream_t stream = nullptr;
};

namespace {

using Contexts = Handles<cublasContext>;

/// Column-major. A factor is seen as lines along the summed index, whichever way it is stored.
struct Matrix {
  const void* data;
  cudaDataType type;
  int leading;
  int lines;
  int length;
  bool lines_are_columns;

  int rows() const { return lines_are_columns ? length : lines; }
  int columns() const { return lines_are_columns ? lines : length; }
  bool has_valid_shape() const { return lines >= 0 && length >= 0 && leading >= std::max(1, rows()); }

  bool is_usable() const {
    if (lines == 0 || length == 0) return true;
    const std::size_t element = type == CUDA_R_32F ? 4 : 2;
    if (reinterpret_cast<std::uintptr_t>(data) % element != 0) {
      record_fault("cublasGemmEx: a matrix is misaligned");
      return false;
    }
    const auto span = static_cast<std::size_t>(std::int64_t{leading} * (columns() - 1) + rows());
    return require_live(data, span * element, "cublasGemmEx");
  }
};

constexpr std::ptrdiff_t kChunk = 16;

template <class T>
void widen_line(const Matrix& matrix, std::ptrdiff_t line, float* to) {
  const auto* from =
      static_cast<const T*>(matrix.data) + line * (matrix.lines_are_columns ? matrix.leading : 1);
  const std::ptrdiff_t step = matrix.lines_are_columns ? 1 : matrix.leading;
  std::ptrdiff_t i = 0;
  for (; step == 1 && i + kChunk <= matrix.length; i += kChunk) {  // A fixed count vectorises at -O2.
    ATTN_DETAIL_INDEPENDENT
    for (std::ptrdiff_t j = 0; j < kChunk; ++j) to[i + j] = widen(from[i + j]);
  }
  for (; i < matrix.length; ++i) to[i] = widen(from[i * step]);
}

float dot(const float* a, const float* b, std::ptrdiff_t padded_length) {
  Floats sums[4] = {};
  for (std::ptrdiff_t i = 0; i < padded_length; i += kChunk) {
#pragma GCC unroll 4
    for (int j = 0; j < 4; ++j) sums[j] += load_floats(a + i + 4 * j) * load_floats(b + i + 4 * j);
  }
  const Floats sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  return (sum[0] + sum[1]) + (sum[2] + sum[3]);
}

struct Gemm {
  Matrix a;
  Matrix b;
  Matrix c;
  float alpha;
  float beta;

  template <class In, class Out>
  void multiply() const {
    const std::ptrdiff_t padded = (a.length + kChunk - 1) / kChunk * kChunk;
    std::vector<float> a_line(static_cast<std::size_t>(padded));
    std::vector<float> b_lines(static_cast<std::size_t>(padded * b.lines));
    for (std::ptrdiff_t j = 0; j < b.lines; ++j) widen_line<In>(b, j, b_lines.data() + j * padded);
    for (std::ptrdiff_t i = 0; i < a.lines; ++i) {
      widen_line<In>(a, i, a_line.data());
      for (std::ptrdiff_t j = 0; j < b.lines; ++j) {
        Out& out = static_cast<Out*>(const_cast<void*>(c.data))[i + j * c.leading];
        const float kept = beta == 0 ? 0 : beta * widen(out);
        out = static_cast<Out>(alpha * dot(a_line.data(), b_lines.data() + j * padded, padded) + kept);
      }
    }
  }

  template <class In>
  void multiply_halves() const {
    c.type == CUDA_R_32F ? multiply<In, float>() : multiply<In, In>();
  }

  void operator()() const {
    if (!a.is_usable() || !b.is_usable() || !c.is_usable()) return;
    if (a.type == CUDA_R_32F) multiply<float, float>();
    if (a.type == CUDA_R_16BF) multiply_halves<attn::bf16>();
    if (a.type == CUDA_R_16F) multiply_halves<attn::f16>();
  }
};

template <class Body>
cublasStatus_t cublas_call(cublasHandle_t handle, Body body) {
  if (const cublasStatus_t refusal = cublas_refusal(); refusal != CUBLAS_STATUS_SUCCESS) return refusal;
  return Contexts::exists(handle) ? body() : CUBLAS_STATUS_NOT_INITIALIZED;
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  if (const cublasStatus_t refusal = cublas_refusal(); refusal != CUBLAS_STATUS_SUCCESS) return refusal;
  if (forbid_strict_captures() != cudaSuccess) return CUBLAS_STATUS_NOT_INITIALIZED;  // It allocates.
  *handle = Contexts::create({});
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return cublas_call(handle, [&] {
    Contexts::destroy(handle);
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return cublas_call(handle, [&] {
    handle->stream = stream;
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t /*mode*/) {
  return cublas_call(handle, [] { return CUBLAS_STATUS_SUCCESS; });
}

const char* cublasGetStatusString(cublasStatus_t status) {
  switch (status) {
    case CUBLAS_STATUS_SUCCESS:
      return "no error";
    case CUBLAS_STATUS_NOT_INITIALIZED:
      return "there is no device, or no such handle";
    case CUBLAS_STATUS_ALLOC_FAILED:
      return "out of memory";
    case CUBLAS_STATUS_INVALID_VALUE:
      return "invalid argument";
    case CUBLAS_STATUS_EXECUTION_FAILED:
      return "the product could not be launched";
    case CUBLAS_STATUS_NOT_SUPPORTED:
      return "not supported";
    default:
      return "internal error";
  }
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_op, cublasOperation_t b_op, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int lda,
                            const void* b, cudaDataType b_type, int ldb, const void* beta, void* c,
                            cudaDataType c_type, int ldc, cublasComputeType_t /*compute_type*/,
                            cublasGemmAlgo_t /*algorithm*/) {
  return cublas_call(handle, [&] {
    if (!alpha || !beta) return CUBLAS_STATUS_INVALID_VALUE;
    const Gemm gemm{.a = {a, a_type, lda, m, k, a_op == CUBLAS_OP_T},
                    .b = {b, b_type, ldb, n, k, b_op == CUBLAS_OP_N},
                    .c = {c, c_type, ldc, n, m, true},
                    .alpha = *static_cast<const float*>(alpha),
                    .beta = *static_cast<const float*>(beta)};
    if (!gemm.a.has_valid_shape() || !gemm.b.has_valid_shape() || !gemm.c.has_valid_shape()) {
      return CUBLAS_STATUS_INVALID_VALUE;
    }
    if (a_type != b_type || (c_type != a_type && c_type != CUDA_R_32F)) return CUBLAS_STATUS_NOT_SUPPORTED;
    if (m == 0 || n == 0) return CUBLAS_STATUS_SUCCESS;
    ++tally.gemms;
    return submit(handle->stream, gemm) == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                                                       : CUBLAS_STATUS_EXECUTION_FAILED;
  });
}
