// Moving a cache to other positions, in each head variant.
#include <doctest/doctest.h>

#include <cstdint>
#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/head_variants.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace heads_test::moving {

TEST_CASE("a moved key is encoded as if it had been appended there, with the attention factor once") {
  const auto spec = causal(Rope{{.dim = 2}, position::Yarn{.factor = 4, .trained_length = 32768}});
  const auto k = tensor({1, 1, 1, 2}, {1, 0});
  attn::DenseCache<float> cache;
  cache.move_to(attn::Cpu{}, spec, 5);
  cache.append(attn::Cpu{}, spec, k, k);
  CHECK(max_gap(cache.keys(), {0.322986, -1.091859}) < 1e-6);
  cache.move_to(attn::Cpu{}, spec, 2);
  CHECK(max_gap(cache.keys(), {-0.473837, 1.035353}) < 1e-6);
  CHECK(same_bits(cache.values(), k));
  CHECK(elements(cache.positions()) == std::vector<std::int32_t>{2});
  CHECK(cache.first_position() == 2);
  CHECK(cache.seen() == 3);
}

TEST_CASE("an evicted cache that is moved goes on as before, since RoPE sees only distances") {
  for_each_variant([](const auto& heads) {
    const auto layer = random_layer<double>(kExact, heads, causal(yarn()));
    auto cache = layer.cache(Dense{}, sel::H2O{}, sel::Count{8}, {.when = sel::When::Always});
    layer(tokens(20), cache);
    auto moved = cache;
    moved.move_to(kExact, layer.spec(), 1000);
    CHECK(max_gap(moved.keys(), cache.keys()) > 1);
    CHECK(max_gap(layer(tokens(3, 8), moved), layer(tokens(3, 8), cache)) < kDoubleRounding);
    std::vector<std::int32_t> expected = elements(cache.positions());
    for (std::int32_t& at : expected) at += 1000;
    CHECK(elements(moved.positions()) == expected);
  });
}

TEST_CASE("moving a cache of unrotated keys changes only their positions") {
  const auto layer = random_layer<double>(kExact, unequal_dims(), causal(dynamic()));
  auto moved = layer.cache_of(tokens(6));
  moved.move_to(kExact, layer.spec(), 50);
  CHECK(same_bits(moved.keys(), layer.cache_of(tokens(6)).keys()));
  auto there = layer.cache();
  there.move_to(kExact, layer.spec(), 50);
  layer(tokens(6), there);
  CHECK(same_bits(layer(tokens(1, 8), moved), layer(tokens(1, 8), there)));
  CHECK(moved.bytes().reserved == there.bytes().reserved);
}

TEST_CASE("a move that is refused or taken back leaves the cache as it was") {
  const auto layer = random_layer<double>(kExact, small_mla(), causal());
  auto cache = layer.cache_of(tokens(6));
  const auto before = cache;
  check_error_line<ArgumentError>([&] { cache.move_to(kExact, layer.spec(), -1); },
                                  {"move_to: position is -1"});
  check_error_line<ArgumentError>([&] { cache.move_to(kExact, layer.spec(), INT32_MAX - 5); }, {"6 tokens"});
  check_error_line<ArgumentError>([&] { cache.move_to(kExact, causal(yarn()), 3); }, {"move_to", "another"});
  {
    const auto undone = cache.transaction();
    cache.move_to(kExact, layer.spec(), 9);
    layer(tokens(2), cache);
  }
  CHECK(same_bits(cache.keys(), before.keys()));
  CHECK(same_bits(cache.positions(), before.positions()));
  CHECK(cache.seen() == 6);
  CHECK(cache.first_position() == 0);
}

}  // namespace heads_test::moving
