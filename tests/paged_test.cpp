// Paged caches, their pools, prefixes and batches.
#include <doctest/doctest.h>

#include <cstdint>
#include <numeric>
#include <optional>
#include <type_traits>
#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace paged_test {

using attn::ArgumentError;
using attn::PoolExhausted;
using attn::Tensor;
using attn::cache::Paged;
using Cache = attn::PagedCache<float>;
using Pool = attn::PagePool<float>;
using Ids = std::vector<std::int32_t>;
namespace sel = attn::select;

constexpr attn::Reference kExact;
constexpr std::int64_t kWidth = kRandomLayerWidth;

auto causal(double base = 10000) {
  return attn::spec().position(attn::position::Rope{{.dim = 8, .base = base}}).mask(attn::mask::Causal{});
}

attn::heads::Gqa grouped() { return attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 8}}; }

Ids run(std::int32_t first, std::int32_t count) {
  Ids all(static_cast<std::size_t>(count));
  std::iota(all.begin(), all.end(), first);
  return all;
}

Ids operator+(Ids a, const Ids& b) {
  a.insert(a.end(), b.begin(), b.end());
  return a;
}

/// Appends tokens to one head. Each key is its number, and each value the opposite.
void append(Cache& cache, const Ids& numbers) {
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

void keep(Cache& cache, const Ids& indices) {
  cache.keep(kExact, attn::View<const std::int32_t>(indices.data(), {1, 1, std::ssize(indices)}));
}

Ids held(const Cache& cache) {
  Ids numbers;
  const auto values = cache.copy_values(kExact);
  for (const float key : cache.copy_keys(kExact)) {
    CHECK(values.data()[numbers.size()] == -key);
    numbers.push_back(static_cast<std::int32_t>(key));
  }
  return numbers;
}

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

TEST_CASE("a fork at a prefix goes on as if the rest had never come") {
  const Pool pool(kExact, {.pages = 8, .dim = 1});
  Cache parent = holding(pool, run(0, 40));
  Cache child = attn::fork(parent, 20);
  CHECK(pool.used_pages() == 3);
  append(child, {100});
  CHECK(held(child) == run(0, 20) + Ids{100});
  CHECK(elements(child.positions()) == run(0, 21));
  CHECK(held(parent) == run(0, 40));
  CHECK(attn::fork(parent, 0).size() == 0);

  check_error_line<ArgumentError>([&] { attn::fork(parent, 41); }, {"tokens is 41", "40"});
  keep(parent, run(1, 30));
  check_error_line<ArgumentError>([&] { attn::fork(parent, 16); }, {"has evicted"});
  check_error_line<ArgumentError>([&] { attn::fork(holding(pool, run(0, 5), {.mass = true}), 2); }, {"mass"});
  const Cache averaging = holding(pool, run(0, 5), {.queries = 1, .query_moments = true});
  check_error_line<ArgumentError>([&] { attn::fork(averaging, 2); }, {"query moments"});
}

TEST_CASE("a prefix is shared by full pages, where the settings and all the text before them match") {
  const Pool pool(kExact, {.pages = 32, .dim = 1});
  attn::PrefixIndex<Cache> index;
  const auto insert = [&](const Ids& ids, const char* settings, const attn::Needs& needs = {}) {
    index.insert(ids, settings, std::vector<Cache>{holding(pool, ids, needs), holding(pool, ids, needs)});
  };
  insert(run(0, 20), "a");
  insert(run(0, 40), "a");
  insert(run(0, 17), "a");
  insert(run(5, 15), "a");
  CHECK(index.size() == 1);
  CHECK(pool.used_pages() == 4);
  insert(run(0, 16) + run(100, 32), "a");

  CHECK(index.find(run(0, 50), "a").tokens == 32);
  CHECK(index.find(run(0, 32), "a").tokens == 16);  // the last token must be read, for its logits
  CHECK(index.find(run(0, 31) + run(7, 9), "a").tokens == 16);
  CHECK(index.find(Ids{9} + run(1, 49), "a").caches.empty());  // the second page's tokens match
  CHECK(index.find(run(0, 50), "b").tokens == 0);
  CHECK(index.find({}, "a").tokens == 0);
  {
    const auto found = index.find(run(0, 16) + run(100, 20), "a");
    REQUIRE(found.caches.size() == 2);
    CHECK(held(found.caches[1]) == run(0, 16) + run(100, 16));
    CHECK(pool.used_pages() == 10);
  }
  CHECK(index.forget_oldest());
  CHECK(pool.used_pages() == 6);

  insert(run(0, 48), "queries", {.queries = 8});
  CHECK(index.find(run(0, 39), "queries").tokens == 16);
  index.clear();
  CHECK_FALSE(index.forget_oldest());

  std::vector<Cache> layers{holding(pool, run(0, 40))};
  check_error_line<ArgumentError>([&] { index.insert(run(0, 39), "a", layers); }, {"40 tokens", "39 ids"});
  keep(layers[0], run(0, 32));
  check_error_line<ArgumentError>([&] { index.insert(run(0, 32), "a", layers); }, {"has evicted"});
}

/// Three sequences of different lengths and budgets, which join and leave a batch, against each alone.
template <class Layer>
void check_batch_against_each_alone(const Layer& layer, const attn::PoolShape& shape, double tolerance) {
  const Pool pool(kExact, shape);
  auto plain = layer.cache(pool);
  auto tight = layer.cache(pool, sel::H2O{}, sel::Count{9}, {.when = sel::When::Always});
  auto late = layer.cache(pool, sel::H2O{}, sel::Count{4}, {.when = sel::When::Always});
  layer(noise({1, 37, kWidth}, 1), plain);
  layer(noise({2, 20, kWidth}, 2), tight);
  auto plain_alone = attn::fork(plain);
  auto tight_alone = attn::fork(tight);
  auto late_alone = attn::fork(late);

  attn::Batch batch{plain, tight};
  for (std::uint32_t step = 0; step < 6; ++step) {
    CAPTURE(step);
    if (step == 2) batch.add(late);
    if (step == 4) batch.remove(plain);
    const auto x = noise({batch.sequences(), step == 2 ? 5 : 1, kWidth}, 10 + step);
    const auto y = layer(x, batch);
    std::int64_t first = 0;
    const auto compare = [&](auto& alone, std::int64_t count) {
      CHECK(max_gap(y.view().slice(0, first, count), layer(x.view().slice(0, first, count), alone)) <=
            tolerance);
      first += count;
    };
    if (step < 4) compare(plain_alone, 1);
    compare(tight_alone, 2);
    if (step >= 2) compare(late_alone, 1);
    CHECK(first == x.extent(0));
  }
  CHECK(plain.size() == 37 + 8);
  CHECK(tight.size() == 9);
  CHECK(late.size() == 4);
  CHECK(same_bits(tight.positions(), tight_alone.positions()));
}

TEST_CASE("a batch of different lengths and budgets gives what each sequence does alone") {
  using attn::heads::MlaForm;
  check_batch_against_each_alone(random_layer(attn::Cpu{}, grouped(), causal()), {.pages = 40, .dim = 8},
                                 1e-5);
  for (const MlaForm form : {MlaForm::Absorbed, MlaForm::Expanded}) {
    check_batch_against_each_alone(random_layer(kExact, small_mla(form), causal()),
                                   {.pages = 60, .page_size = 3, .dim = 28, .value_dim = 0}, 0);
  }
  check_batch_against_each_alone(random_layer(kExact, small_shared_kv(true), causal()),
                                 {.pages = 40, .dim = 18, .value_dim = 0}, 0);
}

TEST_CASE("a batch counts positions within each member, if they ask for that") {
  const auto layer = random_layer(kExact, grouped(), causal());
  const Pool pool(kExact, {.pages = 16, .dim = 8});
  auto streaming =
      layer.cache(pool, sel::StreamingLlm{.sinks = 2}, sel::Count{7}, {.when = sel::When::Always});
  auto growing = layer.cache(pool, attn::Needs{.within_cache = true});
  layer(noise({1, 12, kWidth}, 1), streaming);
  layer(noise({1, 19, kWidth}, 2), growing);
  auto streaming_alone = attn::fork(streaming);
  auto growing_alone = attn::fork(growing);
  attn::Batch batch{growing, streaming};
  for (std::uint32_t step = 0; step < 3; ++step) {
    const auto x = noise({2, 1, kWidth}, 3 + step);
    const auto y = layer(x, batch);
    CHECK(same_bits(y.view().slice(0, 0, 1), layer(x.view().slice(0, 0, 1), growing_alone)));
    CHECK(same_bits(y.view().slice(0, 1, 1), layer(x.view().slice(0, 1, 1), streaming_alone)));
  }
  CHECK(elements(streaming.positions().slice(1, 0, 1)) == Ids{0, 1} + run(10, 5));
}

TEST_CASE("a rotation that follows the length shares no prefix, and no batch with another length") {
  using attn::position::DynamicNtk;
  const auto spec =
      attn::spec().position(attn::position::Rope{{.dim = 8}, DynamicNtk{.factor = 2, .trained_length = 4}});
  const Pool pool(kExact, {.pages = 4, .dim = 8});
  const auto rows = noise({1, 1, 9, 8}, 1);
  Cache a = attn::make_cache<float>(pool, {.within_cache = true});
  a.append(kExact, spec, rows, rows);
  check_error_line<ArgumentError>([&] { attn::fork(a, 4); }, {"follows the text's length"});
  Cache b = a;
  keep(b, run(0, 5));
  check_error_line<ArgumentError>([&] { attn::Batch(a, b).source(); }, {"9 and 5 tokens"});
}

TEST_CASE("attend takes a batch, and a call that fails for one member changes none") {
  const Pool pool(kExact, {.pages = 7, .dim = 8});
  const auto filled_under = [&](const auto& storage, const auto& spec, std::int64_t tokens) {
    Cache cache = attn::make_cache<float>(storage);
    const auto rows = noise({1, 1, tokens, 8}, static_cast<std::uint32_t>(tokens));
    cache.append(kExact, spec, rows, rows);
    return cache;
  };
  Cache a = filled_under(pool, causal(), 16);
  Cache b = filled_under(pool, causal(), 48);
  b.move_to(kExact, causal(), 100);
  attn::Batch batch{a, b};
  static_assert(std::is_same_v<decltype(batch), attn::Batch<Cache>>);
  const auto q = noise({2, 3, 2, 8}, 1);
  const auto out = attn::attend(attn::Cpu{}, causal(), q, batch).out;
  CHECK(same_bits(out.view().slice(0, 0, 1),
                  attn::attend(attn::Cpu{}, causal(), q.view().slice(0, 0, 1), a).out));
  CHECK(same_bits(out.view().slice(0, 1, 1),
                  attn::attend(attn::Cpu{}, causal(), q.view().slice(0, 1, 1), b).out));

  const auto chunk = noise({2, 1, 20, 8}, 2);
  CHECK_THROWS_AS(batch.append(kExact, causal(), chunk, chunk), PoolExhausted);
  CHECK(a.seen() == 16);
  CHECK(pool.used_pages() == 4);

  check_error_line<ArgumentError>([&] { batch.add(a); }, {"member already"});
  Cache stranger = filled_under(Paged{}, causal(), 3);
  check_error_line<ArgumentError>([&] { batch.add(stranger); }, {"no pool"});
  stranger = filled_under(Pool(kExact, {.pages = 1, .dim = 8}), causal(), 3);
  check_error_line<ArgumentError>([&] { batch.add(stranger); }, {"another pool"});
  check_error_line<ArgumentError>([&] { batch.remove(stranger); }, {"not a member"});
  stranger = filled_under(pool, causal(500), 3);
  batch.add(stranger);
  check_error_line<ArgumentError>([&] { batch.source(); }, {"encode positions differently"});
  check_error_line<attn::ShapeError>([&] { batch.append(kExact, causal(), chunk, chunk); }, {"3 sequences"});
  check_error_line<ArgumentError>([] { attn::Batch<Cache>().source(); }, {"no members"});
}

}  // namespace paged_test
