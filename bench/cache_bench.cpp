// Long decoding from each kind of cache, against a dense one.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdint>
#include <random>
#include <vector>

#include "attn/attn.hpp"
#include "operands.hpp"
#include "turns.hpp"

namespace cache_bench {

using attn::bf16;

constexpr std::int64_t kHeads = 32;
constexpr std::int64_t kRows = 8 * 65536;  ///< of all KV heads
constexpr std::int64_t kDim = 128;
constexpr std::int64_t kPageSize = 16;

template <class T, class Storage>
auto filled(const Storage& storage, std::int64_t kv_heads) {
  const attn::Shape shape{1, kv_heads, kRows / kv_heads, kDim};
  auto cache = attn::make_cache<T>(storage);
  cache.append(attn::Cpu{}, causal(), noise<T>(shape, 2), noise<T>(shape, 3));
  cache.flush(attn::Cpu{});
  return cache;
}

template <class T, class Storage>
void decode_cache(benchmark::State& state, T /*element*/, const Storage& storage, std::int64_t kv_heads = 8) {
  const auto q = noise<T>({1, kHeads, 1, kDim}, 1);
  const auto dense = filled<T>(attn::cache::Dense{}, kv_heads);
  const auto cache = filled<T>(storage, kv_heads);
  if (!attends_right(causal(), q, cache)) return state.SkipWithError(kWrongResult);
  state.counters["bytes_ratio"] =
      static_cast<double>(cache.bytes().total()) / static_cast<double>(dense.bytes().total());
  compare(
      state, [&] { return seconds([&] { attn::attend(attn::Cpu{}, causal(), q, dense); }); },
      [&] { return seconds([&] { attn::attend(attn::Cpu{}, causal(), q, cache); }); });
}

/// A pool hands out the pages that were freed last, so freeing all in a random order scatters the next cache.
template <class T>
void decode_scattered(benchmark::State& state, T element, std::int64_t kv_heads) {
  constexpr std::int64_t kPages = kRows / kPageSize;
  const attn::PagePool<T> pool(attn::Cpu{}, {.pages = kPages, .page_size = kPageSize, .dim = kDim});
  const auto token = noise<T>({1, 1, 1, kDim}, 4);
  std::vector<attn::PagedCache<T>> others(kPages, attn::make_cache<T>(pool));
  for (auto& other : others) other.append(attn::Cpu{}, causal(), token, token);
  std::shuffle(others.begin(), others.end(), std::minstd_rand(5));
  while (!others.empty()) others.pop_back();
  decode_cache(state, element, pool, kv_heads);
}

BENCHMARK_CAPTURE(decode_cache, paged_bf16, bf16{}, attn::cache::Paged{})->Apply(in_turns<41>);
BENCHMARK_CAPTURE(decode_cache, paged_fp32, 0.0F, attn::cache::Paged{})->Apply(in_turns<41>);
BENCHMARK_CAPTURE(decode_scattered, bf16, bf16{}, 8)->Apply(in_turns<41>);
BENCHMARK_CAPTURE(decode_scattered, fp32, 0.0F, 8)->Apply(in_turns<41>);
BENCHMARK_CAPTURE(decode_scattered, bf16_mha, bf16{}, kHeads)->Apply(in_turns<41>);
BENCHMARK_CAPTURE(decode_cache, int8, bf16{}, attn::cache::Int8{})->Apply(in_turns<41>);
BENCHMARK_CAPTURE(decode_cache, int4, bf16{}, attn::cache::Int4{})->Apply(in_turns<41>);
BENCHMARK_CAPTURE(decode_cache, int8_paged, bf16{}, attn::cache::Int8{}.over(attn::cache::Paged{}))
    ->Apply(in_turns<41>);

}  // namespace cache_bench
