// Ragged heads and the ring.
#include <doctest/doctest.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/random_layers.hpp"
#include "support/tensors.hpp"

namespace cache_test {

using attn::ArgumentError;
using attn::Tensor;
using attn::cache::Ring;
using Ints = std::vector<std::int32_t>;

constexpr attn::Reference kExact;

auto causal() { return attn::spec().position(attn::position::Rope{{.dim = 8}}).mask(attn::mask::Causal{}); }

/// Appends tokens whose key and value are their position.
template <class Cache>
void append_positions(Cache& cache, std::int64_t tokens) {
  Tensor<float> rows({1, 1, tokens, 1});
  for (std::int64_t i = 0; i < tokens; ++i) rows(0, 0, i, 0) = static_cast<float>(cache.seen() + i);
  cache.append(kExact, attn::spec(), rows, rows);
}

std::vector<float> slots_of(const attn::RingCache<float>& ring, std::int64_t count) {
  const float* const first = ring.rows().placed().keys.data();
  return {first, first + count};
}

/// Of two heads, the first keeps tokens 0, 3, 4 and 9, and the second token 7.
attn::Selection<> uneven() {
  return {tensor<std::int32_t>({1, 2, 4}, {0, 3, 4, 9, 7, -1, -1, -1}), tensor<std::int32_t>({1, 2}, {4, 1})};
}

struct Unevicted {
  bool operator()(attn::Site s) const {
    const bool is_kept =
        s.kv_head == 0 ? s.k_pos == 0 || s.k_pos == 3 || s.k_pos == 4 || s.k_pos == 9 : s.k_pos == 7;
    return s.q_pos < 10 || s.k_pos >= 10 || is_kept;
  }
};

struct SinksAndWindow {
  bool operator()(attn::Site s) const { return s.k_pos <= s.q_pos && (s.k_pos < 2 || s.q_pos - s.k_pos < 5); }
};

TEST_CASE("ragged heads hold only their own tokens, and attend as the full cache does under a mask") {
  const attn::heads::Gqa heads{{.heads = 4, .kv_heads = 2, .dim = 8}};
  const auto layer = random_layer(attn::Cpu{}, heads, causal());
  const auto x = noise({1, 40, kRandomLayerWidth}, 1);
  const auto expected = random_layer(kExact, heads, causal().mask(Unevicted{}))(x);

  auto cache = layer.cache();
  layer(x.view().slice(1, 0, 10), cache);
  cache.keep(layer.backend(), uneven());
  CHECK(cache.is_ragged());
  CHECK(cache.size() == 4);
  CHECK(cache.count(0, 1) == 1);
  CHECK(cache.bytes().payload == 5 * 2 * 8 * 4);
  CHECK(cache.bytes().reserved == 3 * 4);  // the short head's positions
  check_error_line<ArgumentError>([&] { cache.keys(); }, {"ragged", "copy_keys"});
  check_error_line<ArgumentError>([&] { cache.count(0, 2); }, {"kv_head is 2", "[1, 2]"});

  std::int64_t first = 10;
  for (const std::int64_t tokens : {1, 1, 20, 1, 7}) {
    CHECK(max_gap(layer(x.view().slice(1, first, tokens), cache), expected.view().slice(1, first, tokens)) <
          4e-6);
    first += tokens;
  }
  CHECK(cache.count(0, 0) == 34);
  CHECK(cache.count(0, 1) == 31);
}

TEST_CASE("a selection is checked head by head, and a bad one changes nothing") {
  attn::DenseCache<float> cache;
  const auto rows = noise({1, 2, 10, 8}, 2);
  cache.append(kExact, attn::spec(), rows, rows);
  cache.keep(kExact, uneven());
  const auto before = cache.copy_keys(kExact);
  CHECK(same_bits(before.view().slice(1, 1, 1).slice(2, 0, 1), rows.view().slice(1, 1, 1).slice(2, 7, 1)));
  CHECK(before(0, 1, 1, 0) == 0);

  attn::Selection<> bad{tensor<std::int32_t>({1, 2, 1}, {3, 1}), tensor<std::int32_t>({1, 2}, {1, 1})};
  check_error_line<ArgumentError>([&] { cache.keep(kExact, bad); }, {"holds 1", "head's 1 tokens"});
  bad.counts(0, 0) = 2;
  check_error_line<ArgumentError>([&] { cache.keep(kExact, bad); }, {"counts holds 2", "0 to the 1"});
  CHECK(same_bits(cache.copy_keys(kExact), before));
}

TEST_CASE("a dense cache with a reserve never moves its rows") {
  auto cache = attn::make_cache<float>(attn::cache::Dense{.reserve = 100});
  append_positions(cache, 10);
  const float* const first = cache.keys().data();
  append_positions(cache, 90);
  CHECK(cache.keys().data() == first);
  check_error_line<ArgumentError>([] { attn::make_cache<float>(attn::cache::Dense{-1}); }, {"reserve is -1"});
}

TEST_CASE("a ring of 4 after positions 0 to 9 holds 8, 9, 6, 7, however they came") {
  for (const Ints& chunks : {Ints{1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, Ints{10}, Ints{3, 3, 1, 3}}) {
    auto ring = attn::make_cache<float>(Ring{.window = 4});
    auto with_sinks = attn::make_cache<float>(Ring{.window = 3, .sinks = 2});
    for (const std::int32_t tokens : chunks) {
      append_positions(ring, tokens);
      append_positions(with_sinks, tokens);
    }
    ring.flush(kExact);
    with_sinks.flush(kExact);
    CHECK(slots_of(ring, 4) == std::vector<float>{8, 9, 6, 7});
    CHECK(elements(ring.positions()) == Ints{6, 7, 8, 9});
    CHECK(elements(ring.copy_values(kExact)) == std::vector<float>{6, 7, 8, 9});
    CHECK(ring.bytes().payload == 4 * 2 * 4);
    CHECK(ring.bytes().reserved == 0);
    CHECK(slots_of(with_sinks, 5) == std::vector<float>{0, 1, 8, 9, 7});
  }
  check_error_line<ArgumentError>([] { attn::make_cache<float>(Ring{}); }, {"window is 0; expected 1 to"});
  check_error_line<ArgumentError>(
      [] {
        attn::make_cache<float>(Ring{4, -1});
      },
      {"sinks is -1; expected 0 to"});
}

TEST_CASE("chunks and single tokens on a ring match one pass under the window's mask") {
  const auto check = [](const auto& heads) {
    const auto layer = random_layer(kExact, heads, causal().mask(SinksAndWindow{}));
    const auto x = noise({2, 40, kRandomLayerWidth}, 3);
    const auto expected = layer(x);
    auto ring = layer.cache(Ring{.window = 5, .sinks = 2});
    std::int64_t first = 0;
    for (const std::int64_t tokens : {3, 2, 1, 1, 1, 4, 0, 1, 23, 1, 1, 2}) {
      CHECK(max_gap(layer(x.view().slice(1, first, tokens), ring), expected.view().slice(1, first, tokens)) <
            4e-6);
      first += tokens;
      CHECK(ring.size() == std::min<std::int64_t>(first, 7));
    }
  };
  check(attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 8}});
  check(small_mla(attn::heads::MlaForm::Expanded));
}

TEST_CASE("a ring that was evicted still drops what leaves its window") {
  auto ring = attn::make_cache<float>(Ring{.window = 4, .sinks = 1});
  append_positions(ring, 5);
  const auto survivors = tensor<std::int32_t>({1, 1, 3}, {0, 2, 4});
  ring.keep(kExact, survivors);
  append_positions(ring, 1);
  CHECK(elements(ring.copy_keys(kExact)) == std::vector<float>{0, 2, 4, 5});
  append_positions(ring, 1);
  CHECK(elements(ring.copy_keys(kExact)) == std::vector<float>{0, 4, 5, 6});
  CHECK(elements(ring.positions()) == Ints{0, 4, 5, 6});
}

TEST_CASE("a transaction gives a ring back the rows that were overwritten, and a copy is its own") {
  auto ring = attn::make_cache<float>(Ring{.window = 4});
  append_positions(ring, 4);
  const auto copy = ring;
  {
    const auto outer = ring.transaction();
    append_positions(ring, 1);
    {
      const auto inner = ring.transaction();
      for (const std::int64_t tokens : {1, 1, 1, 1, 1, 3, 1}) append_positions(ring, tokens);
    }
    CHECK(slots_of(ring, 4) == std::vector<float>{4, 1, 2, 3});
    append_positions(ring, 1);
    CHECK(slots_of(copy, 4) == std::vector<float>{0, 1, 2, 3});
  }
  CHECK(ring.seen() == 4);
  CHECK(elements(ring.copy_values(kExact)) == std::vector<float>{0, 1, 2, 3});
}

TEST_CASE("a ring that is converted still knows which tokens it dropped") {
  auto ring = attn::make_cache<float>(Ring{.window = 3, .sinks = 2});
  append_positions(ring, 10);
  ring.flush(kExact);
  CHECK(elements(ring.converted(kExact, Ring{.window = 6}).copy_keys(kExact)) == std::vector<float>{7, 8, 9});
  CHECK(ring.converted(kExact, attn::cache::Dense{}).was_evicted());
}

TEST_CASE("a cache that was moved from is empty, and keeps its storage and needs") {
  const attn::Needs needs{.state = true, .renumber = true};
  auto ring = attn::make_cache<float>(Ring{.window = 2}, needs);
  append_positions(ring, 1);
  const auto taken = std::move(ring);
  CHECK(ring.needs() == needs);  // NOLINT(bugprone-use-after-move, clang-analyzer-cplusplus.Move)
  for (int i = 0; i < 3; ++i) append_positions(ring, 1);
  CHECK(elements(ring.copy_keys(kExact)) == std::vector<float>{1, 2});
  CHECK(elements(taken.copy_keys(kExact)) == std::vector<float>{0});
}

TEST_CASE("a new cache has nothing to keep, and narrows only to needs that make sense") {
  attn::DenseCache<float> cache;
  check_error_line<ArgumentError>([&] { cache.keep(kExact, uneven()); }, {"is new", "append first"});
  check_error_line<ArgumentError>([&] { cache.narrow({.recent_mass = true}); }, {"narrow", "queries is 0"});
}

TEST_CASE("a cache that stops renumbering rotates its keys once, to what a plain cache stores") {
  const auto rows = noise({1, 2, 10, 8}, 4);
  attn::DenseCache<float> plain;
  attn::DenseCache<float> renumbering({.renumber = true});
  for (auto* cache : {&plain, &renumbering}) {
    cache->append(kExact, causal(), rows, rows);
    cache->keep(kExact, uneven());
  }
  renumbering.narrow(kExact, causal(), {});
  for (auto* cache : {&plain, &renumbering}) cache->append(kExact, causal(), rows, rows);
  CHECK(same_bits(renumbering.copy_keys(kExact), plain.copy_keys(kExact)));
}

}  // namespace cache_test
