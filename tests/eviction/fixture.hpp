#pragma once

// What the eviction tests share.

#include <doctest/doctest.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <optional>
#include <type_traits>
#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/tensors.hpp"

namespace eviction_tests {

namespace sel = attn::select;
using attn::DenseCache;
using attn::Tensor;
using Ints = std::vector<std::int32_t>;

inline auto causal() { return attn::spec().mask(attn::mask::Causal{}); }
inline auto rotary() { return causal().position(attn::position::Rope{{.dim = 4}}); }

template <class B, class S, class Cache, class X>
auto step(const B& backend, const S& spec, Cache& cache, const X& q, const X& k, const X& v) {
  cache.append(backend, spec, k, v);
  auto result = attn::attend(backend, spec, q, cache);
  cache.observe(backend, spec, q, result.lse);
  return result;
}

/// Eight tokens of one head, read `chunk` at a time.
template <class B>
DenseCache<float> eight_tokens(const attn::Needs& needs, std::int64_t chunk = 8) {
  const auto q = tensor({1, 1, 8, 2}, {1, 0, 0, 1, 1, 1, -1, 1, 1, 0, 0, -1, 1, -1, 0, -2});
  const auto k = tensor({1, 1, 8, 2}, {1, 0, 0, 2, -1, 1, 3, 1, 0, -1, 1, 2, -2, 0, 1, 1});
  const auto v = tensor({1, 1, 8, 2}, {0.1, 0, 1, 0, 2, -2, 0, 1, 1, 1, -3, 1, 1, 0, 0, 2});
  DenseCache<float> cache(needs);
  for (std::int64_t first = 0; first < 8; first += chunk) {
    step(B{}, causal(), cache, q.view().slice(2, first, chunk), k.view().slice(2, first, chunk),
         v.view().slice(2, first, chunk));
  }
  return cache;
}

template <class B, class Scorer>
Ints four_kept(const Scorer& scorer, std::optional<std::int32_t> layer = {}) {
  auto cache = eight_tokens<B>(sel::needs_of(scorer));
  sel::evict(B{}, causal(), cache, scorer, sel::Count{4}, layer);
  return elements(cache.positions());
}

/// Tokens whose key and value are their position.
inline DenseCache<float> counting(std::int64_t tokens, const attn::Needs& needs = {}) {
  Tensor<float> x({1, 1, tokens, 1});
  std::iota(x.begin(), x.end(), 0.0F);
  DenseCache<float> cache(needs);
  cache.append(attn::Cpu{}, causal(), x, x);
  return cache;
}

using Heads = std::vector<Ints>;

inline constexpr attn::Reference kExact{};

/// The positions that each head holds.
template <class Cache>
Heads held(const Cache& cache) {
  Heads heads;
  const auto positions = cache.positions();
  for (std::int64_t batch = 0; batch < positions.extent(0); ++batch) {
    for (std::int64_t head = 0; head < positions.extent(1); ++head)
      heads.emplace_back(positions.at(batch, head), positions.at(batch, head) + cache.count(batch, head));
  }
  return heads;
}

inline Heads listed(const attn::Selection<>& kept) {
  Heads heads;
  for (std::int64_t head = 0; head < kept.counts.size(); ++head) {
    const std::int32_t* const row = kept.indices.data() + head * kept.indices.extent(2);
    heads.emplace_back(row, row + kept.counts.data()[head]);
  }
  return heads;
}

/// Scores from a table, [batch, kv_heads, positions].
struct Listed {
  Tensor<float> table;
  sel::Protected safe = {};

  sel::Protected protect(std::int64_t /*budget*/) const { return safe; }
  float operator()(const auto& token) const {
    return table(token.batch(), token.kv_head(), token.position());
  }
};

/// A cache with a token for each entry of a `Listed`'s table.
inline DenseCache<float> blank_tokens(const attn::Shape& table) {
  const Tensor<float> x({table[0], table[1], table[2], 1});
  DenseCache<float> cache;
  cache.append(kExact, causal(), x, x);
  return cache;
}

/// Two sequences, with 4 heads on 2 KV heads.
struct Text {
  explicit Text(std::int64_t tokens, std::int64_t dim = 6)
      : q(noise({2, 4, tokens, dim}, 1)), k(noise({2, 2, tokens, dim}, 2)), v(noise({2, 2, tokens, 5}, 3)) {}

  template <class B, class S, class Cache>
  void read(const B& backend, const S& spec, Cache& cache, std::int64_t tokens) const {
    const auto part = [&, first = cache.seen()](const auto& x) { return x.view().slice(2, first, tokens); };
    step(backend, spec, cache, part(q), part(k), part(v));
  }

  Tensor<float> q;
  Tensor<float> k;
  Tensor<float> v;
};

}  // namespace eviction_tests
