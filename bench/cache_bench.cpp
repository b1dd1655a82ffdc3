// Long decoding from each kind of cache, against a dense one.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <vector>

#include "attn/attn.hpp"
#include "ceilings.hpp"

namespace cache_bench {

using attn::bf16;
using attn::Tensor;

constexpr std::int64_t kHeads = 32;
constexpr std::int64_t kKvHeads = 8;
constexpr std::int64_t kKeys = 65536;
constexpr std::int64_t kDim = 128;
constexpr std::int64_t kPageSize = 16;

Tensor<bf16> noise(std::int64_t heads, std::int64_t tokens, std::uint32_t seed) {
  std::minstd_rand random(seed);
  std::uniform_real_distribution<float> unit_variance(-1.732F, 1.732F);
  Tensor<bf16> tensor({1, heads, tokens, kDim});
  for (bf16& x : tensor) x = bf16(unit_variance(random));
  return tensor;
}

auto causal() { return attn::spec().mask(attn::mask::Causal{}); }

/// One text, and its dense cache to compare with.
struct Decoding {
  Tensor<bf16> q = noise(kHeads, 1, 1);
  Tensor<bf16> k = noise(kKvHeads, kKeys, 2);
  Tensor<bf16> v = noise(kKvHeads, kKeys, 3);
  Tensor<bf16> out{q.shape()};
  attn::DenseCache<bf16> dense = filled(attn::cache::Dense{});

  template <class Storage>
  auto filled(const Storage& storage) const -> decltype(attn::make_cache<bf16>(storage)) {
    auto cache = attn::make_cache<bf16>(storage);
    cache.append(attn::Cpu{}, causal(), k, v);
    cache.flush(attn::Cpu{});
    return cache;
  }

  template <class... Keys>
  void attend(const Keys&... keys) {
    attn::attend_into(attn::Cpu{}, causal(), q, keys..., {out});
  }

  template <class... Keys>
  bool is_right(const Keys&... keys) {
    attend(keys...);
    const auto exact = attn::attend(attn::Reference{}, causal(), q, keys...).out;
    double error = 0;
    double size = 0;
    for (std::int64_t i = 0; i < out.size(); ++i) {
      const double expected = static_cast<float>(exact.data()[i]);
      error += std::pow(static_cast<float>(out.data()[i]) - expected, 2);
      size += expected * expected;
    }
    return std::sqrt(error / size) <= 0x1p-8;
  }

  /// Times the two in turns, since a shared host's speed drifts within seconds. The best of each counts.
  template <class... Keys>
  void against_dense(benchmark::State& state, const Keys&... keys) {
    if (!is_right(keys...)) return state.SkipWithError("the result differs from the reference");
    double plain = std::numeric_limits<double>::infinity();
    double best = plain;
    for ([[maybe_unused]] const auto round : state) {
      plain = std::min(plain, seconds([&] { attend(dense); }));
      const double time = seconds([&] { attend(keys...); });
      state.SetIterationTime(time);
      best = std::min(best, time);
    }
    state.counters["best_ms"] = best * 1e3;
    state.counters["dense_ms"] = plain * 1e3;
    state.counters["time_ratio"] = best / plain;
  }
};

void decode_tensors(benchmark::State& state) {
  Decoding text;
  text.against_dense(state, text.k, text.v);
}

template <class Storage>
void decode_cache(benchmark::State& state, const Storage& storage) {
  Decoding text;
  const auto cache = text.filled(storage);
  state.counters["bytes_ratio"] =
      static_cast<double>(cache.bytes().total()) / static_cast<double>(text.dense.bytes().total());
  text.against_dense(state, cache);
}

/// A pool hands out the pages that were freed last, so freeing all in a random order scatters the next cache.
void decode_scattered_pages(benchmark::State& state) {
  constexpr std::int64_t kPages = kKvHeads * kKeys / kPageSize;
  const attn::PagePool<bf16> pool(attn::Cpu{}, {.pages = kPages, .page_size = kPageSize, .dim = kDim});
  const auto token = noise(1, 1, 4);
  std::vector<attn::PagedCache<bf16>> others(kPages, attn::make_cache<bf16>(pool));
  for (auto& other : others) other.append(attn::Cpu{}, causal(), token, token);
  std::shuffle(others.begin(), others.end(), std::minstd_rand(5));
  while (!others.empty()) others.pop_back();
  decode_cache(state, pool);
}

void in_turns(benchmark::internal::Benchmark* benchmark) {
  benchmark->UseManualTime()->Iterations(41)->Unit(benchmark::kMillisecond);
}

BENCHMARK(decode_tensors)->Apply(in_turns);
BENCHMARK_CAPTURE(decode_cache, paged, attn::cache::Paged{})->Apply(in_turns);
BENCHMARK(decode_scattered_pages)->Apply(in_turns);
BENCHMARK_CAPTURE(decode_cache, int8, attn::cache::Int8{})->Apply(in_turns);
BENCHMARK_CAPTURE(decode_cache, int4, attn::cache::Int4{})->Apply(in_turns);
BENCHMARK_CAPTURE(decode_cache, int8_paged, attn::cache::Int8{}.over(attn::cache::Paged{}))->Apply(in_turns);

}  // namespace cache_bench
