// When queued work runs, and what a graph captures.
#include "harness.hpp"

namespace {

/// Queues a kernel that appends a decimal digit to a number.
void append(int* number, int digit, cudaStream_t stream) {
  REQUIRE(launch({.threads = 1, .stream = stream}, [=] { *number = *number * 10 + digit; }) == cudaSuccess);
}

const std::vector<int> zero{0};

}  // namespace

TEST_CASE("a read from another stream comes too early, until the writer is waited for") {
  in_every_order([] {
    const DeviceArray<int> number(zero);
    const OwnedStream writer;
    const OwnedStream reader;
    append(number.data(), 7, writer);
    CHECK(number.read(reader)[0] == 0);
    CHECK(number.read()[0] == 0);
    CHECK(cudaStreamSynchronize(writer) == cudaSuccess);
    CHECK(number.read(reader)[0] == 7);
  });
}

TEST_CASE("the default stream takes turns with blocking streams, which ignore each other") {
  const DeviceArray<int> number(zero);
  const OwnedStream first(cudaStreamDefault);
  const OwnedStream second(cudaStreamDefault);
  append(number.data(), 1, first);
  append(number.data(), 2, nullptr);
  append(number.data(), 4, first);
  append(number.data(), 3, second);
  CHECK(number.read(second)[0] == 123);
  CHECK(number.read()[0] == 1234);
}

TEST_CASE("a destroyed stream finishes its work, but using it is a fault") {
  const DeviceArray<int> number(zero);
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreate(&stream) == cudaSuccess);
  append(number.data(), 5, stream);
  CHECK(cudaStreamDestroy(stream) == cudaSuccess);
  CHECK(number.read()[0] == 5);
  CHECK(cudaStreamSynchronize(stream) == cudaErrorInvalidResourceHandle);
  CHECK(emulator::take_fault() == Mentions{"after it was destroyed"});
}

TEST_CASE("memory from cudaMallocAsync lives only between its stream's allocation and free") {
  const OwnedStream owner;
  const OwnedStream other;
  int* memory = nullptr;
  REQUIRE(cudaMallocAsync(&memory, 4, owner) == cudaSuccess);
  const auto clear_on = [&](cudaStream_t stream) {
    REQUIRE(cudaMemsetAsync(memory, 0, 4, stream) == cudaSuccess);
    const cudaError_t status = cudaStreamSynchronize(stream);
    return std::string(cudaGetErrorString(status));
  };
  CHECK(clear_on(other) == Mentions{"outside every live allocation"});
  CHECK(clear_on(owner) == "no error");
  CHECK(cudaFreeAsync(memory, owner) == cudaSuccess);
  CHECK(clear_on(owner) == Mentions{"outside every live allocation"});
}

TEST_CASE("a graph runs only when launched, with fresh scratch memory each time") {
  const DeviceArray<int> number(zero);
  const OwnedStream stream;
  const auto live_before = emulator::counters().live_bytes;

  int* scratch = nullptr;
  cudaGraph_t graph = nullptr;
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  REQUIRE(cudaMallocAsync(&scratch, 4, stream) == cudaSuccess);
  REQUIRE(launch({.threads = 1, .stream = stream}, [scratch, to = number.data()] {
            simt::store_global(scratch, *scratch + 4);
            *to = *to * 10 + *scratch;
          }) == cudaSuccess);
  REQUIRE(cudaFreeAsync(scratch, stream) == cudaSuccess);
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  CHECK(number.read(stream)[0] == 0);

  cudaGraphExec_t exec = nullptr;
  REQUIRE(cudaGraphInstantiate(&exec, graph, 0) == cudaSuccess);
  CHECK(cudaGraphDestroy(graph) == cudaSuccess);
  CHECK(cudaGraphLaunch(exec, stream) == cudaSuccess);
  CHECK(cudaGraphLaunch(exec, stream) == cudaSuccess);
  CHECK(cudaGraphExecDestroy(exec) == cudaSuccess);
  CHECK(cudaGraphLaunch(exec, stream) == cudaErrorInvalidValue);
  CHECK(number.read(stream)[0] == 33);
  CHECK(emulator::counters().live_bytes == live_before);
}

TEST_CASE("what cannot be captured fails, and spoils the capture") {
  const DeviceArray<int> number(zero);
  const OwnedStream stream(cudaStreamDefault);
  const auto during_capture = [&](auto call) {
    cudaGraph_t graph = nullptr;
    REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
    const cudaError_t status = call();
    CHECK(cudaMemsetAsync(number.data(), 0, 4, stream) == cudaErrorStreamCaptureInvalidated);
    CHECK(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
    CHECK(graph == nullptr);
    return status;
  };
  int host = 0;
  void* memory = nullptr;
  const auto upload = [&] {
    return cudaMemcpyAsync(number.data(), &host, 4, cudaMemcpyHostToDevice, stream);
  };
  const auto download = [&] {
    return cudaMemcpyAsync(&host, number.data(), 4, cudaMemcpyDeviceToHost, stream);
  };
  CHECK(during_capture([&] { return cudaStreamSynchronize(stream); }) == cudaErrorStreamCaptureUnsupported);
  CHECK(during_capture(cudaDeviceSynchronize) == cudaErrorStreamCaptureUnsupported);
  CHECK(during_capture([&] { return cudaMalloc(&memory, 4); }) == cudaErrorStreamCaptureUnsupported);
  CHECK(during_capture([&] { return cudaFree(number.data()); }) == cudaErrorStreamCaptureUnsupported);
  CHECK(during_capture(upload) == cudaErrorStreamCaptureUnsupported);
  CHECK(during_capture(download) == cudaErrorStreamCaptureUnsupported);
  CHECK(during_capture([] { return launch({}, [] {}); }) == cudaErrorStreamCaptureImplicit);
  CHECK(cudaStreamBeginCapture(nullptr, cudaStreamCaptureModeGlobal) == cudaErrorStreamCaptureUnsupported);
}
