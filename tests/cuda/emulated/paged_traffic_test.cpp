// What a paged cache asks of the runtime, and how it takes a refusal.
#include <doctest/doctest.h>

#include <cstdint>

#include "attn/cuda.hpp"
#include "cuda/test_stream.hpp"
#include "emulator/control.hpp"
#include "support/tensors.hpp"

namespace paged_traffic_test {

using Pool = attn::PagePool<float, attn::Device>;

attn::Selection<attn::Device> three_tokens(const attn::Cuda& cuda) {
  return {attn::to(cuda, tensor<std::int32_t>({1, 1, 3}, {1, 4, 6})), tensor<std::int32_t>({1, 1}, {3})};
}

TEST_CASE("a paged cache appends, forks, joins a batch and packs its own pages without waiting") {
  const attn::Cuda cuda = test_backend();
  const Pool pool(cuda, {.pages = 16, .page_size = 2, .dim = 4});
  const auto rows = attn::to(cuda, noise({1, 1, 7, 4}, 1));
  const auto selection = three_tokens(cuda);
  auto cache = attn::make_cache<float, attn::Device>(pool);
  emulator::reset_counters();
  cache.append(cuda, attn::spec(), rows, rows);
  {
    auto child = attn::fork(cache, 5);
    child.append(cuda, attn::spec(), rows, rows);
    CHECK(attn::Batch{cache, child}.source().shape().keys == 12);
  }
  cache.keep(cuda, selection, attn::detail::Trusted{});
  CHECK(emulator::counters().synchronisations == 0);
  CHECK(pool.used_pages() == 2);
}

TEST_CASE("without a pool, the allocator holds at most 22% of a paged cache that kept 20%") {
  const attn::Cuda cuda = test_backend();
  const auto rows = attn::zeros<float>(cuda, {1, 1, 1024, 32});
  attn::Tensor<std::int32_t> fifth({1, 1, 204});
  for (std::int32_t i = 0; i < 204; ++i) fifth(0, 0, i) = 5 * i;
  const auto indices = attn::to(cuda, fifth);
  const auto live = [&cuda] {
    cuda.synchronise();
    return emulator::counters().live_bytes;
  };
  const std::int64_t before = live();
  attn::PagedCache<float, attn::Device> cache;
  cache.append(cuda, attn::spec(), rows, rows);
  const std::int64_t full = live() - before;
  cache.keep(cuda, indices.view());
  CHECK(100 * (live() - before) <= 22 * full);
}

TEST_CASE("whichever call of the runtime fails, a paged cache and its pool are as they were") {
  const attn::Cuda cuda = test_backend();
  const Pool pool(cuda, {.pages = 16, .page_size = 2, .dim = 4});
  const auto rows = attn::to(cuda, noise({1, 1, 7, 4}, 1));
  const auto selection = three_tokens(cuda);
  int errors = 0;
  for (int call = 1;; ++call) {
    CAPTURE(call);
    auto cache = attn::make_cache<float, attn::Device>(pool);
    cache.append(cuda, attn::spec(), rows, rows);
    const auto sharer = attn::fork(cache, 2);
    emulator::fail_runtime_call(call, cudaErrorMemoryAllocation);
    try {
      auto change = cache.transaction();
      cache.keep(cuda, selection);
      cache.append(cuda, attn::spec(), rows, rows);
      change.commit();
    } catch (const attn::CudaError&) {
      ++errors;
      CHECK(same_bits(cache.copy_values(cuda), rows));
      CHECK(pool.used_pages() == 4);
    }
    if (emulator::failure_is_planned()) break;
    cudaGetLastError();  // a failure to free is left for the caller to find
  }
  emulator::fail_runtime_call(0, cudaSuccess);
  CHECK(errors >= 20);
}

}  // namespace paged_traffic_test
