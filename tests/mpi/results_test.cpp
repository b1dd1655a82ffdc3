// One to four ranks against one process.
#include <doctest/doctest.h>

#include <concepts>
#include <cstdint>

#include "attn/attn.hpp"
#include "mpi/cases.hpp"

namespace mpi_test::results {

const attn::Cpu cpu{.threads = 1};

template <class Use>
void on_one_to_four_ranks(const Use& use) {
  for (int ranks = 1; ranks <= 4; ++ranks) on_ranks(ranks, use);
}

TEST_CASE("two ranks with half of the keys each give the known result, with a sink that counts once") {
  on_ranks(2, [](const mpi::Group& group) {
    const attn::Reference reference;
    const mpi::Shard half{{2 * group.rank(), 2}};
    const auto q = tensor<double>({1, 1, 1, 2}, {1, 2});
    const auto k = shard_of(reference, half, tensor<double>({1, 1, 4, 2}, {1, 0, 0, 1, 1, 1, -1, 0}));
    const auto v = shard_of(reference, half, tensor<double>({1, 1, 4, 1}, {1, 2, 3, 4}));
    const auto plain = mpi::decode(reference, group, attn::spec(), q, k, v, half);
    CHECK(max_gap(plain.out, {2.48744}) < 1e-5);
    CHECK(max_gap(plain.lse, {2.70649}) < 1e-5);
    const auto sunk =
        mpi::decode(reference, group, attn::spec().score(attn::score::Sinks{1.0}), q, k, v, half);
    CHECK(max_gap(sunk.out, {2.10532}) < 1e-5);
    CHECK(max_gap(sunk.lse, {2.87327}) < 1e-5);
  });
}

TEST_CASE_TEMPLATE("prefill and decoding on uneven and empty shards equal one process", B, attn::Cpu,
                   attn::Reference) {
  on_one_to_four_ranks([](const mpi::Group& group) {
    if (std::same_as<B, attn::Reference> && group.size() != 3) return;
    check_prefill(B{}, group, 50, 12);
    check_tables_of_positions(B{}, group);
    check_decode(B{}, group);
    check_caches(B{}, group, attn::cache::Dense{}, true);
    check_caches(B{}, group, attn::cache::Paged{}, false);
  });
}

TEST_CASE("so do zigzags and stripes, under masks that skip tiles by position and by index") {
  for (const AnyMask mask : {AnyMask{MaskKind::Window, 20}, AnyMask{MaskKind::ByHead, 110}}) {
    const Text text{8, 400, mask};
    const Expected expected = text.expected({.q_start = 200, .k_start = 7});
    on_ranks(4, [&](const mpi::Group& group) {
      const mpi::Shard queries = mpi::zigzag(text.queries, group.rank(), 4);
      for (const mpi::Shard& keys :
           {mpi::zigzag(400, group.rank(), 4), mpi::striped(400, group.rank(), 4, 1)})
        check_rows(prefill(cpu, group, text, keys, {.queries = queries, .q_start = 200, .k_start = 7}),
                   expected, queries);
    });
  }
}

TEST_CASE("so do more queries than keys, in several slabs, with the same bits at any thread count") {
  const Text text{530, 6, {MaskKind::Speckle}};
  on_ranks(2, [&](const mpi::Group& group) {
    const mpi::Shard queries = mpi::zigzag(text.queries, group.rank(), 2);
    const mpi::Shard keys = mpi::zigzag(text.keys, group.rank(), 2);
    const auto result = prefill(cpu, group, text, keys, {.queries = queries});
    check_rows(result, text.expected(), queries);
    CHECK(
        same_bits(result.out, prefill(attn::Cpu{.threads = 3}, group, text, keys, {.queries = queries}).out));
  });
}

TEST_CASE("so do hundreds of parcels of one or two tokens") {
  const Text text{4, 200, {MaskKind::None}};
  on_ranks(2, [&](const mpi::Group& group) {
    const mpi::Shard queries = mpi::zigzag(text.queries, group.rank(), 2);
    check_rows(prefill(cpu, group, text, uneven(text.keys, group), {.queries = queries, .parcel_tokens = 1}),
               text.expected(), queries);
  });
}

TEST_CASE("without keys, every row is zeros and minus infinity") {
  const Text text{6, 0};
  on_ranks(3, [&](const mpi::Group& group) {
    const auto result = prefill(cpu, group, text, {}, {.queries = mpi::zigzag(6, group.rank(), 3)});
    CHECK(same_bits(result.out, Tensor<float>({2, Text::kHeads, 2, 24})));
    CHECK(same_bits(result.lse, filled({2, Text::kHeads, 2}, -kInf)));
  });
}

TEST_CASE("16-bit tokens are summed in float, and rounded once") {
  const attn::Reference reference;
  const auto spec = attn::spec().score(attn::score::Sinks{1.0, -1.0});
  const auto q = noise<attn::bf16>({1, 2, 60, 8}, 1);
  const auto k = noise<attn::bf16>({1, 1, 60, 8}, 2);
  const Expected expected = expect(spec, widened(q), widened(k), widened(k), {});
  on_ranks(3, [&](const mpi::Group& group) {
    const mpi::Shard shard = mpi::striped(60, group.rank(), 3, 7);
    const auto own = mpi::take(reference, shard, k);
    check_rows(mpi::prefill(reference, group, spec, mpi::take(reference, shard, q), own, own, shard,
                            {.parcel_tokens = 1}),
               expected, shard);
    check_rows(mpi::decode(reference, group, spec, q, own, own, shard), expected, {{0, 60}});
  });
}

TEST_CASE("INT8 pages of whole blocks hold the codes of one process, and values may lie in the keys") {
  const attn::Reference reference;
  const auto spec = attn::spec().position(attn::position::Rope{{.dim = 8}}).mask(attn::mask::Causal{});
  const auto storage = attn::cache::Int8{.group = 8, .recent = 4}.over(attn::cache::Paged{});
  const auto q = noise({1, 2, 1, 16}, 1);
  const auto k = noise({1, 1, 70, 16}, 2);
  auto whole = attn::make_cache<float>(storage);
  whole.append(reference, spec, k, attn::ValuesInKeys{8});
  whole.flush(reference);
  on_ranks(3, [&](const mpi::Group& group) {
    const mpi::Shard shard = mpi::striped(70, group.rank(), 3, 16);
    auto cache = attn::make_cache<float>(storage);
    mpi::append(reference, group, spec, cache, mpi::take(reference, shard, k), attn::ValuesInKeys{8}, shard);
    cache.flush(reference);
    CHECK(same_bits(cache.copy_keys(reference), mpi::take(reference, shard, whole.copy_keys(reference))));
    CHECK(max_gap(mpi::decode(reference, group, spec, q, cache).out,
                  attn::attend(reference, spec, q, whole).out) < 1e-6);
  });
}

}  // namespace mpi_test::results
