// What docs/faults.md lets threads share.
#include <doctest/doctest.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "faults/fixture.hpp"
#include "support/threads.hpp"

namespace faults::sharing {

/// Three threads must each get what one gets alone. They go first, so that they meet anything lazy.
template <class Work>
void check_side_by_side(const Work& work) {
  std::array<std::vector<float>, 3> results;
  on_new_threads(3, [&](int index) { results[static_cast<std::size_t>(index)] = work(); });
  const std::vector<float> alone = work();
  for (const std::vector<float>& result : results) CHECK(max_gap(result, alone) == 0);
}

TEST_CASE("threads share a backend, a spec and tensors, while each call has threads of its own") {
  const attn::Cpu cpu{.threads = 2};
  const auto spec = own_spec();
  const auto q = noise({1, 2, 100, 8}, 1);
  const auto k = noise({1, 1, 100, 8}, 2);
  check_side_by_side([&] {
    const auto result = attn::attend(cpu, spec, q, k, k);
    std::vector<float> all = elements(attn::key_mass(cpu, spec, q, k, result.lse));
    for (const float x : attn::backward(cpu, spec, q, k, k, result, q).k) all.push_back(x);
    return all;
  });
}

template <class Storage>
void check_caches(const Storage& storage, bool copies_share_memory) {
  const attn::Cpu cpu{.threads = 2};
  const auto layer = own_layer(cpu);
  const auto after_prompt = [&] {
    auto cache = layer.cache(storage, Heaviest{&never_armed}, attn::select::Count{6}, kAlways);
    layer(tokens(9, 1), cache);
    return cache;
  };
  const auto shared = after_prompt();
  const auto q = noise({1, 4, 1, kDim}, 2);
  check_side_by_side([&] {
    std::vector<float> all = elements(attn::attend(cpu, layer.spec(), q, shared).out);
    auto own = copies_share_memory ? after_prompt() : shared;
    for (std::uint32_t step = 0; step < 3; ++step) {
      for (const float y : layer(tokens(1, step), own)) all.push_back(y);
    }
    return all;
  });
}

TEST_CASE("threads share a layer, read one cache, and change caches of their own") {
  check_caches(attn::cache::Dense{}, false);
  check_caches(attn::cache::Ring{.window = 7, .sinks = 1}, false);
  check_caches(attn::cache::Paged{.page_size = 4}, true);
}

}  // namespace faults::sharing
