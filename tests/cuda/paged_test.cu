#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <optional>

#include "attn/cuda.hpp"
#include "cuda/small_layer.hpp"
#include "cuda/test_stream.hpp"

namespace paged_cases {

using Pool = attn::PagePool<float, attn::Device>;

inline auto tokens(const attn::Cuda& cuda, std::int64_t batch, std::int64_t count, std::uint32_t seed) {
  return attn::to(cuda, noise({batch, count, kLayerWidth}, seed));
}

/// Keeps 11 tokens of the first KV head, three apart, and the first 17 and the last of the second.
template <class Cache>
void thin_out(const attn::Cuda& cuda, Cache& cache) {
  const auto held = static_cast<std::int32_t>(cache.size());
  attn::Tensor<std::int32_t> indices({1, 2, 18});
  for (std::int32_t i = 0; i < 18; ++i) {
    indices(0, 0, i) = 3 * i;
    indices(0, 1, i) = i < 17 ? i : held - 1;
  }
  cache.keep(cuda,
             attn::Selection<attn::Device>{attn::to(cuda, indices), tensor<std::int32_t>({1, 2}, {11, 18})});
}

TEST_CASE("on a device, paged caches give a dense one's bits through forks, evictions and rollbacks") {
  const attn::Cuda cuda = test_backend();
  const auto layer = small_layer(cuda);
  const Pool pool(cuda, {.pages = 14, .dim = 16});
  const auto outputs = [&](const auto& storage) {
    auto cache = layer.cache(storage);
    layer(tokens(cuda, 1, 31, 1), cache);
    for (std::uint32_t step = 0; step < 3; ++step) layer(tokens(cuda, 1, 1, 2 + step), cache);
    {
      const auto undone = cache.transaction();
      thin_out(cuda, cache);
    }
    auto child = attn::fork(cache);
    thin_out(cuda, child);
    attn::Tensor<float> both({2, 1, kLayerWidth});
    std::int64_t row = 0;
    for (auto* one : {&cache, &child}) {
      const auto y = attn::to_host(cuda, layer(tokens(cuda, 1, 1, 9), *one));
      std::copy(y.begin(), y.end(), both.view().at(row++));
    }
    return both;
  };
  const auto dense = outputs(attn::cache::Dense{});
  CHECK(same_bits(outputs(attn::cache::Paged{.page_size = 5}), dense));
  CHECK(same_bits(outputs(pool), dense));
  CHECK(pool.used_pages() == 0);
}

TEST_CASE("on a device, a batch of a prefix, a ragged fork and a new cache gives what each does alone") {
  const attn::Cuda cuda = test_backend();
  const auto layer = small_layer(cuda);
  const Pool pool(cuda, {.pages = 32, .dim = 16});
  auto ragged = layer.cache(pool);
  layer(tokens(cuda, 1, 40, 1), ragged);
  auto prefix = attn::fork(ragged, 21);
  thin_out(cuda, ragged);
  auto fresh = layer.cache(pool);
  decltype(fresh) alone[] = {prefix, ragged, fresh};

  attn::Batch batch{prefix, ragged, fresh};
  for (const std::int64_t count : {2, 1}) {
    const auto x = tokens(cuda, 3, count, 2);
    const auto y = layer(x, batch);
    for (std::int64_t i = 0; i < 3; ++i)
      CHECK(max_gap(y.view().slice(0, i, 1), layer(x.view().slice(0, i, 1), alone[i])) < 1e-5);
  }
}

TEST_CASE("a page that one stream still reads is not overwritten by another that takes it") {
  const attn::Cuda reader = test_backend();
  cudaStream_t stream = nullptr;
  REQUIRE(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) == cudaSuccess);
  const attn::Cuda writer{stream};
  {
    const Pool pool(reader, {.pages = 2, .dim = 4});
    const auto first = attn::to(reader, noise({1, 1, 16, 4}, 1));
    const auto second = attn::to(writer, noise({1, 1, 16, 4}, 2));
    std::optional old = attn::make_cache<float, attn::Device>(pool);
    auto next = attn::make_cache<float, attn::Device>(pool);
    old->append(reader, attn::spec(), first, first);
    next.append(writer, attn::spec(), second, second);
    reader.synchronise();

    const auto read = old->copy_keys(reader);
    old.reset();
    next.append(writer, attn::spec(), second, second);
    writer.synchronise();
    CHECK(same_bits(read, first));
  }
  CHECK(cudaStreamDestroy(stream) == cudaSuccess);
}

}  // namespace paged_cases
