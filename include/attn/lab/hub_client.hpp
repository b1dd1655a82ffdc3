#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "attn/lab/files.hpp"
#include "attn/lab/http.hpp"
#include "attn/lab/hub_cache.hpp"
#include "attn/lab/hub_settings.hpp"
#include "attn/lab/json.hpp"
#include "attn/lab/partial_file.hpp"

namespace attn::lab::detail {

/// What the hub says about a file. For a large one the ETag is its SHA-256.
struct RemoteFile {
  std::string name;
  std::string commit;
  std::string etag;
  std::int64_t size = 0;
};

/// Talks to the hub about one model. It stays with the commit that the first answer names, so that a push
/// during the download cannot mix two versions.
class HubClient {
 public:
  explicit HubClient(std::string model) : model_(std::move(model)) {
    if (origin_.empty()) fail_hub("HF_ENDPOINT is not an address that starts with https:// or http://");
  }

  /// Empty if the hub has no such file.
  std::optional<RemoteFile> describe(const std::string& file) {
    HttpReply reply = head(file);
    for (int attempt = 1; attempt < kAttempts && is_busy(reply); ++attempt) {
      pause(attempt);
      reply = head(file);
    }
    if (!reply.failure.empty()) {
      fail_hub("is not in the cache, and ", origin_, " cannot be reached: ", reply.failure);
    }
    const bool model_exists = is_commit(revision_) || reply.header("x-error-code") == "EntryNotFound";
    if (reply.status == 404 && model_exists) return std::nullopt;
    if (reply.status != 200 && reply.redirect.empty()) fail_status(file, reply);

    const auto either = [&](const std::string& linked, const std::string& plain) {
      return reply.header(reply.headers.contains(linked) ? linked : plain);
    };
    std::string etag = either("x-linked-etag", "etag");
    if (etag.starts_with("W/")) etag.erase(0, 2);
    std::erase(etag, '"');
    const std::string size = either("x-linked-size", "content-length");
    const std::string commit = is_commit(revision_) ? revision_ : reply.header("x-repo-commit");
    const std::optional<std::int64_t> bytes = parse_count(size);
    if (!is_commit(commit) || !is_hub_word(etag) || !bytes) {
      fail_hub(origin_, " does not answer like a hub: it gave ", file, " the commit \"", printable(commit),
               "\", the ETag \"", printable(etag), "\" and the size \"", printable(size), "\"");
    }
    revision_ = commit;
    return RemoteFile{.name = file, .commit = commit, .etag = etag, .size = *bytes};
  }

  /// Completes `part`, checks it, and gives it its real name.
  void download(const RemoteFile& file, PartialFile& part, const DownloadProgress& progress) {
    const auto intact = [&] { return !is_hex(file.etag, 64) || part.sha256() == file.etag; };
    if (part.size() > file.size) part.restart();
    const bool resumed = part.size() > 0;
    fill(file, part, progress);
    if (resumed && !intact()) {  // the damage may lie in what an earlier run left
      part.restart();
      fill(file, part, progress);
    }
    if (!intact()) {
      part.discard();
      fail_hub(file.name, " arrived with SHA-256 ", part.sha256(), "; expected ", file.etag);
    }
    part.publish();
  }

  template <class... Parts>
  [[noreturn]] void fail_hub(const Parts&... parts) const {
    fail<HubError>(model_, ": ", parts...);
  }

 private:
  static constexpr int kAttempts = 3;

  static bool is_busy(const HttpReply& reply) { return reply.status == 429 || reply.status >= 500; }
  static void pause(int attempt) { std::this_thread::sleep_for(std::chrono::milliseconds(250 * attempt)); }

  std::string_view token_advice() const {
    return token_.empty() ? "set HF_TOKEN" : "check your access token";
  }

  [[noreturn]] void fail_status(const std::string& file, const HttpReply& reply) const {
    if (reply.header("x-error-code") == "GatedRepo") {
      fail_hub("is gated; accept its terms on its hub page and ", token_advice());
    }
    // The hub answers 401 for a name that does not exist, so as not to reveal the private ones that do.
    if (!is_commit(revision_) && (reply.status == 401 || reply.status == 404)) {
      fail_hub("was not found as a folder or at ", origin_, " (HTTP ", reply.status,
               "); check the name, and ", token_advice(), " if the model is private");
    }
    const std::string message = printable(reply.header("x-error-message"), 200);
    fail_hub(origin_, " answered HTTP ", reply.status, " for ", file, message.empty() ? "" : ": ", message);
  }

  /// Sends the request on through redirects until `settled` accepts a reply. Only the hub sees the token.
  template <class Settled>
  HttpReply follow(const std::string& file, HttpRequest request, const Settled& settled) {
    constexpr int kMaxRedirects = 10;
    request.url = join(endpoint_, "/", model_, "/resolve/", revision_, "/", file);
    for (int hop = 0; hop <= kMaxRedirects; ++hop) {
      const std::string origin = url_origin(request.url);
      if (origin.empty() || (origin_.starts_with("https") && !origin.starts_with("https"))) {
        fail_hub(file, " is redirected to an address that is not HTTPS");
      }
      request.token = origin == origin_ ? token_ : "";
      HttpReply reply = http_.send(request);
      if (settled(reply) || reply.redirect.empty()) return reply;
      request.url = reply.redirect;
    }
    fail_hub(file, " is redirected more than ", kMaxRedirects, " times");
  }

  /// The hub describes a large file in its redirect; the store behind it has ETags of its own.
  HttpReply head(const std::string& file) {
    HttpReply hub;
    HttpRequest request;
    request.silence_seconds = hub_timeout_seconds("HF_HUB_ETAG_TIMEOUT");
    HttpReply last = follow(file, request, [&](const HttpReply& reply) {
      for (const auto& header : reply.headers) {
        if (header.first == "x-repo-commit" || header.first.starts_with("x-linked-"))
          hub.headers.insert(header);
      }
      return hub.headers.contains("x-linked-etag") && hub.headers.contains("x-linked-size");
    });
    for (const auto& [name, value] : hub.headers) last.headers[name] = value;
    return last;
  }

  /// Asks for the rest of the file, once.
  HttpReply get_rest(const RemoteFile& file, PartialFile& part, const DownloadProgress& progress) {
    HttpRequest request;
    request.silence_seconds = hub_timeout_seconds("HF_HUB_DOWNLOAD_TIMEOUT");
    request.first_byte = part.size();
    bool started = false;
    request.sink = [&](const HttpReply& reply, std::string_view bytes) {
      if (!std::exchange(started, true)) {
        const std::string range = reply.header("content-range");
        if (reply.status != 206) part.restart();  // the server ignores ranges
        if (reply.status == 206 && !range.starts_with(join("bytes ", part.size(), "-"))) {
          const std::int64_t wanted = part.size();
          part.discard();
          fail_hub(file.name, " arrived as \"", printable(range), "\"; expected the bytes from ", wanted);
        }
      }
      if (static_cast<std::int64_t>(bytes.size()) > file.size - part.size()) {
        part.discard();
        fail_hub(file.name, " is longer than the ", file.size, " bytes that the hub announced");
      }
      part.append(bytes);
      progress(file.name, part.size(), file.size);
    };
    return follow(file.name, request, [](const HttpReply&) { return false; });
  }

  /// Keeps trying for as long as attempts get further than any before.
  void fill(const RemoteFile& file, PartialFile& part, const DownloadProgress& progress) {
    progress(file.name, part.size(), file.size);
    std::int64_t furthest = part.size();
    int fruitless = 0;
    while (part.size() < file.size) {
      pause(fruitless);
      const HttpReply reply = get_rest(file, part, progress);
      fruitless = part.size() > furthest ? 0 : fruitless + 1;
      furthest = std::max(furthest, part.size());
      if (reply.status == 416 && part.size() > 0) {  // the server refuses ranges
        part.restart();
      } else if (reply.status >= 400 && (!is_busy(reply) || fruitless >= kAttempts)) {
        fail_status(file.name, reply);
      } else if (fruitless >= kAttempts) {
        fail_hub(file.name, " stopped at ", part.size(), " of ", file.size,
                 " bytes: ", reply.failure.empty() ? "the reply ended" : reply.failure,
                 "; run again to resume");
      }
    }
  }

  std::string model_;
  std::string endpoint_ = hub_endpoint();
  std::string origin_ = url_origin(endpoint_);
  std::string token_ = hub_token();
  std::string revision_ = "main";
  HttpClient http_;
};

}  // namespace attn::lab::detail
