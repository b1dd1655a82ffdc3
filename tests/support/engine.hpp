#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "attn/library.hpp"
#include "attn/reference/reference.hpp"
#include "support/tensors.hpp"

// Checks of ragged batches that every backend must pass. They share one spec type, and so one kernel.

namespace engine {

/// Shows whether a policy is told the right sequence and query. `first` is the number of the call's first
/// sequence.
struct BySite {
  std::int32_t first = 0;

  ATTN_HD float operator()(float score, attn::Site s) const {
    return score + 0.25F * static_cast<float>((first + s.batch + 2 * s.q_index + 1) * s.k_index % 7);
  }
};

inline constexpr std::int64_t kHeads = 4;
inline constexpr std::int64_t kKvHeads = 2;
inline constexpr std::int64_t kDim = 16;
inline constexpr double kTolerance = 2e-5;

inline attn::position::Rope rope() { return attn::position::Rope{{.dim = kDim, .base = 100}}; }

inline auto spec(std::int32_t first = 0) {
  return attn::spec()
      .position(rope(), attn::position::Alibi{kHeads})
      .mask(attn::mask::Causal{})
      .score(BySite{first});
}

/// Each head keeps its first token and its latest few. Counted within the cache, those are plain tensors with
/// `key_counts`.
template <class B>
void check_ragged_within_cache(const B& backend) {
  constexpr std::int32_t kSeen = 40;
  const auto counts = tensor<std::int32_t>({2, kKvHeads}, {9, 40, 23, 6});
  const auto k = noise({2, kKvHeads, kSeen, kDim}, 1);
  const auto v = noise({2, kKvHeads, kSeen, kDim}, 2);
  attn::Tensor<std::int32_t> indices({2, kKvHeads, kSeen});
  attn::Tensor<float> kept_k(k.shape());
  attn::Tensor<float> kept_v(v.shape());
  for (std::int64_t head = 0; head < counts.size(); ++head) {
    for (std::int32_t i = 0; i < counts.data()[head]; ++i) {
      const std::int32_t from = i == 0 ? 0 : kSeen - counts.data()[head] + i;
      indices.data()[head * kSeen + i] = from;
      std::copy_n(k.data() + (head * kSeen + from) * kDim, kDim, kept_k.data() + (head * kSeen + i) * kDim);
      std::copy_n(v.data() + (head * kSeen + from) * kDim, kDim, kept_v.data() + (head * kSeen + i) * kDim);
    }
  }
  attn::DenseCache<float, typename B::Space> cache({.within_cache = true});
  cache.append(backend, spec(), attn::to(backend, k), attn::to(backend, v));
  cache.keep(backend, attn::Selection<typename B::Space>{attn::to(backend, indices), counts});

  const attn::Reference exact;
  const attn::Options<> ragged{.key_counts = counts};
  for (const std::int64_t queries : {1, 5}) {
    const auto q = noise({2, kHeads, queries, kDim}, 3);
    const auto own_q = attn::to(backend, q);
    const auto expected = attn::attend(exact, spec(), q, kept_k, kept_v, ragged);
    const auto got = attn::attend(backend, spec(), own_q, cache);
    CHECK(max_gap(got.out, expected.out) < kTolerance);
    CHECK(max_gap(got.lse, expected.lse) < kTolerance);
    CHECK(max_gap(attn::key_mass(backend, spec(), own_q, cache, got.lse),
                  attn::key_mass(exact, spec(), q, kept_k, expected.lse, ragged)) < kTolerance);
    CHECK(max_gap(attn::weights(backend, spec(), own_q, cache),
                  attn::weights(exact, spec(), q, kept_k, ragged)) < kTolerance);
  }
}

}  // namespace engine
