#include "attn/lab/chunk_store.hpp"

#include <doctest/doctest.h>

#include <atomic>
#include <chrono>
#include <filesystem>
#include <memory>
#include <optional>
#include <thread>
#include <vector>

#include "support/chunks.hpp"
#include "support/error_line.hpp"
#include "support/temp_dir.hpp"

namespace lab_chunk_store_test {

using attn::lab::ChunkKey;
using attn::lab::ChunkStore;
using attn::lab::LayerLoader;
using attn::lab::StoredChunk;
using made_up::holds;
using made_up::kChunkBytes;
using made_up::key;
using made_up::layers;
using made_up::Store;

TEST_CASE("the least recently used chunk leaves memory first, and its handle keeps it alive") {
  ChunkStore<> store({.memory_bytes = 2 * kChunkBytes});
  store.put(key(1), layers(1));
  const std::optional second = store.put(key(2), layers(2));
  CHECK(holds(store.find(key(1)), layers(1)));
  store.put(key(3), layers(3));

  CHECK_FALSE(store.find(key(2)));
  CHECK(holds(second, layers(2)));
  CHECK(holds(store.find(key(1)), layers(1)));
  CHECK(holds(store.find(key(3)), layers(3)));
  CHECK(store.bytes_in_memory() == 2 * kChunkBytes);
}

TEST_CASE("a chunk larger than the limit is not held, and pushes out only the one that it replaces") {
  ChunkStore<> store({.memory_bytes = 2 * kChunkBytes});
  store.put(key(1), layers(1));
  store.put(key(2), layers(2));
  CHECK(holds(std::optional(store.put(key(2), layers(9, 5))), layers(9, 5)));
  CHECK_FALSE(store.find(key(2)));
  CHECK(holds(store.find(key(1)), layers(1)));
  CHECK(store.bytes_in_memory() == kChunkBytes);
}

TEST_CASE("every field of a key tells chunks apart, in memory and on disk") {
  const std::vector<ChunkKey> keys = {{"a", {1, 2}},
                                      {"b", {1, 2}},
                                      {"a", {2, 1}},
                                      {"a", {0, 1, 2}, 1},
                                      {"a", {1, 2}, 0, 7},
                                      {"a", {1, 2}, 0, 0, 7},
                                      {"\"checksum\":\"\n\xC3\xA9", {1, 2}}};
  const TempDir folder;
  Store store(folder.path() / "not" / "yet", 1 << 20);
  int seed = 0;
  for (const ChunkKey& each : keys) store.put(each, layers(seed++));
  for (const bool on_disk : {false, true}) {
    seed = 0;
    for (const ChunkKey& each : keys) {
      CHECK(store.find(each).value().is_on_disk() == on_disk);
      CHECK(holds(store.find(each), layers(seed++)));
    }
    store.clear_memory();
  }
  CHECK_FALSE(store.find({"a", {0, 1, 2}}));
  CHECK(store.refusals.empty());
}

TEST_CASE("reading a file that was since erased or replaced does not bring its chunk back") {
  const TempDir folder;
  ChunkStore<> store({.folder = folder.path()});
  store.put(key(1), layers(1));
  store.put(key(2), layers(2));
  store.clear_memory();
  const auto erased = store.find(key(1));
  const auto replaced = store.find(key(2));
  store.erase(key(1));
  store.put(key(2), layers(9));
  store.clear_memory();

  CHECK(holds(erased, layers(1)));
  CHECK(holds(replaced, layers(2)));
  CHECK_FALSE(store.find(key(1)));
  CHECK(holds(store.find(key(2)), layers(9)));
}

TEST_CASE("erase removes a chunk from memory and from the folder") {
  const TempDir folder;
  Store store(folder.path(), kChunkBytes);
  store.put(key(1), layers(1));
  store.erase(key(1));
  store.erase(key(2));
  CHECK_FALSE(store.find(key(1)));
  CHECK(made_up::entries(folder.path()).empty());
  CHECK(store.bytes_in_memory() == 0);
}

TEST_CASE("a chunk enters memory from its file once every layer was read, if it fits") {
  const TempDir folder;
  Store(folder.path()).put(key(1), layers(1));

  Store store(folder.path(), kChunkBytes);
  store.find(key(1)).value().layer(1);
  CHECK(store.bytes_in_memory() == 0);
  const auto chunk = store.find(key(1));
  chunk.value().layer(1);
  CHECK(store.find(key(1)).value().is_on_disk());
  chunk.value().layer(0);
  CHECK_FALSE(store.find(key(1)).value().is_on_disk());
  CHECK(holds(store.find(key(1)), layers(1)));

  Store small(folder.path(), kChunkBytes - 1);
  CHECK(holds(small.find(key(1)), layers(1)));
  CHECK(small.find(key(1)).value().is_on_disk());
}

TEST_CASE("a chunk from a file pushes out only chunks that nobody holds") {
  const TempDir folder;
  Store store(folder.path(), kChunkBytes);
  store.put(key(1), layers(1));
  std::optional held = store.put(key(2), layers(2));
  CHECK(holds(store.find(key(1)), layers(1)));
  CHECK_FALSE(store.find(key(2)).value().is_on_disk());

  held.reset();
  CHECK(holds(store.find(key(1)), layers(1)));
  CHECK_FALSE(store.find(key(1)).value().is_on_disk());
  CHECK(store.find(key(2)).value().is_on_disk());
}

TEST_CASE("a chunk that is still being read neither displaces its successor nor needs its store") {
  const TempDir folder;
  Store(folder.path()).put(key(1), layers(1));
  auto store = std::make_unique<Store<>>(folder.path(), 4 * kChunkBytes);
  const auto old = store->find(key(1));
  const auto orphan = store->find(key(1));
  old.value().layer(0);
  store->put(key(1), layers(2));
  CHECK(holds(old, layers(1)));
  CHECK(holds(store->find(key(1)), layers(2)));
  store.reset();
  CHECK(holds(orphan, layers(1)));
}

TEST_CASE("threads share a store") {
  const TempDir folder;
  ChunkStore<> store({.memory_bytes = 2 * kChunkBytes, .folder = folder.path()});
  for (int number = 0; number < 4; ++number) store.put(key(number), layers(number));
  std::atomic<int> wrong = 0;
  const auto work = [&](int step) {
    for (int turn = 0; turn < 40; ++turn) {
      const int number = turn * step % 4;
      if (turn % 4 == 0) store.put(key(number), layers(number));
      if (!holds(store.find(key(number)), layers(number)) || store.bytes_in_memory() > 2 * kChunkBytes)
        ++wrong;
    }
  };
  std::vector<std::thread> threads;
  for (const int step : {1, 1, 3, 3}) threads.emplace_back(work, step);
  for (std::thread& thread : threads) thread.join();
  CHECK(wrong == 0);
  CHECK(made_up::entries(folder.path()).size() == 4);
}

TEST_CASE("a loader gives the layers in order, and holds none that it has handed out") {
  const TempDir folder;
  Store store(folder.path());
  store.put(key(1), layers(1, 4));
  const StoredChunk<float> in_memory = store.put(key(2), layers(2, 4));
  LayerLoader<float> loader({store.find(key(1)).value(), in_memory});
  for (std::size_t at = 0; at < 4; ++at) {
    const auto layer = loader.next();
    REQUIRE(layer.size() == 2);
    CHECK(made_up::same(*layer[0], layers(1, 4)[at]));
    CHECK(made_up::same(*layer[1], layers(2, 4)[at]));
    CHECK(layer[0].use_count() == 1);
  }
  check_error_line<attn::ArgumentError>([&] { return loader.next(); }, {"all 4 layers"});
  CHECK(LayerLoader<float>({}).next().empty());
}

TEST_CASE("a loader reads one layer ahead without being asked, and no further") {
  const TempDir folder;
  Store store(folder.path(), 1 << 20);
  store.put(key(1), layers(1, 3));
  store.clear_memory();
  const auto is_read_whole = [&] { return !store.find(key(1)).value().is_on_disk(); };

  // A loader waits for its thread when it ends.
  const StoredChunk<float> chunk = store.find(key(1)).value();
  LayerLoader<float>({chunk}).next();
  CHECK_FALSE(is_read_whole());

  LayerLoader<float> loader({chunk});
  loader.next();
  loader.next();
  for (int wait = 0; wait < 2000 && !is_read_whole(); ++wait) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  CHECK(is_read_whole());
}

TEST_CASE("a loader says which chunk is damaged, at the layer that is") {
  const TempDir folder;
  Store store(folder.path(), 1 << 20);
  for (const int number : {1, 2}) store.put(key(number), layers(number));
  store.clear_memory();
  std::string bytes = made_up::contents(store.path(key(2)));
  ++bytes.back();
  folder.write(store.path(key(2)), bytes);

  LayerLoader<float> loader({store.find(key(1)).value(), store.find(key(2)).value()});
  CHECK(loader.next().size() == 2);
  std::size_t damaged = 0;
  try {
    loader.next();
  } catch (const attn::lab::DamagedChunk& error) {
    damaged = error.chunk();
  }
  CHECK(damaged == 1);
  check_error_line<attn::lab::DamagedChunk>([&] { return loader.next(); },
                                            {store.path(key(2)).string(), "was altered: layer 1"});
  CHECK(store.find(key(2)).value().is_on_disk());
}

TEST_CASE("the chunk store names bad arguments") {
  using attn::ArgumentError;
  const TempDir folder;
  Store store(folder.path());
  check_error_line<ArgumentError>([] { return ChunkStore<>({.memory_bytes = -1}); }, {"memory_bytes is -1"});
  check_error_line<attn::lab::FileError>([&] { return ChunkStore<>({.folder = folder.write("file", "")}); },
                                         {"file: cannot be made a folder"});
  check_error_line<ArgumentError>([&] { return store.find({"", {1}}); }, {"key.model is empty"});
  check_error_line<ArgumentError>([&] { return store.find({"\xFF", {1}}); }, {"\\xFF", "UTF-8"});
  check_error_line<ArgumentError>(
      [&] {
        return store.find({"a", {1}, 2});
      },
      {"key.lead is 2; expected 0 to 1"});
  check_error_line<ArgumentError>([&] { return store.find({"a", {1}, 0, 0, -1}); }, {"key.length is -1"});
  check_error_line<ArgumentError>([&] { return store.put(key(1), {}); }, {"layers is empty"});
  check_error_line<attn::ShapeError>([&] { return store.put(key(1, 3), layers(1)); },
                                     {"layers[0].keys is [1, 1, 2, 5]", "[batch, kv_heads, 3, dim]"});
  CHECK(made_up::entries(folder.path()).size() == 1);

  const StoredChunk<float> chunk = store.put(key(1), layers(1));
  check_error_line<ArgumentError>([&] { return chunk.layer(2); }, {"layer is 2; expected 0 to 1"});
  check_error_line<attn::ShapeError>(
      [&] {
        return LayerLoader<float>({chunk, store.put(key(2), layers(2, 3))});
      },
      {"chunk 1 has 3 layers; expected 2"});
}

}  // namespace lab_chunk_store_test
