// What a million tokens depend on, at sizes that take no time. tests/million has the real thing.
#include <doctest/doctest.h>
#include <sys/mman.h>

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "attn/attn.hpp"
#include "support/error_line.hpp"
#include "support/far_offsets.hpp"
#include "support/masks.hpp"
#include "support/tensors.hpp"

namespace long_context_test {

TEST_CASE_TEMPLATE("offsets past 2^32 elements work along every axis", B, attn::Cpu, attn::Reference) {
  constexpr std::size_t kBytes = far_offsets::kElements * sizeof(float);
  void* const memory =
      mmap(nullptr, kBytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
#if defined(MADV_NOHUGEPAGE)
  madvise(memory, kBytes, MADV_NOHUGEPAGE);
#endif
  for (const std::int64_t queries : {2, 32}) far_offsets::check(B{}, static_cast<float*>(memory), queries);
  munmap(memory, kBytes);
}

/// A window and the first four keys, which counts the tiles that it is asked about.
struct CountingWindow {
  std::int64_t* asked;

  bool operator()(attn::Site s) const { return s.k_pos < 4 || attn::mask::Window{100}(s); }

  attn::Coverage classify(const attn::TileBounds& tile) const {
    ++*asked;
    return tile.k_pos.min < 4 ? attn::Coverage::Partial : attn::mask::Window{100}.classify(tile);
  }
};

TEST_CASE("a window finds its keys among a billion without asking about each tile") {
  const auto row = noise({1, 1, 1, 16}, 1);
  const attn::View<const float> k(row.data(), {1, 1, 1'000'000'000, 16}, {0, 0, 0, 1});
  for (const bool is_invariant : {false, true}) {
    for (const std::int64_t queries : {1, 64}) {
      CAPTURE(is_invariant);
      CAPTURE(queries);
      std::int64_t asked = 0;
      const auto spec = attn::spec().mask(AnyHostMask(CountingWindow{&asked}));
      const auto result =
          attn::attend(attn::Cpu{.threads = 1, .batch_invariant = is_invariant}, spec,
                       attn::Tensor<float>({1, 1, queries, 16}), k, k, {.q_start = 500'000'000});
      CHECK(max_gap(result.lse, filled({1, 1, queries}, std::log(104.0))) < 1e-6);
      CHECK(asked < 2000);
    }
  }
}

/// Keeps islands of positions. Its `classify` is true, but may rule out a run and not a part of that run.
struct Islands {
  bool skips;

  bool operator()(attn::Site s) const { return s.k_pos % 3001 < 5; }

  attn::Coverage classify(const attn::TileBounds& tile) const {
    const auto [first, last] = tile.k_pos;
    const bool is_empty = first / 3001 == last / 3001 && first % 3001 >= 5;
    const bool says_so = skips && attn::detail::hash(first, last) % 4 != 0;
    return is_empty && says_so ? attn::Coverage::Empty : attn::Coverage::Partial;
  }
};

TEST_CASE("skipping changes no bit, under a fickle classify and positions out of order") {
  constexpr std::int32_t kKeys = 12000;
  const auto k = noise({1, 1, kKeys, 16}, 1);
  attn::Tensor<std::int32_t> positions({1, 1, kKeys});
  for (std::int32_t i = 0; i < kKeys; ++i) positions.data()[i] = i % 2500 == 777 ? 2 : (i + 5000) % kKeys;
  for (const std::int64_t queries : {1, 20}) {
    const auto q = noise({1, 1, queries, 16}, 2);
    const auto attend = [&](int threads, bool skips) {
      return attn::attend(attn::Cpu{.threads = threads}, attn::spec().mask(AnyHostMask(Islands{skips})), q, k,
                          k, {.q_start = 0, .k_positions = positions});
    };
    const auto unskipped = attend(1, false);
    for (const int threads : {1, 3}) CHECK(same_bits(attend(threads, true).out, unskipped.out));
  }
}

TEST_CASE("a cache with reserved room takes all of it at the first append, and never grows") {
  const attn::Cpu cpu;
  const auto chunk = noise({1, 2, 64, 16}, 1);
  const auto check = [&](auto cache) {
    std::int64_t first = 0;
    for (int nth = 0; nth < 9; ++nth) {
      cache.append(cpu, attn::spec(), chunk, chunk);
      cache.flush(cpu);
      if (nth == 0) first = cache.bytes().total();
      CHECK(cache.bytes().total() == first);
    }
    cache.append(cpu, attn::spec(), chunk, chunk);
    cache.flush(cpu);
    CHECK(cache.bytes().total() > first);
  };
  const attn::cache::Paged paged{.reserve = 9 * 64};
  check(attn::make_cache<float>(paged));
  check(attn::make_cache<float>(attn::cache::Int8{}.over(paged)));
  check(attn::make_cache<float>(attn::cache::Int8{}.over(attn::cache::Dense{.reserve = 9 * 64})));
  check_error_line<attn::ArgumentError>(
      [] { return attn::make_cache<float>(attn::cache::Paged{.reserve = -1}); },
      {"cache::Paged", "reserve is -1"});
}

}  // namespace long_context_test
