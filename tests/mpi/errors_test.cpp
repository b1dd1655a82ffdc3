// A fault on one rank stops all with the same error, and leaves the group fit for the next call.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <stdexcept>
#include <string_view>

#include "attn/attn.hpp"
#include "mpi/cases.hpp"
#include "support/error_line.hpp"

namespace mpi_test::errors {

using attn::ArgumentError;
using attn::ShapeError;

const attn::Reference reference;

/// Four tokens a rank, with which a test tampers on the last of three.
struct Given {
  mpi::Shard shard;
  Tensor<double> q{{1, 4, 4, 8}};
  Tensor<double> k{{1, 2, 4, 8}};
  Tensor<double> v{{1, 2, 4, 8}};
  attn::Spec<> spec = {};
  mpi::Options<> options = {};
  bool decodes = false;
};

template <class Kind>
void check_refused(void (*tamper)(Given&), std::initializer_list<std::string_view> parts,
                   bool decodes = false) {
  on_ranks(3, [&](const mpi::Group& group) {
    const auto call = [&](const Given& x) {
      return x.decodes ? mpi::decode(reference, group, x.spec, x.q, x.k, x.v, x.shard, x.options)
                       : mpi::prefill(reference, group, x.spec, x.q, x.k, x.v, x.shard, x.options);
    };
    const Given sound{.shard = mpi::zigzag(12, group.rank(), 3), .decodes = decodes};
    Given given = sound;
    if (group.rank() == 2) tamper(given);
    check_error_line<Kind>([&] { return call(given); }, parts);
    CHECK(max_gap(call(sound).lse, filled<double>({1, 4, 4}, std::log(12.0))) < 1e-12);
  });
}

TEST_CASE("ranks that disagree all stop") {
  for (const bool decodes : {false, true}) {
    check_refused<ShapeError>(
        [](Given& x) {
          x.q = Tensor<double>({1, 2, 4, 8});
        },
        {"the number of query heads is 4 on rank 0 and 2 on rank 2"}, decodes);
    check_refused<ShapeError>(
        [](Given& x) {
          x.v = Tensor<double>({1, 2, 4, 5});
        },
        {"v's dim is 8 on rank 0 and 5 on rank 2"}, decodes);
    check_refused<ArgumentError>([](Given& x) { x.options.k_start = 0; },
                                 {"k_start is not given on rank 0 and 0 on rank 2"}, decodes);
    check_refused<ArgumentError>([](Given& x) { x.spec = x.spec.scale(2); },
                                 {"the scale differs between rank 0 and rank 2"}, decodes);
    check_refused<ArgumentError>([](Given& x) { x.decodes = !x.decodes; }, {"mpi: the operation differs"},
                                 decodes);
    // As many tokens as before, with the same last one.
    check_refused<ShapeError>(
        [](Given& x) {
          x.shard = {{3, 4}};
        },
        {"12 keys", "overlap or leave gaps"}, decodes);
  }
  check_refused<ShapeError>(
      [](Given& x) {
        x.q = Tensor<double>({1, 4, 1, 8});
      },
      {"the number of queries is 4 on rank 0 and 1 on rank 2"}, true);
}

TEST_CASE("so do ranks with different element types") {
  on_ranks(2, [](const mpi::Group& group) {
    const auto call = [&](const auto& x) {
      mpi::prefill(reference, group, attn::spec(), x, x, x, mpi::zigzag(8, group.rank(), 2));
    };
    const attn::Shape shape{1, 1, 4, 8};
    check_error_line<ArgumentError>(
        [&] { group.rank() == 0 ? call(Tensor<float>(shape)) : call(Tensor<double>(shape)); },
        {"the element type differs between rank 0 and rank 1"});
  });
}

TEST_CASE("one rank's bad argument stops all") {
  check_refused<ShapeError>(
      [](Given& x) {
        x.k = Tensor<double>({2, 4, 8});
      },
      {"rank 2: mpi::prefill: k is [2, 4, 8]"});
  check_refused<ShapeError>([](Given& x) { x.shard = {{4, 3}}; }, {"rank 2: ", "its shard has 3 tokens"});
  check_refused<ArgumentError>([](Given& x) { x.options.parcel_tokens = 0; },
                               {"rank 2: ", "parcel_tokens is 0"});
  check_refused<ArgumentError>([](Given& x) { x.options.queries = x.shard; }, {"rank 2: mpi::decode: "},
                               true);
}

TEST_CASE("so does a policy that throws on one rank, as it is bound or in the middle of the ring") {
  const attn::Cpu cpu{.threads = 2};
  on_ranks(4, [&](const mpi::Group& group) {
    const mpi::Shard shard = mpi::zigzag(64, group.rank(), 4);
    Text text{64, 64, {MaskKind::None}};
    if (group.rank() == 1) {
      text.hook.call = [](attn::Site site) {
        if (site.k_index == 26) throw std::logic_error("key 26 is cursed");
      };
    }
    check_error_line<attn::Error>([&] { return prefill(cpu, group, text, shard, {.parcel_tokens = 4}); },
                                  {"rank 1: key 26 is cursed"});
    const auto spec = Text{64, group.rank() == 3 ? 16 : 64}.spec(cpu);
    const auto k = shard_of(cpu, shard, text.k);
    check_error_line<ShapeError>([&] { return mpi::decode(cpu, group, spec, text.q, k, k, shard); },
                                 {"rank 3: mask::Explicit: the table is [64, 16]", "[2, 4, 64, 64]"});
    check_prefill(cpu, group, 40, 8);
  });
}

TEST_CASE("an append that fails on one rank changes no cache") {
  on_ranks(2, [](const mpi::Group& group) {
    const attn::PagePool<float> pool(reference,
                                     {.pages = group.rank() == 0 ? 9 : 1, .page_size = 4, .dim = 8});
    auto cache = attn::make_cache<float>(pool);
    const auto k = noise({1, 1, 4, 8}, 1);
    const mpi::Shard shard = mpi::zigzag(8, group.rank(), 2);
    const auto append = [&] { mpi::append(reference, group, attn::spec(), cache, k, k, shard); };
    append();
    check_error_line<attn::PoolExhausted>(append, {"rank 1: append: it takes 1 pages"});
    CHECK(cache.size() == 4);
    CHECK(cache.seen() == 8);
    CHECK(pool.used_pages() == 1);
  });
}

TEST_CASE("caches that are no shards of one text are refused") {
  on_ranks(2, [](const mpi::Group& group) {
    const auto decode = [&](std::int64_t tokens, const attn::Needs& needs = {}) {
      auto cache = attn::make_cache<float>(attn::cache::Paged{}, needs);
      const Tensor<float> k({1, 1, tokens, 8});
      cache.append(reference, attn::spec(), k, k);
      return mpi::decode(reference, group, attn::spec(), Tensor<float>({1, 1, 1, 8}), cache);
    };
    check_error_line<ArgumentError>([&] { return decode(4); }, {"hold 8 tokens of a text of 4"});
    check_error_line<ArgumentError>([&] { return decode(4 + group.rank()); },
                                    {"seen() is 4 on rank 0 and 5 on rank 1"});
    check_error_line<ArgumentError>([&] { return decode(4, {.renumber = true}); },
                                    {"rank 0: ", "within itself"});
  });
}

TEST_CASE("shards and groups check their arguments") {
  check_error_line<ArgumentError>([] { return mpi::Shard{{4, 4}, {7, 1}}; }, {"1 tokens from 7", "from 8"});
  check_error_line<ArgumentError>([] { return mpi::Shard{{1, INT64_MAX}}; }, {"mpi::Shard"});
  check_error_line<ArgumentError>([] { return mpi::zigzag(8, 2, 2); }, {"rank is 2 of 2"});
  check_error_line<ArgumentError>([] { return mpi::striped(8, 0, 2, 0); }, {"width is 0"});
  check_error_line<ShapeError>(
      [] {
        return mpi::take(reference, {{2, 3}}, Tensor<float>({1, 1, 4, 8}));
      },
      {"[1, 1, 4, 8]", "5 tokens or more"});
  check_error_line<ArgumentError>([] { return mpi::Group(MPI_COMM_NULL).rank(); }, {"MPI_COMM_NULL"});
}

}  // namespace mpi_test::errors
