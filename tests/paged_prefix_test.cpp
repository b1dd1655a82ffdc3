// Forks at a prefix, and the index that finds them.
#include <doctest/doctest.h>

#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/paged_caches.hpp"
#include "support/tensors.hpp"

namespace paged_test::prefixes {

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

TEST_CASE("a fork of a cache that was evicted once, and lost nothing, goes on as one that read no further") {
  const auto layer = random_layer(kExact, grouped(), causal());
  const auto x = noise({1, 60, kWidth}, 1);
  const auto read = [&](auto& cache, std::int64_t count) {
    return layer(x.view().slice(1, cache.seen(), count), cache);
  };
  const auto empty = layer.cache(Paged{4}, sel::SnapKv{.window = 4}, sel::Count{20});
  auto parent = empty;
  read(parent, 16);
  read(parent, 8);

  // Within the prompt, the fork's own prompt is still to come.
  auto early = attn::fork(parent, 12);
  auto whole = empty;
  read(early, 28);
  read(whole, 40);
  CHECK(early.size() == 20);
  CHECK(same_bits(early.positions(), whole.positions()));

  // After it, the one eviction is over.
  auto late = attn::fork(parent, 18);
  read(late, 22);
  CHECK(late.size() == 40);

  attn::PrefixIndex<decltype(parent)> index;
  index.insert(run(0, 24), "", std::vector{parent});
  CHECK(index.find(run(0, 14), "").tokens == 8);  // the scorer's window is left unread

  auto heavy = layer.cache(Paged{4}, sel::H2O{}, sel::Count{20});
  read(heavy, 16);
  check_error_line<ArgumentError>([&] { attn::fork(heavy, 12); }, {"fork", "records mass"});
}

TEST_CASE("a fork from within the prompt takes its share of its own prompt") {
  const auto layer = random_layer(kExact, grouped(), causal());
  auto parent = layer.cache(Paged{4}, sel::StreamingLlm{}, sel::Share{1});
  layer(noise({1, 16, kWidth}, 1), parent);
  auto child = attn::fork(parent, 8);
  layer(noise({1, 30, kWidth}, 2), child);
  CHECK(child.size() == 38);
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

TEST_CASE("a rotation that follows the length shares no prefix, and no batch with another length") {
  using attn::position::DynamicNtk;
  const auto spec =
      attn::spec().position(attn::position::Rope{{.dim = 8}, DynamicNtk{.factor = 2, .trained_length = 4}});
  const Pool pool(kExact, {.pages = 4, .dim = 8});
  const auto rows = noise({1, 1, 9, 8}, 1);
  Cache a = attn::make_cache<float>(pool, {.renumber = true});
  a.append(kExact, spec, rows, rows);
  check_error_line<ArgumentError>([&] { attn::fork(a, 4); }, {"follows the text's length"});
  Cache b = a;
  keep(b, run(0, 5));
  check_error_line<ArgumentError>([&] { attn::Batch(a, b).source(); }, {"9 and 5 tokens"});
}

}  // namespace paged_test::prefixes
