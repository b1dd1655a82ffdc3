#pragma once

// What the tests of quantised storage and of decoding from it share.

#include <doctest/doctest.h>

#include <cstdint>
#include <random>

#include "attn/attn.hpp"
#include "support/quantised_model.hpp"
#include "support/tensors.hpp"

namespace quantised_test {

using attn::Tensor;
using attn::cache::Dense;
using attn::cache::Int4;
using attn::cache::Int8;
using attn::cache::Paged;
using attn::cache::Quantised;

inline constexpr attn::Reference kReference;
inline const attn::Cpu cpu{.threads = 1};

inline auto rotary(std::int64_t dim) {
  return attn::spec().position(attn::position::Rope{{.dim = dim}}).mask(attn::mask::Causal{});
}

/// Each head keeps its own share of its tokens, around `share`.
template <class Cache>
attn::Selection<attn::Host> random_selection(const Cache& cache, double share, std::mt19937& random) {
  const attn::SourceShape held = cache.source().shape();
  attn::Selection<attn::Host> selection{Tensor<std::int32_t>({held.batch, held.kv_heads, held.keys}),
                                        Tensor<std::int32_t>({held.batch, held.kv_heads})};
  for (std::int64_t batch = 0; batch < held.batch; ++batch) {
    for (std::int64_t head = 0; head < held.kv_heads; ++head) {
      std::bernoulli_distribution keeps(share / static_cast<double>(head + 1));
      for (std::int32_t index = 0; index < cache.count(batch, head); ++index) {
        if (keeps(random)) selection.indices(batch, head, selection.counts(batch, head)++) = index;
      }
    }
  }
  return selection;
}

/// What a source reads back, before any rounding to its element type.
template <class Source>
Tensor<double> read_back(const Source& source, bool values) {
  const attn::SourceShape held = source.shape();
  Tensor<double> all({held.batch, held.kv_heads, held.keys, values ? held.value_dim : held.dim});
  for (std::int64_t row = 0; row < held.batch * held.kv_heads * held.keys; ++row) {
    const auto [batch, head, token] = attn::detail::place_of(row, held.kv_heads, held.keys);
    for (std::int32_t c = 0; token < source.count({batch, head}) && c < all.extent(3); ++c) {
      all.data()[row * all.extent(3) + c] =
          values ? source.value({batch, head}, token, c) : source.key({batch, head}, token, c);
    }
  }
  return all;
}

struct Trial {
  std::int64_t bits;
  std::int64_t group;
  std::int64_t recent;
  std::int64_t dim;
  std::int64_t value_dim;
  bool values_in_keys = false;
  bool is_unrotated = false;
};

inline constexpr Trial kTrials[] = {{8, 32, 32, 64, 64},      {4, 32, 32, 64, 96},
                                    {8, 16, 5, 48, 80},       {4, 64, 0, 32, 80},
                                    {8, 7, 3, 20, 18},        {4, 5, 9, 19, 17},
                                    {8, 32, 8, 48, 32, true}, {4, 8, 8, 48, 32, true},
                                    {4, 8, 8, 24, 19, true},  {8, 32, 32, 32, 32, false, true},
                                    {4, 1, 0, 16, 16}};

inline constexpr std::int64_t kRotated = 8;

/// A cache and its model, which take each step together.
template <class T, class Storage>
struct Pair {
  Trial trial;
  std::int64_t batch = 2;
  decltype(attn::make_cache<T>(Quantised<Storage>{})) cache;
  QuantisedModel model{trial.bits, trial.group, trial.recent};

  Pair(const Trial& settings, const Storage& storage)
      : trial(settings),
        cache(attn::make_cache<T>(Quantised<Storage>{trial.bits, trial.group, trial.recent, storage},
                                  {.renumber = trial.is_unrotated})) {}

  void append(std::int64_t tokens, std::uint32_t seed) {
    const auto k = noise<T>({batch, 2, tokens, trial.dim}, seed);
    const auto v = noise<T>({batch, 2, tokens, trial.value_dim}, seed + 1000);
    const auto stored =
        trial.is_unrotated ? k : attn::encode(cpu, attn::position::Rope{{.dim = kRotated}}, k, cache.seen());
    model.append(attn::cast<float>(cpu, stored),
                 trial.values_in_keys ? Tensor<float>() : attn::cast<float>(cpu, v));
    if (trial.values_in_keys) {
      cache.append(cpu, rotary(kRotated), k, attn::ValuesInKeys{trial.value_dim});
    } else {
      cache.append(cpu, rotary(kRotated), k, v);
    }
  }

  void flush() {
    cache.flush(cpu);
    model.flush();
  }

  void evict(double share, std::mt19937& random) {
    const auto selection = random_selection(cache, share, random);
    cache.keep(cpu, selection);
    model.keep(selection);
  }

  void check_contents() const {
    // A compiler may fuse either side's product and sum.
    CHECK(max_gap(read_back(cache.source(), false), model.keys()) < 1e-6);
    CHECK(max_gap(read_back(cache.source(), true), model.values(trial.value_dim, trial.values_in_keys)) <
          1e-6);
    CHECK(cache.bytes().payload == model.payload(sizeof(T)));
  }
};

}  // namespace quantised_test
