#include "attn/lab/hub.hpp"

#include <doctest/doctest.h>
#include <fcntl.h>
#include <sys/file.h>

#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "support/error_line.hpp"
#include "support/mock_hub.hpp"
#include "support/real_model.hpp"

namespace lab_hub_test {

namespace fs = std::filesystem;
using attn::lab::FileError;
using attn::lab::find_model;
using attn::lab::HubError;
using Lines = std::vector<std::string>;

std::string contents(const fs::path& path) { return attn::lab::detail::read_file(path, 1U << 21U); }
bool gets_weights() { return contents(find_model("lab/tiny") / "model.safetensors") == MockHub::weights(); }

void check_hub_error(std::initializer_list<std::string_view> parts) {
  check_error_line<HubError>([] { find_model("lab/tiny"); }, parts);
}

/// The GET requests since the last look, each as the file's name and any range.
Lines downloads(MockHub& hub) {
  Lines lines;
  for (const MockRequest& request : hub.take_requests()) {
    if (request.method != "GET") continue;
    lines.push_back(fs::path(request.path).filename().string() + (request.range.empty() ? "" : " ") +
                    request.range);
  }
  return lines;
}

fs::path partial_name() {
  return fs::path("hub/models--lab--tiny/blobs") / (MockHub::kWeightsEtag + std::string(".incomplete"));
}

TEST_CASE("SHA-256 matches the standard's examples") {
  attn::lab::detail::Sha256 hash;
  CHECK(hash.hex() == "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855");
  hash.update("abc");
  CHECK(hash.hex() == "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  hash.update(
      "dbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq");  // the padding now needs a second block
  CHECK(hash.hex() == "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
}

TEST_CASE("folders and mistyped paths never reach the hub") {
  MockHub hub;
  const std::string folder = hub.home().path().string();
  CHECK(find_model(folder) == folder);
  for (const std::string& path :
       Lines{folder + "/absent", "./absent", "a/b/c", "~/absent", "absent/", "a b"}) {
    check_error_line<FileError>([&] { find_model(path); }, {path, "cannot be opened as a model folder"});
  }
  check_error_line<FileError>([] { find_model(""); }, {"is empty"});
  check_error_line<FileError>([&] { find_model(hub.home().write("lab/other", "")); }, {"is a file"});
  const fs::path start = fs::current_path();
  fs::current_path(folder);
  check_error_line<FileError>([] { find_model("lab/tiny"); }, {"lab/tiny: no such folder"});
  fs::current_path(start);
  CHECK(hub.take_requests().empty());
}

TEST_CASE("a download fills the Hugging Face cache, which then serves without the network") {
  MockHub hub;
  hub.set_file("generation_config.json", {{"g1", "{}"}});
  const fs::path snapshot = find_model("lab/tiny", {.weights = false});
  CHECK(snapshot == hub.cached() / "snapshots" / MockHub::kCommit);
  CHECK(downloads(hub) == Lines{"config.json", "generation_config.json", "tokenizer.json"});

  std::vector<std::int64_t> done;
  const auto progress = [&](const std::string& file, std::int64_t bytes, std::int64_t total) {
    if (file == "model.safetensors" && total == 1'000'000) done.push_back(bytes);
  };
  CHECK(find_model("lab/tiny", {.progress = progress}) == snapshot);
  REQUIRE(done.size() > 2);
  CHECK(done.front() == 0);
  CHECK(done.back() == 1'000'000);
  CHECK(hub.take_requests().back().path.find(MockHub::kCommit) != std::string::npos);
  CHECK(contents(hub.cached() / "refs" / "main") == MockHub::kCommit);
  CHECK(fs::read_symlink(snapshot / "config.json") == "../../blobs/c1");
  CHECK(gets_weights());
  CHECK(hub.take_requests().empty());

  fs::remove(hub.cached() / "blobs" / "t1");
  CHECK(gets_weights());
  CHECK(downloads(hub) == Lines{"tokenizer.json"});
}

TEST_CASE("the cache's place follows the environment") {
  MockHub hub;
  const auto root = [&] {
    const fs::path snapshot = find_model("lab/tiny", {.weights = false});
    return (snapshot / "../../..").lexically_normal().lexically_relative(hub.home().path());
  };
  hub.set_variable("HF_HOME", "");
  CHECK(root() == ".cache/huggingface/hub/");
  hub.set_variable("XDG_CACHE_HOME", (hub.home().path() / "xdg").string());
  CHECK(root() == "xdg/huggingface/hub/");
  hub.set_variable("HF_HOME", "~/hf");
  CHECK(root() == "hf/hub/");
  hub.set_variable("HF_HUB_CACHE", "~/direct");
  CHECK(root() == "direct/");
  hub.set_variable("HF_HUB_CACHE", hub.home().write("file", "").string());
  check_hub_error({"cannot be written", "HF_HUB_CACHE"});
}

TEST_CASE("a sharded model is complete only with every shard") {
  MockHub hub;
  hub.set_file("model.safetensors", std::nullopt);
  check_hub_error({"lab/tiny: has no model.safetensors"});
  hub.set_file("model.safetensors.index.json", {{"i1", R"({"weight_map": {"a": "one", "b": "two"}})"}});
  hub.set_file("one", {{"s1", "1"}});
  check_hub_error({R"(has no shard "two")"});
  CHECK_FALSE(fs::exists(hub.cached() / "refs" / "main"));
  hub.set_file("two", {{"s2", "22"}});
  fs::remove(find_model("lab/tiny") / "two");
  CHECK(contents(find_model("lab/tiny") / "two") == "22");
}

TEST_CASE("a hub's shard index cannot lead out of the model's folder") {
  MockHub hub;
  hub.set_file("model.safetensors", std::nullopt);
  hub.set_file("outside", {{"o1", "1"}});
  const std::string absolute = hub.home().path() / "outside";
  for (const std::string& shard : Lines{"../outside", "..\\\\outside", "%2e%2e%2foutside", absolute}) {
    const std::string index = R"({"weight_map": {"a": ")" + shard + "\"}}";
    hub.set_file("model.safetensors.index.json", {{"i1", index}});
    fs::remove_all(hub.cached());
    check_error_line<attn::Error>([] { find_model("lab/tiny"); }, {"model.safetensors.index.json"});
    for (const MockRequest& request : hub.take_requests()) CHECK_FALSE(request.path.ends_with("outside"));
  }
}

TEST_CASE("an unsupported model is refused before its weights are fetched") {
  MockHub hub;
  hub.set_file("config.json", {{"c2", R"({"model_type": "bert"})"}});
  check_error_line<FileError>([] { find_model("lab/tiny"); }, {R"(model_type is "bert")"});
  CHECK(downloads(hub) == Lines{"config.json"});
  CHECK(fs::exists(find_model("lab/tiny", {.weights = false}) / "tokenizer.json"));
}

TEST_CASE("a config is fetched alone, and the rest of its model later") {
  MockHub hub;
  const fs::path file = attn::lab::find_config("lab/tiny");
  CHECK(downloads(hub) == Lines{"config.json"});
  CHECK(attn::lab::find_config("lab/tiny") == file);
  CHECK(attn::lab::find_config(file) == file);
  CHECK(hub.take_requests().empty());
  CHECK(gets_weights());
}

TEST_CASE("a broken transfer resumes where it stopped") {
  MockHub hub;
  find_model("lab/tiny", {.weights = false});
  hub.take_requests();
  SUBCASE("within one call") {
    hub.set_tweak("safetensors", [](const MockRequest&, MockReply& reply) { reply.cut_after = 400'000; });
    CHECK(gets_weights());
    CHECK(downloads(hub) ==
          Lines{"model.safetensors", "model.safetensors bytes=400000-", "model.safetensors bytes=800000-"});
  }
  SUBCASE("in a later call") {
    hub.set_tweak("safetensors", [](const MockRequest& request, MockReply& reply) {
      reply.cut_after = request.range.empty() ? 1234 : 0;
    });
    check_hub_error({"model.safetensors stopped at 1234 of 1000000 bytes"});
    CHECK_FALSE(fs::exists(hub.cached() / "blobs" / MockHub::kWeightsEtag));
    hub.set_tweak("", nullptr);
    hub.take_requests();
    CHECK(gets_weights());
    CHECK(downloads(hub) == Lines{"model.safetensors bytes=1234-"});
  }
  SUBCASE("after the progress callback cancels it") {
    const auto cancel = [](const std::string&, std::int64_t done, std::int64_t) {
      if (done > 0) throw std::logic_error("cancelled");
    };
    CHECK_THROWS_AS(find_model("lab/tiny", {.progress = cancel}), std::logic_error);
    CHECK(gets_weights());
    CHECK(downloads(hub).back().starts_with("model.safetensors bytes="));
  }
}

TEST_CASE("a download starts again if its beginning cannot be used") {
  MockHub hub;
  hub.home().write(partial_name(), "aaaa");
  SUBCASE("the server ignores ranges") {
    hub.set_tweak("safetensors", [](const MockRequest&, MockReply& reply) {
      reply.status = 200;
      reply.body = MockHub::weights();
    });
  }
  SUBCASE("the server refuses ranges") {
    hub.set_tweak("safetensors", [](const MockRequest& request, MockReply& reply) {
      if (!request.range.empty()) reply = {416, {}, "no ranges"};
    });
  }
  SUBCASE("it is damaged") { hub.home().write(partial_name(), "aaXa"); }
  SUBCASE("it is too long") { hub.home().write(partial_name(), MockHub::weights() + "a"); }
  CHECK(gets_weights());
  CHECK_FALSE(fs::exists(hub.home().path() / partial_name()));
}

TEST_CASE("wrong bytes never enter the cache") {
  MockHub hub;
  hub.set_tweak("safetensors", [](const MockRequest&, MockReply& reply) { reply.body[77] = 'b'; });
  check_hub_error({"model.safetensors arrived with SHA-256", MockHub::kWeightsEtag});
  hub.set_tweak("safetensors", [](const MockRequest& request, MockReply& reply) {
    if (request.method == "GET") reply.body += "more";
  });
  check_hub_error({"is longer than the 1000000 bytes"});
  hub.set_tweak("safetensors", [](const MockRequest& request, MockReply& reply) {
    if (request.method == "GET") reply = {206, {{"Content-Range", "bytes 5-5/1000000"}}, "a"};
  });
  check_hub_error({"expected the bytes from 0"});
  CHECK_FALSE(fs::exists(hub.home().path() / partial_name()));
  CHECK_FALSE(fs::exists(hub.cached() / "blobs" / MockHub::kWeightsEtag));
}

TEST_CASE("the token goes to the hub, and not to the store that it redirects to") {
  MockServer store([](const MockRequest&) {
    return MockReply{200, {{"ETag", "other"}}, MockHub::weights()};
  });
  MockHub hub;
  hub.set_tweak("", [&](const MockRequest& request, MockReply& reply) {
    if (request.path.ends_with("safetensors")) {
      reply = {302, {{"Location", store.url()}, {"X-Linked-Etag", MockHub::kWeightsEtag}}, "moved"};
      reply.headers["X-Linked-Size"] = "1000000";
    } else if (request.path.ends_with("main/config.json")) {
      reply = {307, {{"Location", "/lab/tiny/resolve/moved/config.json"}}, "moved"};
    }
  });
  hub.home().write("token", "from_file\n");
  std::string expected = "Bearer from_file";
  SUBCASE("from the token file") {}
  SUBCASE("from HF_TOKEN") {
    hub.set_variable("HF_TOKEN", "from_variable");
    expected = "Bearer from_variable";
  }
  CHECK(gets_weights());
  CHECK(fs::exists(hub.cached() / "blobs" / MockHub::kWeightsEtag));
  for (const MockRequest& request : hub.take_requests()) CHECK(request.authorization == expected);
  const std::vector<MockRequest> at_store = store.take_requests();
  REQUIRE(at_store.size() == 1);
  CHECK(at_store[0].authorization.empty());
}

TEST_CASE("a download waits for whoever holds the lock, and then uses their work") {
  MockHub hub;
  const std::string etag = MockHub::kWeightsEtag;
  const fs::path lock_file = hub.home().write("hub/.locks/models--lab--tiny/" + etag + ".lock", "");
  const attn::lab::detail::Descriptor lock(::open(lock_file.c_str(), O_RDWR));
  REQUIRE(::flock(lock.get(), LOCK_EX) == 0);
  hub.home().write(partial_name(), "aaa");
  const auto finish = [&](const std::string& file, std::int64_t done, std::int64_t) {
    if (file != "model.safetensors") return;
    CHECK(done == 3);
    hub.home().write(hub.cached() / "blobs" / etag, MockHub::weights());
    ::flock(lock.get(), LOCK_UN);
  };
  find_model("lab/tiny", {.progress = finish});
  CHECK(gets_weights());
  CHECK(downloads(hub) == Lines{"config.json", "tokenizer.json"});
}

TEST_CASE("a hub that is briefly busy is asked again") {
  MockHub hub;
  hub.set_tweak("safetensors", [count = 0](const MockRequest&, MockReply& reply) mutable {
    if (++count % 2 == 1) reply = {503, {}, "busy"};
  });
  CHECK(gets_weights());
}

TEST_CASE("each way of not getting a model has its own cause") {
  MockHub hub;
  const auto always = [&](const MockReply& answer) {
    hub.set_tweak("", [answer](const MockRequest&, MockReply& reply) { reply = answer; });
  };
  check_error_line<HubError>([] { find_model("lab/typo"); }, {"lab/typo: was not found", "HTTP 401"});
  always({404});
  check_hub_error({"lab/tiny: was not found", "HTTP 404"});
  always({404, {{"X-Error-Code", "EntryNotFound"}}});
  check_hub_error({"has no config.json"});
  always({401, {{"X-Error-Code", "GatedRepo"}}});
  check_hub_error({"is gated", "set HF_TOKEN"});
  always({403, {{"X-Error-Message", "Not today"}}});
  check_hub_error({"HTTP 403 for config.json: Not today"});
  always({200, {}, "<html>Sign in to this network</html>"});
  check_hub_error({"does not answer like a hub"});
  always({200, {{"X-Repo-Commit", MockHub::kCommit}, {"ETag", "../outside"}}});
  check_hub_error({"does not answer like a hub"});
  always({302, {{"Location", "config.json"}}});
  check_hub_error({"redirected more than 10 times"});
  always({302, {{"Location", "file://" + hub.home().write("local", "{}").string()}}});
  check_hub_error({"not HTTPS"});

  always({.silent = true});
  hub.set_variable("HF_HUB_ETAG_TIMEOUT", "1");
  check_hub_error({"cannot be reached", "too slow"});
  hub.set_variable("HF_HUB_ETAG_TIMEOUT", "soon");
  check_hub_error({R"(HF_HUB_ETAG_TIMEOUT is "soon")"});
  hub.set_variable("HF_HUB_ETAG_TIMEOUT", std::nullopt);
  const MockServer closed(nullptr);
  hub.set_variable("HF_ENDPOINT", closed.url());
  check_hub_error({closed.url() + " cannot be reached"});
  hub.set_variable("HF_TOKEN", "two\nlines");
  check_hub_error({"HF_TOKEN holds"});
  hub.set_variable("HF_HUB_OFFLINE", "True");
  check_hub_error({"HF_HUB_OFFLINE forbids"});
  CHECK_FALSE(fs::exists(hub.cached()));
}

TEST_CASE("the default model has the configuration that its authors publish" *
          doctest::test_suite("real-model")) {
  const std::optional<fs::path> folder = real_model(std::string(attn::lab::kDefaultModel));
  if (!folder) return;
  const attn::lab::ModelConfig config = attn::lab::read_config(*folder);
  CHECK(std::vector{config.layers, config.heads, config.kv_heads} == std::vector<std::int64_t>{30, 9, 3});
  REQUIRE(config.rope.has_value());
  CHECK(config.rope->rope().frequencies() ==
        attn::position::Rope{{.dim = 64, .base = 100000.0}}.frequencies());
}

}  // namespace lab_hub_test
