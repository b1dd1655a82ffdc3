// Device memory, launches, and how errors reach the caller.
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

#include "harness.hpp"
#include "src/asan.hpp"

namespace {

/// Whether a copy of this process ends badly when it runs `body` and exits.
template <class Body>
bool ends_badly(Body body) {
  std::fflush(nullptr);
  const pid_t child = fork();
  REQUIRE(child >= 0);
  if (child == 0) {
    std::signal(SIGSEGV, [](int) { std::_Exit(1); });
    std::signal(SIGBUS, [](int) { std::_Exit(1); });
    close(STDERR_FILENO);
    body();
    std::exit(0);
  }
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status != 0;
}

void faulty_kernel() { simt::load_shared<int>(0); }

struct Reader {
  std::int64_t index;
  const int* from;

  void operator()() const { simt::multiply(static_cast<float>(from[index]), 1); }
};

template <std::size_t Bytes>
struct Bulky {
  std::array<char, Bytes> bytes{};

  void operator()() const {}
};

}  // namespace

TEST_CASE("device memory is aligned and starts with all bits set, reused or not") {
  for (int round = 0; round < 40; ++round) {
    const DeviceArray<int> memory(200001);
    CHECK(reinterpret_cast<std::uintptr_t>(memory.data()) % 256 == 0);
    CHECK(memory.read() == std::vector<int>(200001, -1));
    CHECK(cudaMemsetAsync(memory.data(), 0, memory.bytes()) == cudaSuccess);
  }
}

TEST_CASE("the host cannot read device memory, though a kernel can") {
  const DeviceArray<int> memory(std::vector{1});
  const Reader reader{0, memory.data()};
  CHECK(ends_badly(reader));
  CHECK_FALSE(ends_badly([&] { launch({}, reader); }));
}

TEST_CASE("freed memory is out of bounds, and cannot be freed again") {
  int* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, 4) == cudaSuccess);
  REQUIRE(cudaFree(memory) == cudaSuccess);
  CHECK(run({}, [memory] { simt::store_global(memory, 1); }) == Mentions{"outside every live allocation"});
  CHECK(cudaFree(memory) == cudaErrorInvalidValue);
  CHECK(emulator::take_fault() == Mentions{"freed twice"});
}

#if defined(EMULATOR_ASAN)
TEST_CASE("AddressSanitizer sees a plain access one byte too far, or after a free") {
  const auto write = [](char* at) { return ends_badly([=] { launch({}, [=] { *at = 0; }); }); };
  char* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, 13) == cudaSuccess);
  CHECK_FALSE(write(memory + 12));
  CHECK(write(memory + 13));
  CHECK(write(memory - 1));
  REQUIRE(cudaFree(memory) == cudaSuccess);
  CHECK(write(memory));
}
#else
TEST_CASE("a plain read past the end, or after a free, finds all bits set") {
  const DeviceArray<int> out(std::vector{0});
  const auto read = [&](const int* at) {
    CHECK(run({}, [at, to = out.data()] { *to = *at; }).empty());
    return out.read()[0];
  };
  int* memory = nullptr;
  REQUIRE(cudaMalloc(&memory, 12) == cudaSuccess);
  REQUIRE(cudaMemsetAsync(memory, 0, 12) == cudaSuccess);
  CHECK(read(memory + 2) == 0);
  CHECK(read(memory + 3) == -1);
  REQUIRE(cudaFree(memory) == cudaSuccess);
  CHECK(read(memory) == -1);
}
#endif

TEST_CASE("a copy's kind and size must fit its pointers") {
  const DeviceArray<int> memory(1);
  std::array<int, 2> host{};
  CHECK(cudaMemcpyAsync(memory.data(), host.data(), 4, cudaMemcpyDeviceToHost) == cudaErrorInvalidValue);
  CHECK(cudaMemcpyAsync(memory.data(), host.data(), 4, cudaMemcpyDeviceToDevice) == cudaErrorInvalidValue);
  CHECK(cudaMemsetAsync(host.data(), 0, 4) == cudaErrorInvalidValue);
  CHECK(cudaMemcpyAsync(host.data(), memory.data(), 5, cudaMemcpyDeviceToHost) == cudaErrorLaunchFailure);
  CHECK(emulator::take_fault() == Mentions{"5 bytes lie outside"});
}

TEST_CASE("the counters follow memory and copies") {
  const std::int64_t live_before = emulator::counters().live_bytes;
  emulator::reset_counters();
  {
    const DeviceArray<int> from(std::vector{1, 2, 3});
    const DeviceArray<int> to(2);
    CHECK(cudaMemcpyAsync(to.data(), from.data() + 1, 8, cudaMemcpyDeviceToDevice) == cudaSuccess);
    CHECK(launch({}, [] {}) == cudaSuccess);
    CHECK(to.read() == std::vector{2, 3});
    const emulator::Counters counters = emulator::counters();
    CHECK(counters.allocations == 2);
    CHECK(counters.live_bytes == live_before + 20);
    CHECK(counters.bytes_to_device == 12);
    CHECK(counters.bytes_to_host == 8);
    CHECK(counters.launches == 1);
    CHECK(counters.synchronisations == 2);
  }
  CHECK(emulator::counters().live_bytes == live_before);
}

TEST_CASE("a host pointer among a kernel's parameters is a fault") {
  static const int in_data = 1;
  const int on_stack = 1;
  const std::vector<int> on_heap{1};
  in_every_order([&] {
    for (const int* pointer : {&in_data, &on_stack, on_heap.data()}) {
      CHECK(run({}, Reader{0, pointer}) == Mentions{"word 1 of a kernel's parameters is a host pointer"});
    }
  });
}

TEST_CASE("pairs of integers are not taken for host pointers") {
  for (const int high : {0, 1, 64, 4096, 24576, 25000, 32768, -1}) {
    const std::array<int, 2> pair{0x400000, high};
    CHECK(run({}, [pair] { simt::count_bits(static_cast<std::uint32_t>(pair[0])); }).empty());
  }
}

TEST_CASE("launches beyond the limits of sm_86 are refused") {
  using Kernel = Bulky<1>;
  const auto allow = [](int bytes) {
    return cudaFuncSetAttribute(entry<Kernel>, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
  };
  CHECK(launch({.blocks = 0}, Kernel{}) == cudaErrorInvalidConfiguration);
  CHECK(launch({.blocks = 1U << 31U}, Kernel{}) == cudaErrorInvalidConfiguration);
  CHECK(launch({.threads = 1025}, Kernel{}) == cudaErrorInvalidConfiguration);
  CHECK(launch({}, Bulky<4096>{}) == cudaSuccess);
  CHECK(launch({}, Bulky<4097>{}) == cudaErrorInvalidValue);
  CHECK(launch({.shared_bytes = 48 << 10}, Kernel{}) == cudaSuccess);
  CHECK(launch({.shared_bytes = (48 << 10) + 1}, Kernel{}) == cudaErrorInvalidValue);
  CHECK(allow((99 << 10) + 1) == cudaErrorInvalidValue);
  CHECK(allow(99 << 10) == cudaSuccess);
  CHECK(launch({.shared_bytes = 99 << 10}, Kernel{}) == cudaSuccess);
  CHECK(launch({.shared_bytes = 99 << 10}, Bulky<4096>{}) == cudaErrorInvalidValue);
}

TEST_CASE("a fault fails every synchronisation until its text is read") {
  CHECK(launch({}, [] { faulty_kernel(); }) == cudaSuccess);
  CHECK(cudaStreamSynchronize(nullptr) == cudaErrorLaunchFailure);
  CHECK(cudaDeviceSynchronize() == cudaErrorLaunchFailure);
  CHECK(std::string(cudaGetErrorString(cudaGetLastError())) == Mentions{"runtime_test.cpp:"});
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(cudaGetLastError() == cudaSuccess);
}

TEST_CASE("a fault that nobody reads fails the process, even in work that nobody waits for") {
  const auto queue_fault = [] { launch({}, [] { faulty_kernel(); }); };
  CHECK(ends_badly(queue_fault));
  CHECK_FALSE(ends_badly([&] {
    queue_fault();
    cudaGetErrorString(cudaDeviceSynchronize());
  }));
}

TEST_CASE("the device can be absent or too old") {
  int count = -1;
  int major = 0;
  emulator::set_device(emulator::Device::None);
  CHECK(cudaGetDeviceCount(&count) == cudaErrorNoDevice);
  CHECK(count == 0);
  emulator::set_device(emulator::Device::NoDriver);
  CHECK(cudaGetDevice(&count) == cudaErrorInsufficientDriver);
  emulator::set_device(emulator::Device::Sm75);
  CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0) == cudaSuccess);
  CHECK(major == 7);
  CHECK(launch({}, [] {}) == cudaErrorNoKernelImageForDevice);
  emulator::set_device(emulator::Device::Sm86);
}

TEST_CASE("a planned failure strikes one call") {
  emulator::fail_runtime_call(2, cudaErrorMemoryAllocation);
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
  CHECK(emulator::failure_is_planned());
  CHECK(std::string(cudaGetErrorName(cudaDeviceSynchronize())) == "cudaErrorMemoryAllocation");
  CHECK_FALSE(emulator::failure_is_planned());
  CHECK(cudaDeviceSynchronize() == cudaSuccess);
}
