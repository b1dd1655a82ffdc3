// What Ctrl-C and a full disk leave behind.
#include <doctest/doctest.h>
#include <fcntl.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <set>
#include <string>

#include "attn/lab/hub.hpp"
#include "attn/lab/sweep/resume_file.hpp"
#include "support/child.hpp"
#include "support/chunks.hpp"
#include "support/mock_hub.hpp"

namespace lab_interruption_test {

namespace fs = std::filesystem;
namespace lab = attn::lab;
using made_up::contents;
using made_up::entries;

/// Whether `work` names the cause when no file may grow beyond `bytes`.
bool reports_full_disk(rlim_t bytes, const std::function<void()>& work) {
  Child child([&] {
    std::signal(SIGXFSZ, SIG_IGN);
    lower_limit(RLIMIT_FSIZE, bytes);
    try {
      work();
    } catch (const attn::Error& error) {
      return std::string(error.what()).find("cannot be written: File too large") != std::string::npos;
    }
    return false;
  });
  return child.succeeds();
}

/// Whether Ctrl-C ends `work` just as a file reaches `bytes`.
bool is_interrupted(rlim_t bytes, const std::function<void()>& work) {
  Child child([&] {
    std::signal(SIGINT, SIG_DFL);
    std::signal(SIGXFSZ, [](int) { std::raise(SIGINT); });
    lower_limit(RLIMIT_FSIZE, bytes);
    work();
    return false;
  });
  return child.ends_by(SIGINT);
}

bool has_unnamed_files([[maybe_unused]] const fs::path& folder) {
#if defined(O_TMPFILE)
  return lab::detail::Descriptor(::open(folder.c_str(), O_WRONLY | O_TMPFILE, 0600)).get() >= 0;
#else
  return false;
#endif
}

TEST_CASE("a write that is stopped leaves the old file or none, and nothing beside it") {
  const TempDir folder;
  const fs::path old = folder.write("old.csv", "old");
  made_up::Store store(folder.path());
  store.put(made_up::key(1), made_up::layers(1));
  const auto before = entries(folder.path());
  for (const auto& stopped : {&reports_full_disk, &is_interrupted}) {
    CHECK(stopped(100, [&] { lab::write_file(old, std::string(200, 'x')); }));
    CHECK(stopped(100, [&] { lab::write_file(folder.path() / "new.csv", std::string(200, 'x')); }));
    CHECK(stopped(100, [&] { store.put(made_up::key(1), made_up::layers(2)); }));
    if (stopped == &reports_full_disk || has_unnamed_files(folder.path()))
      CHECK(entries(folder.path()) == before);
    CHECK(contents(old) == "old");
    CHECK(made_up::holds(store.find(made_up::key(1)), made_up::layers(1)));
  }
}

TEST_CASE("a download that is stopped shows no part of a file, and the next one goes on from there") {
  for (const auto& stopped : {&reports_full_disk, &is_interrupted}) {
    MockHub hub;
    const fs::path snapshot = hub.cached() / "snapshots" / MockHub::kCommit;
    CHECK(stopped(10, [] { lab::find_model("lab/tiny"); }));
    CHECK_FALSE(fs::exists(hub.cached() / "blobs" / "c1"));
    CHECK(stopped(30, [] { lab::find_model("lab/tiny", {.weights = false}); }));  // in writing the commit
    CHECK_FALSE(fs::exists(hub.cached() / "refs" / "main"));
    CHECK(stopped(300'000, [] { lab::find_model("lab/tiny"); }));
    CHECK(entries(snapshot) == std::set{snapshot / "config.json", snapshot / "tokenizer.json"});
    CHECK_FALSE(fs::exists(hub.cached() / "blobs" / MockHub::kWeightsEtag));

    CHECK(lab::find_model("lab/tiny") == snapshot);
    CHECK(hub.take_requests().back().range == "bytes=300000-");
    CHECK(contents(snapshot / "config.json") == R"({"model_type": "llama"})");
    CHECK((contents(snapshot / "model.safetensors") == MockHub::weights()));
    CHECK(entries(hub.cached() / "blobs").size() == 3);
  }
}

TEST_CASE("a full disk leaves a resume file with whole lines") {
  const TempDir folder;
  const fs::path file = folder.path() / "resume";
  const auto add = [&](const std::string& name) {
    lab::detail::Trials trials;
    lab::detail::ResumeFile(file, {{"keep", 1}}, trials).add(name, {});
  };
  add("first");
  const std::string before = contents(file);
  CHECK(reports_full_disk(before.size() + 9, [&] { add("second"); }));
  CHECK(contents(file) == before);
}

}  // namespace lab_interruption_test
