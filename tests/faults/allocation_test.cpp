// Each allocation of a call fails in turn.
#include <doctest/doctest.h>

#include <cstdint>
#include <new>

#include "faults/fixture.hpp"
#include "support/counted_new.hpp"

namespace faults::allocation {

/// Calls `check` after each failure, until `call` gets through.
template <class Call, class Check>
void fail_each_allocation(const Call& call, const Check& check) {
  for (std::int64_t granted = 0;; ++granted) {
    allocations_before_failure = granted;
    try {
      call();
      allocations_before_failure = -1;
      CHECK(granted > 0);
      return;
    } catch (const std::bad_alloc&) {
      CAPTURE(granted);
      check();
    }
  }
}

/// A prefill, a decoded token and a chunk, each of which evicts, while a copy may share the cache's pages.
template <class Storage, class UsedPages>
void check_calls(const Storage& storage, const UsedPages& used_pages) {
  const auto layer = own_layer({.threads = 1});
  auto cache = layer.cache(storage, Heaviest{&never_armed}, attn::select::Count{6}, kAlways);
  auto undisturbed = cache;
  for (const std::int64_t count : {9, 1, 3}) {
    CAPTURE(count);
    const auto x = tokens(count, 1);
    const auto expected = layer(x, undisturbed);
    const auto copy = cache;
    const Contents before(cache);
    const std::int64_t pages = used_pages();
    attn::Tensor<float> y;
    fail_each_allocation([&] { y = layer(x, cache); },
                         [&] { REQUIRE((Contents(cache) == before && used_pages() == pages)); });
    CHECK(same_bits(y, expected));
    CHECK((Contents(cache) == Contents(undisturbed) && Contents(copy) == before));
  }
}

TEST_CASE("whichever allocation of a layer's call fails, its cache is as it was") {
  const auto no_pool = [] { return 0; };
  check_calls(attn::cache::Dense{}, no_pool);
  check_calls(attn::cache::Ring{.window = 7, .sinks = 1}, no_pool);
  check_calls(attn::cache::Paged{.page_size = 4}, no_pool);
  const attn::PagePool<float> pool(attn::Cpu{}, {.pages = 40, .page_size = 4, .dim = kDim});
  check_calls(pool, [&] { return pool.used_pages(); });
  CHECK(pool.used_pages() == 0);
}

TEST_CASE("so is a quantised cache, whichever allocation of coding or evicting fails") {
  const attn::Cpu cpu{.threads = 1};
  auto cache = attn::make_cache<float>(attn::cache::Int4{.group = 8, .recent = 2});
  const auto rows = noise({1, 1, 11, 8}, 1);
  const auto kept = tensor<std::int32_t>({1, 1, 4}, {0, 3, 9, 10});
  const auto check = [&](const auto& call) {
    const Contents before(cache);
    fail_each_allocation(call, [&] { REQUIRE((Contents(cache) == before)); });
  };
  for (int round = 0; round < 2; ++round) {
    check([&] { cache.append(cpu, own_spec(), rows, rows); });
    check([&] { cache.flush(cpu); });
    check([&] { cache.keep(cpu, kept); });
  }
  CHECK(elements(cache.positions()) == std::vector<std::int32_t>{0, 10, 16, 17});
}

}  // namespace faults::allocation
