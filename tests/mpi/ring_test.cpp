// The ring's balance, overlap, messages and memory.
#include <doctest/doctest.h>
#include <mpi.h>

#include <cstdint>
#include <string>
#include <vector>

#include "attn/attn.hpp"
#include "mpi/support.hpp"
#include "support/counted_new.hpp"

namespace mpi_test::ring {

/// While it is set, the wrappers below write a letter for each call, but not the same twice in a row.
std::string* journal = nullptr;

void note(char letter) {
  if (journal != nullptr && !journal->ends_with(letter)) *journal += letter;
}

}  // namespace mpi_test::ring

// MPI's profiling interface lets a program put its own functions in the place of the library's.
// NOLINTBEGIN(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)
extern "C" int MPI_Isend(const void* data, int count, MPI_Datatype type, int to, int tag, MPI_Comm ranks,
                         MPI_Request* request) {
  mpi_test::ring::note('s');
  return PMPI_Isend(data, count, type, to, tag, ranks, request);
}

/// In a journal no transfer ends early, so that the order of calls does not depend on timing.
extern "C" int MPI_Testall(int count, MPI_Request* requests, int* are_done, MPI_Status* statuses) {
  if (mpi_test::ring::journal == nullptr) return PMPI_Testall(count, requests, are_done, statuses);
  mpi_test::ring::note('t');
  return *are_done = 0;
}

extern "C" int MPI_Waitall(int count, MPI_Request* requests, MPI_Status* statuses) {
  mpi_test::ring::note('w');
  return PMPI_Waitall(count, requests, statuses);
}
// NOLINTEND(readability-identifier-naming,readability-inconsistent-declaration-parameter-name)

namespace mpi_test::ring {

namespace sharded = attn::detail::sharded;

std::vector<std::int32_t> indices(const mpi::Shard& shard) {
  return elements(sharded::numbered(attn::Reference{}, shard, 0));
}

TEST_CASE("a zigzag pairs runs from both ends, and stripes go round") {
  CHECK(indices(mpi::zigzag(12, 0, 3)) == std::vector{0, 1, 10, 11});
  CHECK(indices(mpi::zigzag(12, 2, 3)) == std::vector{4, 5, 6, 7});
  CHECK(mpi::zigzag(12, 2, 3).runs().size() == 1);
  CHECK(indices(mpi::striped(9, 1, 3, 2)) == std::vector{2, 3, 8});
}

TEST_CASE("in a zigzag under a causal mask, every rank has the same work at every hop") {
  constexpr int kRanks = 4;
  constexpr int kOwn = 24;
  constexpr int kRounds = 3;
  for (int step = 0; step < kRounds * kRanks * kRanks; ++step) {
    const int rank = step % kRanks;
    const int owner = step / kRanks % kRanks;
    const auto keys = indices(mpi::zigzag(kOwn * kRanks, owner, kRanks));
    int pairs = 0;
    for (const mpi::Run& run : sharded::runs_of_round(kOwn, step / kRanks / kRanks, kRounds)) {
      for (auto key = keys.begin() + run.first; key < keys.begin() + run.first + run.count; ++key) {
        for (const int query : indices(mpi::zigzag(kOwn * kRanks, rank, kRanks)))
          pairs += *key <= query ? 1 : 0;
      }
    }
    // Half of all pairs, and half of a diagonal with its own keys.
    CHECK(2 * pairs == (kOwn + (owner == rank ? 1 : 0)) * kOwn / kRounds);
  }
}

TEST_CASE("a rank attends while its parcel travels, and lets MPI work between slabs of queries") {
  on_ranks(2, [](const mpi::Group& group) {
    const Text text{1200, 4, {MaskKind::None}, {[](attn::Site) { note('a'); }}};
    const mpi::Shard queries = mpi::zigzag(text.queries, group.rank(), 2);
    std::string calls;
    journal = &calls;
    prefill(attn::Cpu{.threads = 1}, group, text, mpi::zigzag(text.keys, group.rank(), 2),
            {.queries = queries});
    journal = nullptr;
    CHECK(calls == "statatawa");
  });
}

TEST_CASE("what exceeds a message goes as several") {
  on_ranks(2, [](const mpi::Group& group) {
    const auto own = noise({1000}, static_cast<std::uint32_t>(group.rank()));
    Tensor<float> other({1000});
    sharded::Transfers transfers(group, 333);
    transfers.receive(other.data(), 4000, 1 - group.rank());
    transfers.send(own.data(), 4000, 1 - group.rank());
    transfers.wait();
    CHECK(same_bits(other, noise({1000}, static_cast<std::uint32_t>(1 - group.rank()))));
  });
}

TEST_CASE("the memory of keys and values, in a prefill and in a cache, falls as 1 / ranks") {
  constexpr std::int64_t kTokens = 1 << 18;
  constexpr std::int64_t kWholeBytes = kTokens * 2 * 32 * sizeof(float);
  const attn::Cpu cpu{.threads = 1};
  for (int ranks = 1; ranks <= 4; ++ranks) {
    on_ranks(ranks, [&](const mpi::Group& group) {
      const mpi::Shard shard = mpi::zigzag(kTokens, group.rank(), ranks);
      // With no queries, all that is held is for the keys and values.
      const std::int64_t in_prefill = peak_bytes_of([&] {
        const Tensor<float> k({1, 1, shard.tokens(), 32});
        const Tensor<float> v(k.shape());
        mpi::prefill(attn::Reference{}, group, attn::spec(), Tensor<float>({1, 1, 0, 32}), k, v, shard,
                     {.queries = mpi::Shard{}});
      });
      const Tensor<float> k({1, 1, shard.tokens(), 32});
      const std::int64_t before = held_bytes;
      auto cache = attn::make_cache<float>(attn::cache::Paged{});
      mpi::append(cpu, group, attn::spec(), cache, k, k, shard);
      const std::int64_t in_cache = held_bytes - before;
      const auto share = [](std::int64_t bytes) { return static_cast<double>(bytes) / kWholeBytes; };
      if (group.rank() == 0) MESSAGE(share(in_prefill), " in prefill, ", share(in_cache), " in the cache");
      // Two parcels of a sixteenth, and at this small head size a twentieth for indices and positions.
      CHECK(100 * in_prefill * ranks <= 119 * kWholeBytes);
      CHECK(100 * in_cache * ranks <= 102 * kWholeBytes);
      CHECK(in_cache * ranks >= kWholeBytes);
    });
  }
}

/// Fails each allocation of `call` in turn, on each rank. `check_unchanged` follows every failure.
template <class Call, class Check>
void check_lack_of_memory(const mpi::Group& group, const Call& call, const Check& check_unchanged) {
  for (int rank = 0; rank < group.size(); ++rank) {
    std::int64_t spared = 0;
    for (;; ++spared) {
      std::string message;
      allocations_before_failure = group.rank() == rank ? spared : -1;
      try {
        call();
      } catch (const attn::Error& error) {
        message = error.what();
      }
      allocations_before_failure = -1;
      if (message.empty()) break;
      CHECK(message.starts_with(attn::detail::join("rank ", rank, ": ")));
      check_unchanged();
    }
    CHECK(spared > 3);
  }
}

TEST_CASE("whichever allocation fails on one rank, all stop, and no cache changes") {
  on_ranks(2, [](const mpi::Group& group) {
    const attn::Reference reference;
    const auto spec = attn::spec();
    const mpi::Shard shard = mpi::zigzag(16, group.rank(), 2);
    const auto x = noise({1, 1, 8, 8}, 1);
    const mpi::Options<> options{.parcel_tokens = 4};
    const auto nothing = [] {};
    check_lack_of_memory(
        group, [&] { mpi::prefill(reference, group, spec, x, x, x, shard, options); }, nothing);

    auto cache = attn::make_cache<float>(attn::cache::Paged{.page_size = 2});
    std::int64_t seen = 0;
    const auto append = [&] {
      mpi::append(reference, group, spec, cache, x, x, shard);
      seen += 16;
    };
    check_lack_of_memory(group, append, [&] { CHECK((cache.seen() == seen && 2 * cache.size() == seen)); });
    check_lack_of_memory(
        group, [&] { mpi::decode(reference, group, spec, x, cache); }, nothing);
  });
}

TEST_CASE("a parcel of more than 2^31 bytes arrives whole" * doctest::test_suite("long")) {
  static constexpr std::int64_t kTokens = 2'200'000;
  static_assert(kTokens * 2 * 128 * sizeof(float) > std::uint64_t{1} << 31);
  on_ranks(2, [](const mpi::Group& group) {
    // The keys are alike, so the one query, on the other rank, gets the mean of the values.
    const mpi::Shard keys{{0, group.rank() == 0 ? kTokens : 0}};
    const mpi::Shard queries{{0, group.rank()}};
    const Tensor<float> key({128});
    Tensor<float> numbers({keys.tokens()});
    for (std::int64_t i = 0; i < numbers.size(); ++i) numbers(i) = i < kTokens - 1000 ? 1 : 2201;
    const attn::Shape shape{1, 1, keys.tokens(), 128};
    const auto result =
        mpi::prefill(attn::Reference{}, group, attn::spec(), Tensor<float>({1, 1, queries.tokens(), 128}),
                     attn::View<const float>(key.data(), shape, {0, 0, 0, 1}),
                     attn::View<const float>(numbers.data(), shape, {0, 0, 1, 0}), keys,
                     {.queries = queries, .parcel_tokens = kTokens});
    CHECK(max_gap(result.out, filled({1, 1, queries.tokens(), 128}, 2)) < 1e-6);
  });
}

}  // namespace mpi_test::ring
