// What the INT8 and INT4 caches store, against a plain model of their formulas.
#include <doctest/doctest.h>

#include <cmath>
#include <cstdint>
#include <random>
#include <vector>

#include "attn/attn.hpp"
#include "support/quantised_caches.hpp"
#include "support/quantised_model.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace quantised_test::storage {

template <class T = float, class Storage>
auto flushed(const Storage& storage, const Tensor<T>& k, const Tensor<T>& v) {
  auto cache = attn::make_cache<T>(storage);
  cache.append(cpu, attn::spec(), k, v);
  cache.flush(cpu);
  return cache;
}

std::vector<int> bytes_at(const std::uint8_t* first, int count) { return {first, first + count}; }

template <class T, class Storage>
void check_random_steps(const Trial& trial, const Storage& storage) {
  INFO("INT" << trial.bits << ", group " << trial.group << ", dim " << trial.dim);
  std::mt19937 random(1);
  Pair<T, Storage> pair(trial, storage);
  std::uint32_t seed = 0;
  for (const std::int64_t tokens : {3, 70, 1, 0, 23, 1, 1, 40, 9}) {
    pair.append(tokens, ++seed);
    pair.check_contents();
    if (seed % 3 != 0) pair.flush();
    if (seed % 2 == 0) pair.evict(seed == 8 ? 0.05 : 0.8, random);
    if (seed == 5) pair.cache.shrink_to_fit(cpu);
    pair.check_contents();
  }
}

TEST_CASE("-1, -0.25, 0.65 and 2 have codes 0, 4, 8, 15 in INT4 and 0, 64, 140, 255 in INT8") {
  const auto k = tensor({1, 1, 4, 1}, {-1, -0.25, 0.65, 2});
  const auto v = tensor({1, 1, 4, 4}, {-1, -0.25, 0.65, 2, 7, 7, 7, 7, 0, 0.5, 1.5, 15, 0, 2.5, 3.5, 15});
  const auto narrow = flushed(Int4{.group = 4, .recent = 0}, k, v);
  const auto four = narrow.source();
  CHECK(bytes_at(four.codes.key({}, 0), 4) == std::vector{0, 4, 8, 15});
  CHECK(bytes_at(four.codes.value({}, 0), 2) == std::vector{0x40, 0xF8});
  CHECK(four.block({}, 0)[0] == 0.2F);
  CHECK(four.block({}, 0)[1] == -1);
  CHECK(max_gap(narrow.copy_keys(cpu), {-1, -0.2, 0.6, 2}) < 2e-7);

  // A constant group is exact, and ties go to the even code.
  CHECK(bytes_at(four.codes.value({}, 1), 10) == std::vector{0, 0, 0, 0, 0, 0, 0, 0, 0xE0, 0x40});
  const auto values = narrow.copy_values(cpu);
  CHECK(elements(values.view().slice(2, 1, 3)) == std::vector<float>{7, 7, 7, 7, 0, 0, 2, 15, 0, 2, 4, 15});

  const auto wide = flushed(Int8{.group = 4, .recent = 0}, k, v);
  CHECK(bytes_at(wide.source().codes.key({}, 0), 4) == std::vector{0, 64, 140, 255});
  CHECK(bytes_at(wide.source().codes.value({}, 0), 4) == std::vector{0, 64, 140, 255});
}

TEST_CASE("a 16-bit head of size 128 with 4,096 tokens takes 1,316,864 bytes in INT8 and 796,672 in INT4") {
  const Tensor<attn::bf16> x({1, 1, 4096, 128});
  const auto eight = flushed(Int8{}, x, x).bytes();
  CHECK(eight.payload == 1316864);
  CHECK(eight.bookkeeping == 4 * (4096 + 4064));
  CHECK(eight.reserved == 0);
  CHECK(flushed(Int4{}, x, x).bytes().payload == 796672);
}

TEST_CASE("a block is coded once a window of tokens follows it, and only after their chunk has attended") {
  const auto x = noise({1, 1, 64, 4}, 1);
  auto cache = attn::make_cache<float>(Int4{});
  cache.append(cpu, attn::spec(), x.view().slice(2, 0, 63), x.view().slice(2, 0, 63));
  cache.append(cpu, attn::spec(), x.view().slice(2, 63, 1), x.view().slice(2, 63, 1));
  CHECK(same_bits(cache.copy_keys(cpu), x));
  cache.flush(cpu);
  const auto keys = cache.copy_keys(cpu);
  CHECK(max_gap(keys.view().slice(2, 0, 32), x.view().slice(2, 0, 32)) > 0.05);
  CHECK(same_bits(keys.view().slice(2, 32, 32), x.view().slice(2, 32, 32)));
}

TEST_CASE("quantised caches follow the plain model through appends and ragged evictions") {
  for (const Trial& trial : kTrials) check_random_steps<float>(trial, Dense{});
  for (const Trial& trial : {kTrials[5], kTrials[6]}) check_random_steps<float>(trial, Paged{.page_size = 5});
  check_random_steps<attn::bf16>(kTrials[0], Dense{});
  check_random_steps<attn::f16>(kTrials[5], Dense{});
}

TEST_CASE("a number that is not finite makes NaN of its group alone") {
  for (const float bad : {kNan, kInf, -kInf, 3e38F}) {
    auto x = filled({1, 1, 4, 4}, 1);
    x(0, 0, 1, 1) = bad;
    x(0, 0, 1, 0) = x(0, 0, 0, 1) = bad == 3e38F ? -bad : 1;
    const auto cache = flushed(Int8{.group = 2, .recent = 0}, x, x);
    const auto keys = cache.copy_keys(cpu);
    const auto values = cache.copy_values(cpu);
    for (int i = 0; i < 16; ++i) {
      CHECK(std::isnan(keys.data()[i]) == (i == 1 || i == 5));
      CHECK(std::isnan(values.data()[i]) == (i == 4 || i == 5));
    }
  }
}

template <class Storage>
void check_undoing_and_forking(const Storage& storage) {
  std::mt19937 random(4);
  Pair<float, Storage> pair(kTrials[4], storage);
  pair.append(60, 1);
  pair.append(20, 2);
  pair.append(8, 8);  // every part has now grown, and has room that a fork must not share
  auto other = pair;
  {
    const QuantisedModel before = pair.model;
    const auto undone = pair.cache.transaction();
    pair.append(20, 3);
    pair.evict(0.5, random);
    pair.model = before;
  }
  pair.check_contents();
  for (const std::uint32_t seed : {4U, 6U}) {
    pair.append(15, seed);
    other.append(15, seed + 1);
  }
  pair.check_contents();
  other.check_contents();
}

TEST_CASE("a transaction takes back coding and eviction, and a fork goes its own way") {
  check_undoing_and_forking(Dense{});
  check_undoing_and_forking(Paged{.page_size = 4});
}

TEST_CASE("forks share the pages of their codes, and a flush that exhausts the pool changes nothing") {
  // A page holds 4 x (8 + 8) floats, or 8 tokens of 8 + 8 + 2 x 8 bytes.
  const attn::PagePool<float> pool(cpu, {.pages = 3, .page_size = 4, .dim = 8});
  const auto x = noise({1, 1, 16, 8}, 1);
  auto cache = flushed(Int8{.group = 4, .recent = 0}.over(pool), x, x);
  auto fork = attn::fork(cache);
  CHECK(pool.used_pages() == 2);
  fork.append(cpu, attn::spec(), x, x);
  const auto before = fork.copy_keys(cpu);
  CHECK_THROWS_AS(fork.flush(cpu), attn::PoolExhausted);
  CHECK(same_bits(fork.copy_keys(cpu), before));
  CHECK(pool.used_pages() == 2);
}

TEST_CASE("an emptied cache that is moved back codes its next tokens as a new one does") {
  const auto x = noise({1, 1, 20, 8}, 1);
  const Int8 storage{.group = 2, .recent = 0};
  auto cache = flushed(storage, x, x);
  const attn::Tensor<std::int32_t> none({1, 1, 0});
  cache.move_to(cpu, attn::spec(), 10);
  cache.keep(cpu, none.view());
  cache.move_to(cpu, attn::spec(), 0);
  const auto more = noise({1, 1, 20, 8}, 2);
  cache.append(cpu, attn::spec(), more, more);
  cache.flush(cpu);
  CHECK(same_bits(cache.copy_keys(cpu), flushed(storage, more, more).copy_keys(cpu)));
}

TEST_CASE("an evicted cache is coded by position when it is converted") {
  const auto x = noise({2, 2, 90, 8}, 1);
  auto dense = attn::make_cache<float>(Dense{});
  dense.append(cpu, attn::spec(), x, x);
  QuantisedModel model(4, 8, 4);
  model.append(x, x);
  std::mt19937 random(5);
  const auto selection = random_selection(dense, 0.5, random);
  dense.keep(cpu, selection);
  model.keep(selection);
  model.flush();
  const auto coded = dense.converted(cpu, Int4{.group = 8, .recent = 4});
  CHECK(max_gap(coded.copy_keys(cpu), model.keys()) < 1e-6);
  CHECK(coded.bytes().payload == model.payload(4));
}

TEST_CASE(
    "a layer that evicts a quantised cache stays near one that evicts a dense cache, in constant memory") {
  const auto check = [](const auto& layer) {
    const attn::select::StreamingLlm scorer{.sinks = 3};
    const attn::select::Schedule always{.when = attn::select::When::Always};
    auto dense = layer.cache(Dense{}, scorer, attn::select::Count{20}, always);
    auto coded = layer.cache(Int8{.group = 4, .recent = 2}, scorer, attn::select::Count{20}, always);
    const auto prompt = noise({1, 30, kRandomLayerWidth}, 1);
    CHECK(max_gap(layer(prompt, coded), layer(prompt, dense)) < 1e-6);
    std::int64_t earlier_bytes = 0;
    for (std::uint32_t step = 0; step <= 24; ++step) {
      const auto token = noise({1, 1, kRandomLayerWidth}, 2 + step);
      const double gap = max_gap(layer(token, coded), layer(token, dense));
      CHECK((gap > 1e-5 && gap < 0.02));
      if (step == 4) earlier_bytes = coded.bytes().total();
    }
    CHECK(same_bits(coded.positions(), dense.positions()));
    CHECK(coded.bytes().total() == earlier_bytes);
  };
  check(random_layer(kReference, attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 8}}, rotary(8)));
  check(random_layer(kReference, small_mla(), rotary(8)));
}

TEST_CASE("a quantised cache refuses settings that mean nothing") {
  CHECK_THROWS_WITH_AS(attn::make_cache<float>(Quantised<>{.bits = 2}),
                       "cache::Quantised: bits is 2; expected 8 or 4", attn::ArgumentError);
  CHECK_THROWS_WITH(attn::make_cache<float>(Int8{.group = 0}), doctest::Contains("cache::Int8: group is 0"));
  CHECK_THROWS_WITH(attn::make_cache<float>(Int4{.recent = -1}), doctest::Contains("recent is -1; expected"));
}

}  // namespace quantised_test::storage
