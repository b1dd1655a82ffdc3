#pragma once

// What the tests of pages, prefixes and batches share.

#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

#include "attn/attn.hpp"
#include "support/random_layers.hpp"

namespace paged_test {

using attn::ArgumentError;
using attn::PoolExhausted;
using attn::Tensor;
using attn::cache::Paged;
using Cache = attn::PagedCache<float>;
using Pool = attn::PagePool<float>;
using Ids = std::vector<std::int32_t>;
namespace sel = attn::select;

inline constexpr attn::Reference kExact;
inline constexpr std::int64_t kWidth = kRandomLayerWidth;

inline auto causal(double base = 10000) {
  return attn::spec().position(attn::position::Rope{{.dim = 8, .base = base}}).mask(attn::mask::Causal{});
}

inline attn::heads::Gqa grouped() { return attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 8}}; }

inline Ids run(std::int32_t first, std::int32_t count) {
  Ids all(static_cast<std::size_t>(count));
  std::iota(all.begin(), all.end(), first);
  return all;
}

inline Ids operator+(Ids a, const Ids& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Appends tokens to one head. Each key is its number, and each value the opposite.
inline void append(Cache& cache, const Ids& numbers) {
  Tensor<float> k({1, 1, std::ssize(numbers), 1});
  Tensor<float> v(k.shape());
  for (std::int64_t i = 0; i < k.size(); ++i) {
    k.data()[i] = static_cast<float>(numbers[static_cast<std::size_t>(i)]);
    v.data()[i] = -k.data()[i];
  }
  cache.append(kExact, attn::spec(), k, v);
}

template <class Storage>
Cache holding(const Storage& storage, const Ids& numbers, const attn::Needs& needs = {}) {
  Cache cache = attn::make_cache<float>(storage, needs);
  append(cache, numbers);
  return cache;
}

inline void keep(Cache& cache, const Ids& indices) {
  cache.keep(kExact, attn::View<const std::int32_t>(indices.data(), {1, 1, std::ssize(indices)}));
}

inline Ids held(const Cache& cache) {
  Ids numbers;
  const auto values = cache.copy_values(kExact);
  for (const float key : cache.copy_keys(kExact)) {
    CHECK(values.data()[numbers.size()] == -key);
    numbers.push_back(static_cast<std::int32_t>(key));
  }
  return numbers;
}

}  // namespace paged_test
