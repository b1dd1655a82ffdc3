// Paged caches that attend together as a `Batch`.
#include <doctest/doctest.h>

#include <cstdint>
#include <type_traits>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/paged_caches.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace paged_test::batches {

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
  auto growing = layer.cache(pool, attn::Needs{.renumber = true});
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

}  // namespace paged_test::batches
