#pragma once

#include <cstddef>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "support/mock_server.hpp"
#include "support/temp_dir.hpp"

/// Changes environment variables, and puts them back at the end of its scope.
class ScopedEnvironment {
 public:
  ScopedEnvironment() = default;
  ScopedEnvironment(const ScopedEnvironment&) = delete;
  ScopedEnvironment(ScopedEnvironment&&) = delete;
  ScopedEnvironment& operator=(const ScopedEnvironment&) = delete;
  ScopedEnvironment& operator=(ScopedEnvironment&&) = delete;

  ~ScopedEnvironment() {
    for (const auto& [name, value] : originals_) assign(name, value);
  }

  void set(const std::string& name, const std::optional<std::string>& value) {
    const char* original = std::getenv(name.c_str());
    originals_.emplace(name, original == nullptr ? std::nullopt : std::optional<std::string>(original));
    assign(name, value);
  }

 private:
  static void assign(const std::string& name, const std::optional<std::string>& value) {
    if (value) {
      ::setenv(name.c_str(), value->c_str(), 1);
    } else {
      ::unsetenv(name.c_str());
    }
  }

  std::map<std::string, std::optional<std::string>> originals_;
};

/// A hub that holds the model "lab/tiny", and an environment that knows only that hub and an empty cache.
class MockHub {
 public:
  /// Rewrites the regular reply to a request for a file.
  using Tweak = std::function<void(const MockRequest&, MockReply&)>;

  struct File {
    std::string etag;
    std::string bytes;
  };

  // A million times "a" is one of the examples that come with the SHA-256 standard.
  static constexpr const char* kWeightsEtag =
      "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0";
  static constexpr const char* kCommit = "0123456789abcdef0123456789abcdef01234567";
  static std::string weights() {
    std::string bytes(1'000'000, 'a');
    return bytes;
  }

  MockHub() {
    for (const char* name :
         {"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "XDG_CACHE_HOME", "HF_HUB_OFFLINE", "HF_TOKEN",
          "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH", "HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"}) {
      set_variable(name, std::nullopt);
    }
    set_variable("HOME", home().path().string());
    set_variable("HF_HOME", home().path().string());
    set_variable("HF_ENDPOINT", server_.url() + "/");
    set_variable("no_proxy", "127.0.0.1");
  }

  void set_variable(const std::string& name, const std::optional<std::string>& value) {
    environment_.set(name, value);
  }

  void set_file(const std::string& name, const std::optional<File>& file) {
    const std::lock_guard lock(mutex_);
    files_.erase(name);
    if (file) files_.emplace(name, *file);
  }

  /// Applies to the files whose names end in `suffix`.
  void set_tweak(const std::string& suffix, Tweak tweak) {
    const std::lock_guard lock(mutex_);
    suffix_ = suffix;
    tweak_ = std::move(tweak);
  }

  const TempDir& home() const { return home_; }
  std::filesystem::path cached() const { return home_.path() / "hub" / "models--lab--tiny"; }
  std::vector<MockRequest> take_requests() { return server_.take_requests(); }

 private:
  MockReply answer(const MockRequest& request) {
    const std::lock_guard lock(mutex_);
    if (!request.path.starts_with("/lab/tiny/resolve/")) return {401, {{"X-Error-Code", "RepoNotFound"}}};
    const auto found = files_.find(std::filesystem::path(request.path).filename());
    if (found == files_.end()) return {404, {{"X-Error-Code", "EntryNotFound"}}};
    const auto& [etag, bytes] = found->second;
    MockReply reply{200, {{"ETag", "W/\"" + etag + '"'}, {"X-Repo-Commit", kCommit}}, bytes};
    if (!request.range.empty()) {
      const std::size_t first = std::stoul(request.range.substr(std::string("bytes=").size()));
      reply.status = 206;
      reply.body.erase(0, first);
      reply.headers["Content-Range"] = "bytes " + std::to_string(first) + "-" +
                                       std::to_string(bytes.size() - 1) + "/" + std::to_string(bytes.size());
    }
    if (tweak_ && found->first.ends_with(suffix_)) tweak_(request, reply);
    return reply;
  }

  std::mutex mutex_;
  std::map<std::string, File> files_{{"config.json", {"c1", R"({"model_type": "llama"})"}},
                                     {"tokenizer.json", {"t1", "{}"}},
                                     {"model.safetensors", {kWeightsEtag, weights()}}};
  std::string suffix_;
  Tweak tweak_;
  TempDir home_;
  ScopedEnvironment environment_;
  MockServer server_{[this](const MockRequest& request) { return answer(request); }};
};
