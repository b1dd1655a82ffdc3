// Races, asynchronous copies and bank conflicts.
#include <cstdint>

#include "harness.hpp"

namespace {

enum class Access { Load, Store, Add, Copy };

void touch(Access access, const Chunk* source) {
  if (access == Access::Load) simt::load_shared<float>(4);
  if (access == Access::Store) simt::store_shared(0, Chunk{});
  if (access == Access::Add) simt::add_shared(4, 1);
  if (access == Access::Copy) {
    simt::copy_async(0, source, true);
    simt::commit_copies();
    simt::wait_copies<0>();
  }
}

/// Thread 0 touches a word, and then `second_thread` does.
struct TwoAccesses {
  const Chunk* source;
  Access first;
  Access second;
  int second_thread;
  bool barrier;

  void operator()() const {
    if (simt::thread() == 0) touch(first, source);
    if (barrier) simt::sync_block();
    if (simt::thread() == second_thread) touch(second, source);
  }
};

/// Each lane loads and stores a `V` twice, `stride` bytes after its neighbour's.
template <class V>
emulator::BankConflicts conflicts_at(int stride) {
  emulator::reset_counters();
  emulator::count_all_bank_conflicts(true);
  CHECK(run({.shared_bytes = 8192}, [stride] {
          for (int base = 0; base < 8192; base += 4096) {
            const V value = simt::load_shared<V>(base + simt::thread() * stride);
            if (stride != 0) simt::store_shared(base + simt::thread() * stride, value);
          }
        }).empty());
  emulator::count_all_bank_conflicts(false);
  return emulator::counters().bank_conflicts;
}

}  // namespace

TEST_CASE("two threads race on a word unless both load, both add, or a barrier parts them") {
  const DeviceArray<Chunk> source(1);
  const auto check = [&](Access first, Access second, int thread, bool barrier) {
    INFO(first, " then ", second, " by thread ", thread, ", barrier: ", barrier);
    const bool commute = first == second && (first == Access::Load || first == Access::Add);
    const std::string fault =
        run({.threads = 64, .shared_bytes = 16}, TwoAccesses{source.data(), first, second, thread, barrier});
    CHECK((fault == Mentions{"race"}) == (thread != 0 && !barrier && !commute));
  };
  in_every_order([&] {
    for (const Access first : {Access::Load, Access::Store, Access::Add, Access::Copy}) {
      for (const Access second : {Access::Load, Access::Store, Access::Add, Access::Copy}) {
        for (const int thread : {0, 1, 40}) {
          check(first, second, thread, false);
          check(first, second, thread, true);
        }
      }
    }
  });
}

TEST_CASE("a shuffle does not order shared memory") {
  in_every_order([] {
    CHECK(run({.shared_bytes = 128}, [] {
            simt::store_shared(simt::thread() * 4, 1.0F);
            simt::shuffle(0, 0);
            simt::load_shared<float>((simt::thread() ^ 1) * 4);
          }) == Mentions{"race"});
  });
}

TEST_CASE("one of several readers or adders may not take the word for its own") {
  const auto all_then_one = [](Access all, Access one) {
    return run({.shared_bytes = 16}, [=] {
      touch(all, nullptr);
      simt::ballot(true);
      if (simt::thread() == 31) touch(one, nullptr);
    });
  };
  in_every_order([&] {
    CHECK(all_then_one(Access::Load, Access::Store) == Mentions{"other threads read"});
    CHECK(all_then_one(Access::Add, Access::Load) == Mentions{"other threads wrote"});
  });
}

TEST_CASE("a copy stays in flight through more barriers than the race detector can number") {
  const DeviceArray<Chunk> source(1);
  CHECK(run({.threads = 1, .shared_bytes = 32}, [from = source.data()] {
          simt::copy_async(0, from, true);
          for (int i = 0; i < 600000; ++i) {
            simt::store_shared(16, i);
            simt::sync_block();
          }
          simt::load_shared<int>(0);
        }) == Mentions{"offset 0: a copy by thread 0 is in flight"});
}

TEST_CASE("every block's shared memory starts with all bits set, and adds are summed") {
  const DeviceArray<int> out(3);
  CHECK(run({.blocks = 3, .threads = 64, .shared_bytes = 4}, [to = out.data()] {
          simt::add_shared(0, simt::blocks());
          simt::sync_block();
          to[simt::block()] = simt::load_shared<int>(0);
        }).empty());
  CHECK(out.read() == std::vector<int>(3, -1 + 64 * 3));
}

TEST_CASE("a copy that is not valid writes zeros and reads nothing") {
  const DeviceArray<float> out(1);
  CHECK(run({.threads = 1, .shared_bytes = 16}, [to = out.data()] {
          simt::copy_async(0, nullptr, false);
          simt::commit_copies();
          simt::wait_copies<0>();
          *to = simt::load_shared<float>(12);
        }).empty());
  CHECK(out.read()[0] == 0);
}

TEST_CASE("waiting does not finish a copy that was never committed") {
  CHECK(run({.threads = 1, .shared_bytes = 16}, [] {
          simt::copy_async(0, nullptr, false);
          simt::wait_copies<0>();
        }) == Mentions{"ended with a copy in flight"});
}

TEST_CASE("addresses must be aligned and in bounds") {
  const DeviceArray<float> memory(16);
  const Shape shape{.threads = 1, .shared_bytes = 64};
  CHECK(run(shape, [] { simt::load_shared<double>(4); }) == Mentions{"misaligned"});
  CHECK(run(shape, [] { simt::store_shared(-4, 0); }) == Mentions{"outside shared memory"});
  CHECK(run(shape, [] { simt::add_shared(64, 1); }) == Mentions{"outside shared memory"});
  CHECK(run(shape, [at = memory.data() + 2] { simt::copy_async(0, at, true); }) == Mentions{"misaligned"});
  CHECK(run(shape, [at = memory.data() + 2] { simt::store_global(at, Chunk{}); }) == Mentions{"misaligned"});
}

TEST_CASE("bank conflicts are counted per warp, half warp or quarter warp, by the access's width") {
  in_every_order([] {
    CHECK(conflicts_at<float>(0).load == 0);
    CHECK(conflicts_at<float>(4).load == 0);
    CHECK(conflicts_at<float>(8).load == 2 * 1);
    CHECK(conflicts_at<float>(128).store == 2 * 31);
    CHECK(conflicts_at<float>(124).store == 0);
    CHECK(conflicts_at<double>(8).load == 0);
    CHECK(conflicts_at<double>(16).load == 2 * 2 * 1);
    CHECK(conflicts_at<Chunk>(16).store == 0);
    CHECK(conflicts_at<Chunk>(128).store == 2 * 4 * 7);
  });
}

TEST_CASE("copies down one column of banks conflict") {
  emulator::reset_counters();
  emulator::count_all_bank_conflicts(true);
  CHECK(run({.shared_bytes = 4096}, [] {
          simt::copy_async(simt::thread() * 128, nullptr, false);
          simt::commit_copies();
          simt::wait_copies<0>();
        }).empty());
  emulator::count_all_bank_conflicts(false);
  CHECK(emulator::counters().bank_conflicts.async_copy == 4 * 7);
}
