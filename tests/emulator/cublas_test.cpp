#include <cublas_v2.h>

#include <concepts>

#include "harness.hpp"

using attn::bf16;
using attn::f16;

namespace {

template <class T>
constexpr cudaDataType kType = std::same_as<T, float>  ? CUDA_R_32F
                               : std::same_as<T, bf16> ? CUDA_R_16BF
                                                       : CUDA_R_16F;

template <class T>
struct Operand {
  const DeviceArray<T>& array;
  int leading;
  cublasOperation_t op = CUBLAS_OP_N;
};

template <class T>
std::vector<T> as(const std::vector<float>& values) {
  return std::vector<T>(values.begin(), values.end());
}

class Blas {
 public:
  Blas() { REQUIRE(cublasCreate(&handle_) == CUBLAS_STATUS_SUCCESS); }
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas() { cublasDestroy(handle_); }

  cublasHandle_t handle() const { return handle_; }

  /// c (2 x 2) = 2 op(a) op(b) + beta c.
  template <class In, class Out>
  cublasStatus_t gemm(int k, Operand<In> a, Operand<In> b, Operand<Out> c, float beta = 0) const {
    const float alpha = 2;
    return cublasGemmEx(handle_, a.op, b.op, 2, 2, k, &alpha, a.array.data(), kType<In>, a.leading,
                        b.array.data(), kType<In>, b.leading, &beta, c.array.data(), kType<Out>, c.leading,
                        CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT);
  }

 private:
  cublasHandle_t handle_ = nullptr;
};

}  // namespace

TEST_CASE_TEMPLATE("[1 2 3; 4 5 6] times its transpose is [14 32; 32 77], however it is stored", T, float,
                   bf16, f16) {
  const Blas blas;
  const DeviceArray<T> by_columns(as<T>({1, 4, 99, 2, 5, 99, 3, 6}));
  const DeviceArray<T> by_rows(as<T>({1, 2, 3, 99, 4, 5, 6}));
  for (const auto& a : {Operand<T>{by_columns, 3}, Operand<T>{by_rows, 4, CUBLAS_OP_T}}) {
    for (const auto& b : {Operand<T>{by_columns, 3, CUBLAS_OP_T}, Operand<T>{by_rows, 4}}) {
      const DeviceArray<float> c(4);  // NaN, which a beta of 0 must not read.
      CHECK(blas.gemm(3, a, b, Operand<float>{c, 2}) == CUBLAS_STATUS_SUCCESS);
      CHECK(c.read() == std::vector<float>{28, 64, 64, 154});
    }
  }
}

TEST_CASE("a long product lands in columns, added to what was there") {
  const Blas blas;
  std::vector<float> lines(2 * 37, 1);
  lines[3] = 2;
  lines[37 + 36] = 5;
  const DeviceArray<bf16> a(as<bf16>(lines));
  const DeviceArray<bf16> b(as<bf16>(std::vector<float>(2 * 37, 1)));
  const DeviceArray<bf16> c(as<bf16>({1, 2, 3, 4, 5}));
  CHECK(blas.gemm<bf16, bf16>(37, {a, 37, CUBLAS_OP_T}, {b, 37}, {c, 3}, 10) == CUBLAS_STATUS_SUCCESS);
  const std::vector<bf16> sums = c.read();
  CHECK(std::vector<float>(sums.begin(), sums.end()) == std::vector<float>{86, 102, 3, 116, 132});
}

TEST_CASE("a product waits on its handle's stream") {
  const Blas blas;
  const OwnedStream stream;
  const DeviceArray<float> ones(std::vector<float>(4, 1));
  const DeviceArray<float> c(std::vector<float>(4, 0));
  CHECK(cublasSetStream(blas.handle(), stream) == CUBLAS_STATUS_SUCCESS);
  CHECK(blas.gemm<float, float>(2, {ones, 2}, {ones, 2}, {c, 2}) == CUBLAS_STATUS_SUCCESS);
  CHECK(c.read()[0] == 0);
  CHECK(c.read(stream)[0] == 4);
}

TEST_CASE("bad products are refused, or fault") {
  const Blas blas;
  const DeviceArray<float> x(6);
  const DeviceArray<float> c(4);
  const DeviceArray<bf16> narrow(4);
  CHECK(blas.gemm<float, float>(3, {x, 2, CUBLAS_OP_T}, {x, 3}, {c, 2}) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(blas.gemm<float, float>(3, {x, 2}, {x, 2}, {c, 2}) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(blas.gemm<float, float>(3, {x, 2}, {x, 3}, {c, 1}) == CUBLAS_STATUS_INVALID_VALUE);
  CHECK(blas.gemm<float, bf16>(3, {x, 2}, {x, 3}, {narrow, 2}) == CUBLAS_STATUS_NOT_SUPPORTED);

  CHECK(blas.gemm<float, float>(3, {x, 2}, {x, 4}, {c, 2}) == CUBLAS_STATUS_SUCCESS);
  CHECK(emulator::take_fault() == Mentions{"cublasGemmEx: 28 bytes lie outside"});

  emulator::fail_cublas_call(1, CUBLAS_STATUS_ALLOC_FAILED);
  CHECK(blas.gemm<float, float>(3, {x, 2}, {x, 3}, {c, 2}) == CUBLAS_STATUS_ALLOC_FAILED);
}
