#pragma once

// What the emulator's own tests share.

#include <cuda_runtime.h>
#include <doctest/doctest.h>

#include <cstddef>
#include <string>
#include <vector>

#include "attn/cuda/simt.hpp"
#include "emulator/control.hpp"

TYPE_TO_STRING(attn::bf16);
TYPE_TO_STRING(attn::f16);

namespace simt = attn::detail::simt;

struct alignas(16) Chunk {
  float values[4];
};

template <class Kernel>
__global__ void entry(const __grid_constant__ Kernel kernel) {
  kernel();
}

struct Shape {
  unsigned blocks = 1;
  unsigned threads = 32;
  std::size_t shared_bytes = 0;
  cudaStream_t stream = nullptr;
};

template <class Kernel>
cudaError_t launch(Shape shape, Kernel kernel) {
  const cudaLaunchConfig_t config{shape.blocks, shape.threads, shape.shared_bytes, shape.stream, nullptr, 0};
  return cudaLaunchKernelEx(&config, entry<Kernel>, kernel);
}

/// Runs the kernel, and returns its fault or "".
template <class Kernel>
std::string run(Shape shape, Kernel kernel) {
  REQUIRE(launch(shape, kernel) == cudaSuccess);
  return emulator::take_fault();
}

/// Compares equal to any text that holds `part`.
struct Mentions {
  std::string part;

  friend bool operator==(const std::string& text, const Mentions& mentions) {
    return text.find(mentions.part) != std::string::npos;
  }

  friend doctest::String toString(const Mentions& mentions) {  // NOLINT(readability-identifier-naming)
    return ("..." + mentions.part + "...").c_str();
  }
};

template <class T>
class DeviceArray {
 public:
  explicit DeviceArray(std::size_t size) : size_(size) {
    REQUIRE(cudaMalloc(&data_, bytes()) == cudaSuccess);
  }

  explicit DeviceArray(const std::vector<T>& values) : DeviceArray(values.size()) {
    REQUIRE(cudaMemcpyAsync(data_, values.data(), bytes(), cudaMemcpyHostToDevice) == cudaSuccess);
    REQUIRE(cudaStreamSynchronize(nullptr) == cudaSuccess);
  }

  DeviceArray(const DeviceArray&) = delete;
  DeviceArray& operator=(const DeviceArray&) = delete;
  ~DeviceArray() { cudaFree(data_); }

  T* data() const { return data_; }
  std::size_t bytes() const { return size_ * sizeof(T); }

  std::vector<T> read(cudaStream_t stream = nullptr) const {
    std::vector<T> values(size_);
    REQUIRE(cudaMemcpyAsync(values.data(), data_, bytes(), cudaMemcpyDeviceToHost, stream) == cudaSuccess);
    return values;
  }

 private:
  T* data_ = nullptr;
  std::size_t size_;
};

class OwnedStream {
 public:
  explicit OwnedStream(unsigned flags = cudaStreamNonBlocking) {
    REQUIRE(cudaStreamCreateWithFlags(&handle_, flags) == cudaSuccess);
  }

  OwnedStream(const OwnedStream&) = delete;
  OwnedStream& operator=(const OwnedStream&) = delete;
  ~OwnedStream() { cudaStreamDestroy(handle_); }

  operator cudaStream_t() const { return handle_; }

 private:
  cudaStream_t handle_ = nullptr;
};

template <class Body>
void in_every_order(Body body) {
  using emulator::Order;
  const Order before = emulator::order();
  for (const Order order : {Order::Forward, Order::Reverse, Order::Shuffle}) {
    CAPTURE(order);
    emulator::set_order(order);
    body();
  }
  emulator::set_order(before);
}
