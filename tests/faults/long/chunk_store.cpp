#include <doctest/doctest.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <new>
#include <utility>

#include "support/child.hpp"
#include "support/chunks.hpp"
#include "support/counted_new.hpp"
#include "support/temp_dir.hpp"

namespace faults::chunk_store {

using made_up::holds;
using made_up::key;
using made_up::layers;
using made_up::Store;

enum Outcome : std::uint8_t { Stored, Unchanged = 10, Terminated, Changed };

/// In a child, since nlohmann-json aborts on some failed allocations.
int put_with(std::int64_t granted, Store<>& store) {
  Child child([&] {
    ::close(STDERR_FILENO);
    std::signal(SIGABRT, [](int) { ::_exit(Terminated); });
    const auto name = key(1);
    auto fresh = layers(2, 1);
    allocations_before_failure = granted;
    try {
      store.put(name, std::move(fresh));
    } catch (const std::bad_alloc&) {
      ::_exit(holds(store.find(name), layers(1, 1)) ? Unchanged : Changed);
    }
    allocations_before_failure = -1;
    return holds(store.find(name), layers(2, 1));
  });
  return child.exit_code();
}

TEST_CASE("if an allocation of a put fails, memory and the folder both keep the old chunk") {
  const TempDir folder;
  Store store(folder.path(), 1 << 20);
  const auto file = store.path(key(1));
  store.put(key(1), layers(1, 1));
  const auto old = made_up::contents(file);
  std::int64_t granted = 0;
  for (int outcome = 0; (outcome = put_with(granted, store)) != Stored; ++granted) {
    CAPTURE(granted);
    REQUIRE((outcome == Unchanged || outcome == Terminated));
    REQUIRE((made_up::contents(file) == old));
  }
  CHECK(granted > 0);
  CHECK(holds(Store(folder.path()).find(key(1)), layers(2, 1)));
  CHECK(made_up::entries(folder.path()).size() == 1);
}

}  // namespace faults::chunk_store
