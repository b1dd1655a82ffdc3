// Paged caches and their pools.
#include <doctest/doctest.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/paged_caches.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace paged_test::pages {

Ids table_of(const Cache& cache) {
  const auto table = cache.source().rows.slots.table;
  return elements(table.slice(2, 0, cache.rows().pages()));
}

TEST_CASE("the table [7, 2, 9] puts index 37 in slot 149") {
  const Pool pool(kExact, {.pages = 10, .dim = 1});
  std::vector<std::optional<Cache>> owners(10);
  for (auto& owner : owners) owner = holding(pool, {0});
  for (const std::size_t page : {9U, 2U, 7U}) owners[page].reset();
  const Cache cache = holding(pool, run(0, 38));
  REQUIRE(table_of(cache) == Ids{7, 2, 9});
  const auto slot = cache.source().rows.slots({0, 0}, 37);
  CHECK(slot.page * 16 + slot.row == 149);
  CHECK(held(cache) == run(0, 38));
}

TEST_CASE(
    "37 tokens and their fork use 3 pages; 4 once it appends, 4 once it evicts, and 1 without the parent") {
  const Pool pool(kExact, {.pages = 8, .dim = 1});
  std::optional<Cache> parent = holding(pool, run(0, 37));
  Cache child = attn::fork(*parent);
  CHECK(pool.used_pages() == 3);
  append(child, {100});
  CHECK(pool.used_pages() == 4);
  keep(child, run(28, 10));
  CHECK(pool.used_pages() == 4);
  CHECK(held(*parent) == run(0, 37));
  parent.reset();
  CHECK(pool.used_pages() == 1);
  CHECK(held(child) == run(28, 9) + Ids{100});

  CHECK(pool.free_pages() == 7);
  CHECK(pool.bytes() == 8 * 16 * 2 * 4);
  CHECK(pool.used_bytes() == 16 * 2 * 4);
  CHECK(pool.free_bytes() == 7 * 16 * 2 * 4);
  CHECK(child.bytes().payload == 10 * 2 * 4);
  CHECK(child.bytes().reserved == 6 * 2 * 4);
}

TEST_CASE("an exhausted pool is an error that changes no cache") {
  const Pool pool(kExact, {.pages = 3, .dim = 1});
  Cache cache = holding(pool, run(0, 37));
  check_error_line<PoolExhausted>([&] { append(cache, run(37, 12)); }, {"append", "takes 1 ", "0 of its 3"});
  Cache child = cache;
  check_error_line<PoolExhausted>([&] { append(child, {1}); }, {"append"});
  check_error_line<PoolExhausted>([&] { keep(child, run(1, 20)); }, {"evict", "takes 2 "});
  CHECK(held(cache) == run(0, 37));
  CHECK(held(child) == run(0, 37));
  CHECK(child.seen() == 37);

  keep(child, run(0, 32));  // no page changes
  CHECK(table_of(child) == Ids{0, 1});
}

TEST_CASE("eviction works in a full pool, and rolls back although it overwrote pages") {
  const Pool pool(kExact, {.pages = 4, .dim = 1});
  Cache cache = holding(pool, run(0, 60));
  {
    auto change = cache.transaction();
    keep(cache, run(20, 30));
    append(cache, {100, 101});
    keep(cache, run(25, 7));
    CHECK(held(cache) == run(45, 5) + Ids{100, 101});
  }
  CHECK(held(cache) == run(0, 60));
  keep(cache, run(50, 10));
  CHECK(held(cache) == run(50, 10));
  CHECK(pool.used_pages() == 1);
}

TEST_CASE("a fork of an eviction that is then rolled back keeps its tokens") {
  const Pool pool(kExact, {.pages = 4, .dim = 1});
  Cache cache = holding(pool, run(0, 40));
  Cache child;
  {
    auto change = cache.transaction();
    keep(cache, run(30, 10));
    child = cache;
  }
  CHECK(held(cache) == run(0, 40));
  CHECK(held(child) == run(30, 10));
}

TEST_CASE("a transaction copies no page, gives back those it took, and holds none that it took and evicted") {
  const Pool pool(kExact, {.pages = 20, .dim = 1});
  Cache cache = holding(pool, run(0, 200));
  append(cache, run(200, 10));
  const auto* const table = cache.source().rows.slots.table.data();
  {
    auto change = cache.transaction();
    for (std::int32_t token = 210; token < 230; ++token) append(cache, {token});
    CHECK(pool.used_pages() == 15);
    CHECK(cache.source().rows.slots.table.data() == table);
  }
  CHECK(pool.used_pages() == 14);

  keep(cache, run(0, 16));
  auto change = cache.transaction();
  append(cache, run(16, 200));
  keep(cache, run(0, 20));
  CHECK(pool.used_pages() == 2);
}

TEST_CASE("without a pool, keeping 20% of ragged heads leaves at most 22% of the bytes, while decoding too") {
  constexpr std::int32_t kTokens = 4096;
  const Tensor<float> rows({1, 2, kTokens, 64});
  Cache cache;
  cache.append(kExact, attn::spec(), rows, rows);
  const auto full = static_cast<double>(cache.bytes().total());
  attn::Selection<> fifth{Tensor<std::int32_t>({1, 2, 1200}), tensor<std::int32_t>({1, 2}, {1200, 438})};
  for (std::int32_t i = 0; i < 2400; ++i) fifth.indices.data()[i] = 3 * (i % 1200);
  cache.keep(kExact, fifth);
  CHECK(static_cast<double>(cache.bytes().total()) <= 0.22 * full);
  cache.append(kExact, attn::spec(), rows.view().slice(2, 0, 1), rows.view().slice(2, 0, 1));
  CHECK(static_cast<double>(cache.bytes().total()) <= 0.22 * full);
}

TEST_CASE("pools and page sizes are checked, and a page takes as many smaller tokens as fit") {
  check_error_line<ArgumentError>([] { attn::make_cache<float>(Paged{0}); }, {"page_size is 0"});
  check_error_line<ArgumentError>([] { Pool(kExact, {.dim = 4}); }, {"pages is 0"});
  check_error_line<ArgumentError>([] { Pool(kExact, {.pages = 4}); }, {"dim is 0"});
  const Pool pool(kExact, {.pages = 4, .page_size = 2, .dim = 3});
  CHECK(held(holding(pool, run(0, 24))) == run(0, 24));
  const Tensor<float> wide({1, 1, 1, 7});
  check_error_line<attn::ShapeError>(
      [&] { attn::make_cache<float>(pool).append(kExact, attn::spec(), wide, wide); },
      {"56 bytes", "has 48"});
}

TEST_CASE("a paged cache gives a dense one's bits through a layer, at any page size and after evictions") {
  const auto layer = random_layer(attn::Cpu{}, grouped(), causal());
  const auto x = noise({2, 150, kWidth}, 1);
  const Pool pool(kExact, {.pages = 64, .dim = 8});
  const auto outputs = [&](const auto& storage) {
    auto cache = layer.cache(storage, sel::H2O{}, sel::Count{70}, {.when = sel::When::Always});
    std::vector<float> all;
    std::int64_t first = 0;
    for (const std::int64_t tokens : {37, 1, 1, 80, 1, 1, 28, 1}) {
      for (const float y : layer(x.view().slice(1, first, tokens), cache)) all.push_back(y);
      first += tokens;
    }
    CHECK(cache.size() == 70);
    return all;
  };
  const auto dense = outputs(attn::cache::Dense{});
  for (const std::int64_t page_size : {1, 5, 16, 256}) CHECK(outputs(Paged{page_size}) == dense);
  CHECK(outputs(pool) == dense);
  CHECK(pool.used_pages() == 0);
}

}  // namespace paged_test::pages
