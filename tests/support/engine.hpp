#pragma once

#include <doctest/doctest.h>

#include <algorithm>
#include <cstdint>
#include <vector>

#include "attn/library.hpp"
#include "attn/reference/reference.hpp"
#include "support/paged_batch.hpp"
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

inline constexpr double kTolerance = 2e-5;

inline auto spec(std::int32_t first = 0) {
  return attn::spec()
      .position(rope(), attn::position::Alibi{kHeads})
      .mask(attn::mask::Causal{})
      .score(BySite{first});
}

/// Each head keeps its first token and its latest few. Counted within the cache, those are plain tensors with
/// `key_counts`.
template <class B>
void check_ragged_renumbering(const B& backend) {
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
  attn::DenseCache<float, typename B::Space> cache({.renumber = true});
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

/// Holds each sequence to the reference on its own plain tensors. `got` and `mass` are for the whole batch.
inline void check_each_sequence(const PagedBatch& in, const attn::Result<float>& got,
                                const attn::Tensor<float>& mass) {
  const attn::Reference exact;
  for (std::int32_t b = 0; b < in.batch; ++b) {
    CAPTURE(b);
    const auto q = in.of_sequence(in.q, b);
    const auto k = in.k.view().slice(0, b, 1);
    const auto q_positions = in.query_positions(b);
    const attn::Options<> options{.q_positions = q_positions,
                                  .k_positions = in.positions.view().slice(0, b, 1),
                                  .key_counts = in.lengths.view().slice(0, b, 1)};
    const auto expected = attn::attend(exact, spec(b), q, k, in.v.view().slice(0, b, 1), options);
    CHECK(max_gap(in.of_sequence(got.out, b), expected.out) < kTolerance);
    CHECK(max_gap(in.of_sequence(got.lse, b), expected.lse) < kTolerance);
    CHECK(max_gap(mass.view().slice(0, b, 1), attn::key_mass(exact, spec(b), q, k, expected.lse, options)) <
          kTolerance);
  }
}

/// Decode steps, empty sequences and chunks, with runs that do not start the batch.
inline std::vector<Sequence> mixed_batch() {
  return {{1, 37}, {1, 1}, {0, 0}, {0, 5}, {19, 19}, {3, 70}, {3, 16}, {1, 33}, {1, 17}, {0, 2}};
}

template <class B>
void check_packed_on_pages(const B& backend, const std::vector<Sequence>& sequences, const Layout& layout) {
  CAPTURE(layout.page_size);
  const PagedBatch in(sequences, layout);
  const Resident<B> own{backend, in};
  const auto pages = own.pages();
  auto memory =
      attn::zeros<std::byte>(backend, {attn::workspace_bytes(backend, spec(), own.queries(), pages)});
  const attn::Options<typename B::Space> options{.workspace = memory};
  const auto got = attn::attend(backend, spec(), own.queries(), pages, options);
  auto mass = attn::to(backend, filled({in.batch, kKvHeads, in.most}, kNan));
  attn::key_mass_into(backend, spec(), own.queries(), pages, got.lse, mass, options);
  check_each_sequence(in, {attn::to_host(got.out), attn::to_host(got.lse)}, attn::to_host(mass));
}

template <class B>
void check_layouts(const B& backend) {
  for (const Layout& layout : {Layout{.page_size = 16, .token_major = true, .rotated = true},
                               Layout{.page_size = 1, .by_head = true},
                               Layout{.page_size = 7, .token_major = true, .by_head = true, .rotated = true},
                               Layout{.page_size = 100, .values_in_keys = true}}) {
    check_packed_on_pages(backend, mixed_batch(), layout);
  }
}

/// Each sequence of a batch, alone and with plain queries, gives the bits that it gave among the others.
template <class B>
void check_bits_alone(const B& backend, const std::vector<Sequence>& sequences) {
  const PagedBatch in(sequences, {.by_head = true});
  const Resident<B> own{backend, in};
  const auto got = attn::attend(backend, spec(), own.queries(), own.pages());
  const auto out = attn::to_host(got.out);
  const auto mass = attn::key_mass(backend, spec(), own.queries(), own.pages(), got.lse);
  for (std::int32_t b = 0; b < in.batch; ++b) {
    CAPTURE(b);
    const auto pages = own.pages({.table = own.table.view().slice(0, b, 1),
                                  .lengths = own.lengths.view().slice(0, b, 1),
                                  .positions = own.positions.view().slice(0, b, 1),
                                  .longest = in.lengths(b, 1)});
    const auto q = attn::to(backend, in.of_sequence(in.q, b));
    const auto alone = attn::attend(backend, spec(b), q, pages);
    CHECK(same_bits(alone.out, in.of_sequence(out, b)));
    CHECK(same_bits(attn::key_mass(backend, spec(b), q, pages, alone.lse),
                    mass.view().slice(0, b, 1).slice(2, 0, in.lengths(b, 1))));
  }
}

/// Queries at places of their own, into strided memory.
template <class B>
void check_packed_positions(const B& backend) {
  const PagedBatch in({{2, 9}, {3, 30}, {3, 20}}, {.page_size = 4});
  const Resident<B> own{backend, in};
  const auto places = tensor<std::int32_t>({8}, {8, 2, 0, 29, 11, 5, 6, 17});
  const auto own_places = attn::to(backend, places);
  auto by_head = attn::zeros<float>(backend, {kHeads, 8, kValueDim});
  const auto out = by_head.view().transposed(0, 1);
  attn::attend_into(backend, spec(), own.queries(), own.pages(), {out}, {.q_positions = own_places});
  const auto got = attn::to_host(out);
  for (std::int32_t b = 0; b < in.batch; ++b) {
    const auto q = in.of_sequence(in.q, b);
    const auto expected =
        attn::attend(attn::Reference{}, spec(b), q, in.k.view().slice(0, b, 1), in.v.view().slice(0, b, 1),
                     {.q_positions = places.view().slice(0, in.starts(b), q.extent(2)),
                      .key_counts = in.lengths.view().slice(0, b, 1)});
    CHECK(max_gap(in.of_sequence(got, b), expected.out) < kTolerance);
  }
}

}  // namespace engine
