// What the backend asks of the runtime, and how it takes a refusal. Only the emulator can show these.
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>

#include "attn/cuda.hpp"
#include "cuda/small_layer.hpp"
#include "cuda/test_stream.hpp"
#include "emulator/control.hpp"
#include "support/error_line.hpp"

namespace host_traffic_test {

namespace sel = attn::select;

TEST_CASE("a layer never waits or copies to the host, and eviction does so once, for a few bytes") {
  const attn::Cuda cuda = test_backend();
  const auto layer = small_layer(cuda);
  const auto prompt = attn::to(cuda, noise({1, 40, kLayerWidth}, 7));
  const auto token = attn::to(cuda, noise({1, 1, kLayerWidth}, 8));
  auto cache = layer.cache(attn::cache::Dense{}, {.mass = true, .queries = 8});
  emulator::reset_counters();
  layer(prompt, cache);
  layer(token, cache);
  CHECK(emulator::counters().launches > 0);
  CHECK(emulator::counters().synchronisations == 0);
  CHECK(emulator::counters().bytes_to_device == 0);

  attn::to_host(cuda, token);
  const std::int64_t one_wait = emulator::counters().synchronisations;
  emulator::reset_counters();
  sel::evict(cuda, layer.spec(), cache, sel::SnapKv{.window = 8}, sel::Count{20});
  sel::evict(cuda, layer.spec(), cache, sel::H2O{}, sel::Count{10});
  CHECK(emulator::counters().synchronisations == 2 * one_wait);
  CHECK(emulator::counters().bytes_to_host == 2 * 2 * 4);  // a flag for each KV head
}

TEST_CASE(
    "whichever call of the runtime or cuBLAS fails, it is an Error, the cache is whole and nothing leaks") {
  const attn::Cuda cuda = test_backend();
  const auto layer = small_layer(cuda);
  const auto token = attn::to(cuda, noise({1, 1, kLayerWidth}, 8));
  auto start = layer.cache(attn::cache::Dense{}, sel::H2O{}, sel::Count{6}, {.when = sel::When::Always});
  layer(attn::to(cuda, noise({1, 12, kLayerWidth}, 7)), start);
  auto untouched = start;
  const auto expected = attn::to_host(layer(token, untouched));

  for (const bool in_cublas : {false, true}) {
    int errors = 0;
    for (int call = 1;; ++call) {
      CAPTURE(call);
      auto cache = start;
      cuda.synchronise();
      const std::int64_t live = emulator::counters().live_bytes;
      in_cublas ? emulator::fail_cublas_call(call, CUBLAS_STATUS_EXECUTION_FAILED)
                : emulator::fail_runtime_call(call, cudaErrorMemoryAllocation);
      try {
        layer(token, cache);
      } catch (const attn::CudaError&) {
        ++errors;
        cuda.synchronise();
        CHECK(cudaGetLastError() == cudaSuccess);
        CHECK(emulator::counters().live_bytes == live);
        CHECK(same_bits(layer(token, cache), expected));
        continue;
      }
      if (emulator::failure_is_planned()) {
        emulator::fail_runtime_call(0, cudaSuccess);
        emulator::fail_cublas_call(0, CUBLAS_STATUS_SUCCESS);
        break;
      }
      // Only a failure to free, which happens in a destructor, is left for the caller to find.
      CHECK(cudaGetLastError() == cudaErrorMemoryAllocation);
      CHECK(same_bits(cache.keys(), untouched.keys()));
    }
    CHECK(errors >= (in_cublas ? 8 : 40));
  }
}

TEST_CASE("without a usable GPU, available is false and the first use says so") {
  CHECK(attn::Cuda::available());
  for (const auto device : {emulator::Device::None, emulator::Device::NoDriver, emulator::Device::Sm75}) {
    emulator::set_device(device);
    CHECK_FALSE(attn::Cuda::available());
    check_error_line<attn::CudaError>(
        [] { return attn::cast<attn::bf16>(attn::Cuda{}, attn::to(attn::Cuda{}, noise({4}, 1))); },
        {"no usable GPU", "sm_80"});
  }
  emulator::set_device(emulator::Device::Sm86);
}

}  // namespace host_traffic_test
