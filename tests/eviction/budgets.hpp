#pragma once

// How many tokens each layer and head keeps.

#include <string_view>
#include <tuple>

#include "eviction/fixture.hpp"

namespace eviction_tests {

TEST_CASE("a share is not truncated by rounding, and never empties a cache") {
  CHECK(sel::Share{1 - 0.5}.tokens(1) == 1);
  CHECK(sel::Share{1 - 0.9}.tokens(100) == 10);
  CHECK(sel::Share{0.29}.tokens(100) == 29);
  CHECK(sel::Share{0.299}.tokens(100) == 29);
}

TEST_CASE("chained shares multiply, and the memory is freed") {
  auto cache = counting(10);
  CHECK(cache.bytes().payload == 80);
  sel::evict(attn::Cpu{}, causal(), cache, sel::Recency{}, sel::Share{1 - 0.2});
  CHECK(cache.size() == 8);
  sel::evict(attn::Cpu{}, causal(), cache, sel::Recency{}, sel::Share{1 - 0.5});
  CHECK(elements(cache.positions()) == Ints{6, 7, 8, 9});
  CHECK(cache.bytes().total() == 4 * (8 + 4));
  const Tensor<float> next({1, 1, 1, 1});
  cache.append(attn::Cpu{}, causal(), next, next);
  CHECK(cache.bytes().total() == 5 * (8 + 4));
}

inline Ints pyramid_sizes(std::int64_t tokens, std::int64_t window, const sel::Pyramid& pyramid) {
  const Listed scorer{Tensor<float>({1, 1, tokens}), {.last = window}};
  const auto cache = blank_tokens(scorer.table.shape());
  Ints sizes;
  for (std::int32_t layer = 0; layer < pyramid.layers; ++layer)
    sizes.push_back(sel::choose(kExact, causal(), cache, scorer, pyramid, layer).counts(0, 0));
  return sizes;
}

TEST_CASE("PyramidKV falls in even steps, and keeps the total") {
  CHECK(pyramid_sizes(400, 7, {sel::Count{107}, 4}) == Ints{7 + 195, 7 + 132, 7 + 68, 7 + 5});
  CHECK(pyramid_sizes(137, 7, {sel::Count{107}, 4}) == Ints{137, 117, 97, 77});
  CHECK(pyramid_sizes(400, 7, {sel::Share{0.25}, 1}) == Ints{100});
  CHECK(pyramid_sizes(50, 7, {sel::Count{107}, 2}) == Ints{50, 50});
  CHECK(pyramid_sizes(400, 1, {sel::Count{11}, 2}) == Ints{1 + 20, 1 + 0});  // 19.5 and 0.5
}

inline Heads ada_kept(const Listed& scorer, const sel::AdaKv& budget) {
  auto cache = blank_tokens(scorer.table.shape());
  sel::evict(attn::Cpu{}, causal(), cache, scorer, budget);
  CHECK(cache.bytes().payload == 8 * cache.counts().total());
  return held(cache);
}

TEST_CASE("Ada-KV lets heads compete, above a safeguard and their protected tokens") {
  Listed scorer{tensor({1, 2, 5}, {0.3, 0.25, 0.2, 0.15, 0.1, 0.9, 0.04, 0.03, 0.02, 0.01})};
  CHECK(ada_kept(scorer, {sel::Count{3}}) == Heads{{0, 1, 2, 3, 4}, {0}});
  CHECK(ada_kept(scorer, {sel::Count{3}, 0.7}) == Heads{{0, 1, 2, 3}, {0, 1}});
  scorer.safe = {.last = 2};
  CHECK(ada_kept(scorer, {sel::Count{3}}) == Heads{{0, 3, 4}, {0, 3, 4}});
}

TEST_CASE("in Ada-KV ties keep the more recent token, then the lower head, and protection beats infinity") {
  Listed scorer{filled({1, 2, 5}, kInf)};
  scorer.table(0, 0, 4) = 0;
  CHECK(ada_kept(scorer, {sel::Count{2}}) == Heads{{2, 3}, {3, 4}});
  scorer.safe = {.first = 1};
  CHECK(ada_kept(scorer, {sel::Count{2}}) == Heads{{0, 3}, {0, 4}});
}

TEST_CASE("under Ada-KV a share of 1 keeps all of ragged heads whose mean is no whole number") {
  const Listed scorer{tensor({1, 2, 3}, {1, 1, 0, 1, 0, 0})};
  auto cache = blank_tokens(scorer.table.shape());
  sel::evict(kExact, causal(), cache, scorer, sel::NoBudget{});
  sel::evict(kExact, causal(), cache, scorer, sel::AdaKv{sel::Share{1}});
  CHECK(held(cache) == Heads{{0, 1}, {0}});
}

/// By sorting: each head's best `floor`, its last token first, and then a sequence's best up to `pool`.
inline Heads sorted_survivors(const Heads& before, const Tensor<float>& table, std::size_t floor,
                              std::size_t pool) {
  Heads after(before.size());
  const auto kv_heads = static_cast<std::size_t>(table.extent(1));
  for (std::size_t first = 0; first < before.size(); first += kv_heads) {
    std::vector<std::tuple<float, std::int32_t, int>> rest;  // score, position, minus the head
    std::size_t taken = 0;
    for (std::size_t head = first; head < first + kv_heads; ++head) {
      decltype(rest) own;
      for (const std::int32_t position : before[head]) {
        const float score = table(head / kv_heads, head % kv_heads, position);
        own.emplace_back(position == before[head].back() ? kInf : score, position, -static_cast<int>(head));
      }
      std::sort(own.rbegin(), own.rend());
      for (std::size_t i = 0; i < own.size(); ++i) {
        if (i < floor) after[head].push_back(std::get<1>(own[i]));
        if (i >= floor) rest.push_back(own[i]);
      }
      taken += after[head].size();
    }
    std::sort(rest.rbegin(), rest.rend());
    for (std::size_t i = 0; i < rest.size() && taken + i < pool; ++i)
      after[static_cast<std::size_t>(-std::get<2>(rest[i]))].push_back(std::get<1>(rest[i]));
  }
  for (Ints& head : after) std::sort(head.begin(), head.end());
  return after;
}

TEST_CASE("ragged heads grow and are evicted again, as a sort would have it") {
  Listed scorer{noise({2, 3, 400}, 1, 3), {.last = 1}};
  for (std::int64_t i = 0; i < scorer.table.size(); ++i)
    scorer.table.data()[i] = std::round(scorer.table.data()[i]) + static_cast<float>(i / 400 % 3);
  auto cache = blank_tokens({2, 3, 300});
  const Tensor<float> more({2, 3, 25, 1});
  for (const std::size_t budget : {100U, 70U, 90U, 40U}) {
    const bool competes = budget != 90;
    const sel::Count count{static_cast<std::int64_t>(budget)};
    const Heads expected = sorted_survivors(held(cache), scorer.table, competes ? budget / 5 : budget,
                                            competes ? 3 * budget : 0);
    sel::evict(attn::Cpu{}, causal(), cache, scorer, competes ? sel::AnyBudget(sel::AdaKv{count}) : count);
    CHECK(held(cache) == expected);
    CHECK(cache.is_ragged());
    cache.append(attn::Cpu{}, causal(), more, more);
  }
  const auto before = cache;
  sel::evict(attn::Cpu{}, causal(), cache, scorer, sel::Share{0.5});
  for (int head = 0; head < 3; ++head) CHECK(cache.count(1, head) == before.count(1, head) / 2);
}

TEST_CASE("top_k reads each ragged head up to its count") {
  const auto scores = tensor({1, 3, 4}, {3, 1, 2, 0, 5, kNan, kNan, kNan, 1, 2, 0, 9});
  const auto counts = tensor<std::int32_t>({1, 3}, {4, 1, 3});
  CHECK(listed(sel::top_k(kExact, scores, counts, 2, {.last = 1})) == Heads{{0, 3}, {0}, {1, 2}});
  const auto beyond = tensor<std::int32_t>({1, 3}, {4, 5, 3});
  check_error_line<attn::ArgumentError>([&] { sel::top_k(kExact, scores, beyond, 2); },
                                        {"holds 5", "0 to 4"});
}

TEST_CASE("wrong wrappers are named, and a NaN among competing heads leaves the cache whole") {
  Listed scorer{filled({1, 2, 6}, 1), {.last = 3}};
  auto cache = blank_tokens(scorer.table.shape());
  const auto refuses = [&](const auto& budget, std::optional<std::int32_t> layer, std::string_view part) {
    check_error_line<attn::ArgumentError>([&] { sel::evict(kExact, causal(), cache, scorer, budget, layer); },
                                          {part});
  };
  refuses(sel::Pyramid{sel::Count{4}, 2}, {}, "no layer");
  refuses(sel::Pyramid{sel::Count{4}, 2}, 2, "0 to 1");
  refuses(sel::Count{4}, -1, "layer is -1");
  refuses(sel::Pyramid{sel::Count{4}}, 0, "layers is 0");
  refuses(sel::Pyramid{sel::Count{2}, 2}, 0, "budget is 2");
  refuses(sel::AdaKv{sel::Count{2}}, {}, "last 3");
  refuses(sel::AdaKv{sel::Count{4}, 2}, {}, "safeguard is 2");
  refuses(sel::AdaKv{sel::NoBudget{}}, {}, "NoBudget");
  scorer.table(0, 1, 2) = kNan;
  refuses(sel::AdaKv{sel::Count{4}}, {}, "token 2 of KV head 1");
  CHECK(cache.counts().total() == 12);
}

}  // namespace eviction_tests
