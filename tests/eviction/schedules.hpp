#pragma once

// When a layer evicts its cache.

#include <string_view>

#include "eviction/fixture.hpp"
#include "support/random_layers.hpp"

namespace eviction_tests {

inline auto evicting_layer() {
  return random_layer(kExact, attn::heads::Gqa{{.heads = 4, .kv_heads = 2, .dim = 4}}, rotary());
}

/// The mean size of a head after each call.
template <class Scorer>
Ints sizes_after(const Ints& calls, const Scorer& scorer, const sel::AnyBudget& budget,
                 const sel::Schedule& schedule) {
  const auto layer = evicting_layer();
  auto cache = layer.cache(attn::cache::Dense{}, scorer, budget, schedule);
  Ints sizes;
  for (const std::int32_t tokens : calls) {
    layer(noise({1, tokens, kRandomLayerWidth}, static_cast<std::uint32_t>(sizes.size())), cache);
    sizes.push_back(static_cast<std::int32_t>(cache.counts().total() / 2));
  }
  return sizes;
}

TEST_CASE("each schedule evicts when it says, under every budget") {
  using sel::When;
  const Ints calls{8, 8, 8, 1, 1, 1, 1};
  const sel::Count six{6};
  const sel::Share quarter{0.25};
  for (const sel::AnyBudget& budget :
       std::vector<sel::AnyBudget>{six, quarter, sel::AdaKv{quarter}, sel::AdaKv{sel::Pyramid{six, 3}}}) {
    const auto sizes = [&](When when, std::int64_t every) {
      return sizes_after(calls, sel::H2O{}, budget, {when, 1, every, 24});
    };
    CHECK(sizes(When::Once, 1) == Ints{8, 16, 6, 7, 8, 9, 10});
    CHECK(sizes(When::Chunks, 1) == Ints{6, 6, 6, 7, 8, 9, 10});
    CHECK(sizes(When::Always, 1) == Ints{6, 6, 6, 6, 6, 6, 6});
    CHECK(sizes(When::Always, 3) == Ints{6, 6, 6, 7, 8, 6, 7});
  }
  CHECK(sizes_after(calls, sel::H2O{}, quarter, {When::Once}) == Ints{2, 10, 18, 19, 20, 21, 22});
  CHECK(sizes_after(calls, sel::H2O{}, quarter, {When::Chunks}) == Ints{2, 2, 2, 3, 4, 5, 6});
  CHECK(sizes_after(calls, sel::StreamingLlm{}, six, {When::Always, 0, 2}) == Ints{6, 6, 6, 7, 6, 7, 6});
}

TEST_CASE("a pyramid's layers keep their own sizes for as long as the text goes on") {
  const Ints calls{12, 12, 1, 1};
  const sel::Pyramid pyramid{sel::Count{8}, 2, 2};
  CHECK(sizes_after(calls, sel::Recency{}, pyramid, {sel::When::Always, 0}) == Ints{12, 12, 12, 12});
  CHECK(sizes_after(calls, sel::Recency{}, pyramid, {sel::When::Always, 1}) == Ints{4, 4, 4, 4});
}

TEST_CASE("a schedule that is bound to fail does so when the cache is made") {
  const auto layer = evicting_layer();
  const auto refuses = [&](const sel::AnyBudget& budget, const sel::Schedule& schedule,
                           std::string_view part) {
    check_error_line<attn::ArgumentError>(
        [&] { layer.cache(attn::cache::Dense{}, sel::SnapKv{}, budget, schedule); }, {part});
  };
  refuses(sel::Count{40}, {.every = 0}, "every 0");
  refuses(sel::AdaKv{sel::Count{8}}, {}, "last 32");
  refuses(sel::Share{0.1}, {.prompt_tokens = 100}, "budget is 10");
  refuses(sel::Pyramid{sel::Count{40}, 2}, {}, "no layer");
}

TEST_CASE("a cache that was evicted once says that it has stopped recording") {
  const auto layer = evicting_layer();
  auto cache = layer.cache(attn::cache::Dense{}, sel::H2O{}, sel::Count{6});
  layer(noise({1, 8, kRandomLayerWidth}, 1), cache);
  DenseCache<float>& plain = cache;
  check_error_line<attn::ArgumentError>(
      [&] { sel::evict(kExact, rotary(), plain, sel::H2O{}, sel::Count{4}); }, {"mass", "When::Once"});
}

TEST_CASE("a decoded token that FastGen was not told of fails its call, which can then be repeated") {
  const auto layer = evicting_layer();
  const sel::FastGen scorer{{std::vector(10, sel::TokenKind::Other)}, 0.1};
  auto cache = layer.cache(attn::cache::Dense{}, scorer, sel::NoBudget{}, {sel::When::Always});
  layer(noise({1, 10, kRandomLayerWidth}, 1), cache);
  const Heads before = held(cache);
  CHECK(cache.size() == 3);
  const auto token = noise({1, 1, kRandomLayerWidth}, 2);
  check_error_line<attn::ShapeError>([&] { layer(token, cache); }, {"has 10 tokens", "all 11"});
  CHECK(held(cache) == before);
  cache.scorer().kinds[0].push_back(sel::TokenKind::Special);
  layer(token, cache);
  CHECK(held(cache)[1].back() == 10);
}

}  // namespace eviction_tests
