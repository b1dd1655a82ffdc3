// nvcc's front end has taken a true `requires` for false, which silently skips an optional member. These
// cases reach the caches' and scorers' optional members on Cpu, so they run without a GPU.
#include <doctest/doctest.h>

#include <cstdint>
#include <vector>

#include "attn/cpu/cpu.hpp"
#include "attn/cuda.hpp"
#include "cuda/small_layer.hpp"

namespace host_code_test {

using Ints = std::vector<std::int32_t>;

TEST_CASE("a quantised cache codes, and rolls back its pages" * doctest::test_suite("host")) {
  const attn::Cpu cpu{.threads = 1};
  const attn::PagePool<float> pool(cpu, {.pages = 8, .dim = 32});
  const auto rows = noise({1, 1, 96, 32}, 1);
  auto cache = attn::make_cache<float>(attn::cache::Int8{}.over(pool));
  cache.append(cpu, attn::spec(), rows, rows);
  cache.flush(cpu);
  const std::int64_t used = pool.used_pages();
  CHECK(used > 0);
  {
    const auto undone = cache.transaction();
    cache.append(cpu, attn::spec(), rows, rows);
    cache.flush(cpu);
    CHECK(pool.used_pages() > used);
  }
  CHECK(pool.used_pages() == used);
}

TEST_CASE("a layer evicts on its schedule, and a ring drops and rolls back" * doctest::test_suite("host")) {
  const auto layer = small_layer(attn::Cpu{.threads = 1});
  const auto x = noise({1, 9, kLayerWidth}, 2);
  const auto token = x.view().slice(1, 0, 1);
  auto streaming = layer.cache(attn::cache::Dense{}, attn::select::StreamingLlm{.sinks = 1},
                               attn::select::Count{3}, {.when = attn::select::When::Always});
  auto ring = layer.cache(attn::cache::Ring{.window = 2, .sinks = 1}, {.renumber = true});
  layer(x, streaming);
  layer(x, ring);
  const auto before = ring.copy_keys(layer.backend());
  {
    const auto undone = ring.transaction();
    CHECK(same_bits(layer(token, streaming), layer(token, ring)));
  }
  CHECK(elements(streaming.positions()) == Ints{0, 8, 9, 0, 8, 9});
  CHECK(same_bits(ring.copy_keys(layer.backend()), before));
}

}  // namespace host_code_test
