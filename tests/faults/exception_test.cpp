#include <doctest/doctest.h>

#include <thread>

#include "faults/fixture.hpp"
#include "support/threads.hpp"

namespace faults::exception {

template <class Call>
bool trips(Tripwire& wire, Part part, const Call& call) {
  wire.armed = part;
  Part caught = Part::None;
  try {
    call();
  } catch (const Tripped& tripped) {
    caught = tripped.part;
  }
  wire.armed = Part::None;
  return caught == part;
}

TEST_CASE("what a policy or a scorer throws on another thread reaches the caller, and changes no cache") {
  for (const bool has_pool : {true, false}) {
    // The caller takes tasks too unless it lends a pool, and might take them all.
    Tripwire wire{.spared = has_pool ? std::this_thread::get_id() : std::thread::id()};
    const attn::Cpu cpu{.threads = 3, .parallel_for = has_pool ? on_new_threads : attn::ParallelFor()};
    const auto spec = own_spec(wire);
    const auto x = noise({1, 3, 100, 16}, 1);
    const auto lse = filled({1, 3, 100}, 9);
    for (const Part part : {Part::Mask, Part::Modifier, Part::Rotation}) {
      INFO("part " << static_cast<int>(part) << ", pool " << has_pool);
      CHECK(trips(wire, part, [&] { attn::attend(cpu, spec, x, x, x); }));
      CHECK(trips(wire, part, [&] { attn::key_mass(cpu, spec, x, x, lse); }));
      CHECK(trips(wire, part, [&] { attn::backward(cpu, spec, x, x, x, {x, lse}, x); }));
    }

    const auto rows = noise({1, 2, 6000, kDim}, 2);
    auto cache = attn::make_cache<float>(attn::cache::Dense{});
    cache.append(cpu, spec, rows, rows);
    const Contents before(cache);
    CHECK(trips(wire, Part::Rotation, [&] { cache.append(cpu, spec, rows, rows); }));
    const auto by_value = [&wire](const auto& token) {
      wire.pass(Part::Scorer);
      return token.value(0);
    };
    const auto evict = [&] { attn::select::evict(cpu, spec, cache, by_value, attn::select::Count{9}); };
    CHECK(trips(wire, Part::Scorer, evict));
    CHECK((Contents(cache) == before));
    evict();
    CHECK(cache.size() == 9);
  }
}

TEST_CASE("whichever part throws in a layer's call, the call can be repeated") {
  Tripwire wire;
  const auto layer = own_layer({.threads = 2}, wire);
  auto cache =
      layer.cache(attn::cache::Paged{.page_size = 4}, Heaviest{&wire}, attn::select::Count{6}, kAlways);
  layer(tokens(9, 1), cache);
  auto undisturbed = cache;
  const auto x = tokens(2, 2);
  for (const Part part : {Part::Mask, Part::Modifier, Part::Rotation, Part::Scorer}) {
    CHECK(trips(wire, part, [&] { layer(x, cache); }));
    CHECK((Contents(cache) == Contents(undisturbed)));
  }
  CHECK(same_bits(layer(x, cache), layer(x, undisturbed)));
}

}  // namespace faults::exception
