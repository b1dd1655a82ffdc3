#include <doctest/doctest.h>
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "attn/lab/chunk_store.hpp"
#include "support/child.hpp"
#include "support/chunks.hpp"
#include "support/temp_dir.hpp"

namespace lab_chunk_sharing_test {

namespace fs = std::filesystem;
using attn::lab::detail::Draft;
using made_up::entries;
using made_up::holds;
using made_up::key;
using made_up::layers;
using made_up::Store;

TEST_CASE(
    "where drafts need names, a killed writer loses no chunk, and its draft goes only once it is dead") {
  const TempDir folder;
  Store store(folder.path());
  store.put(key(1), layers(1));
  folder.write("notes.tmp", "not a draft");
  const auto before = entries(folder.path());
  const std::uintmax_t size = fs::file_size(store.path(key(1)));
  const std::string other(size, 'x');
  const std::vector<std::string_view> pieces{other};

  for (const std::uintmax_t written : {std::uintmax_t{0}, size / 2, size - 1}) {
    Child writer([&] {
      std::signal(SIGXFSZ, [](int) { std::raise(SIGSTOP); });
      lower_limit(RLIMIT_FSIZE, written);
      Draft::replacing(store.path(key(1)), pieces, Draft::Naming::AtOnce).commit();
      return false;
    });
    REQUIRE(writer.stops());
    CHECK(holds(Store(folder.path()).find(key(1)), layers(1)));
    CHECK(entries(folder.path()).size() == before.size() + 1);

    writer.kill();
    CHECK(entries(folder.path()).size() == before.size() + 1);
    CHECK(holds(Store(folder.path()).find(key(1)), layers(1)));
    CHECK(entries(folder.path()) == before);
  }
  Draft::replacing(store.path(key(1)), pieces, Draft::Naming::AtOnce).commit();
  CHECK(made_up::contents(store.path(key(1))) == other);
  CHECK(entries(folder.path()) == before);
}

TEST_CASE("a writer killed at any moment leaves the old chunk or the new one") {
  const TempDir folder;
  const auto old = layers(1, 2, 2000);
  const auto fresh = layers(2, 2, 2000);
  Store(folder.path()).put(key(1, 2000), old);
  for (useconds_t delay = 0; delay < 20'000; delay += 1300) {
    Child writer([&]() -> bool {
      for (Store store(folder.path());;) {
        store.put(key(1, 2000), fresh);
        store.put(key(1, 2000), old);
      }
    });
    ::usleep(delay);
    writer.kill();
    const auto chunk = Store(folder.path()).find(key(1, 2000));
    CHECK((holds(chunk, old) || holds(chunk, fresh)));
    CHECK(entries(folder.path()).size() == 1);
  }
}

TEST_CASE("two processes write, read and tidy one folder at once") {
  const TempDir folder;
  const auto work = [&](int own) {
    for (int turn = 0; turn < 20; ++turn) {
      Store store(folder.path());
      store.put(key(own + turn), layers(own + turn));
      store.put(key(0), layers(own));
      const auto both = store.find(key(0));
      if (!holds(both, layers(100)) && !holds(both, layers(200))) return false;
    }
    return true;
  };
  Child first([&] { return work(100); });
  Child second([&] { return work(200); });
  CHECK(first.succeeds());
  CHECK(second.succeeds());

  Store store(folder.path());
  for (const int own : {100, 200}) {
    for (int number = own; number < own + 20; ++number) CHECK(holds(store.find(key(number)), layers(number)));
  }
  CHECK(entries(folder.path()).size() == 41);
}

bool put_fails(Store<>& store, std::string_view cause) {
  try {
    store.put(key(1), layers(2));
  } catch (const attn::lab::FileError& error) {
    return error.what() == store.path(key(1)).string() + ": cannot be written: " + std::string(cause);
  }
  return false;
}

TEST_CASE("a put that cannot write throws, and leaves memory and the folder as they were") {
  const TempDir folder;
  Store store(folder.path(), 1 << 20);
  store.put(key(1), layers(1));
  const auto is_unchanged = [&] {
    return entries(folder.path()).size() == 1 && holds(store.find(key(1)), layers(1)) &&
           holds(Store(folder.path()).find(key(1)), layers(1));
  };

  Child short_of_space([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    lower_limit(RLIMIT_FSIZE, 300);
    return put_fails(store, "File too large") && is_unchanged();
  });
  CHECK(short_of_space.succeeds());

  fs::permissions(store.path(key(1)), fs::perms{0444});
  fs::permissions(folder.path(), fs::perms{0555});
  Child read_only([&] {
    constexpr uid_t kNobody = 65534;  // permissions do not bind root
    if (::geteuid() == 0 && ::seteuid(kNobody) != 0) return false;
    return put_fails(store, "Permission denied") && is_unchanged();
  });
  CHECK(read_only.succeeds());
  fs::permissions(folder.path(), fs::perms::owner_all);
}

TEST_CASE("more chunks can be in use than the process may open files") {
  const TempDir folder;
  Store store(folder.path());
  store.put(key(1), layers(1));
  Child reader([&] {
    lower_limit(RLIMIT_NOFILE, 64);
    std::vector<std::optional<attn::lab::StoredChunk<float>>> chunks(100);
    for (auto& chunk : chunks) chunk = store.find(key(1));
    for (const auto& chunk : chunks) {
      if (!holds(chunk, layers(1))) return false;
    }
    // The first has its file open. The last has not, and must notice another in its place.
    store.put(key(1), layers(2));
    try {
      chunks.back().value().layer(0);
    } catch (const attn::lab::FileError&) {
      return holds(chunks.front(), layers(1));
    }
    return false;
  });
  CHECK(reader.succeeds());
}

}  // namespace lab_chunk_sharing_test
