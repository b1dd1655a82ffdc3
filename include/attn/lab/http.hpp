#pragma once

#include <curl/curl.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "attn/lab/files.hpp"
#include "attn/lab/hub_settings.hpp"
#include "attn/lab/json.hpp"

namespace attn::lab::detail {

/// "scheme://host:port", or "" for anything but an HTTP or HTTPS address.
inline std::string url_origin(const std::string& url) {
  const std::unique_ptr<CURLU, decltype(&curl_url_cleanup)> parsed(curl_url(), curl_url_cleanup);
  if (!parsed || curl_url_set(parsed.get(), CURLUPART_URL, url.c_str(), 0) != CURLUE_OK) return "";
  const auto part = [&](CURLUPart which) {
    char* text = nullptr;
    curl_url_get(parsed.get(), which, &text, CURLU_DEFAULT_PORT);
    const std::unique_ptr<char, decltype(&curl_free)> owner(text, curl_free);
    return lower_case(text == nullptr ? "" : text);
  };
  const std::string scheme = part(CURLUPART_SCHEME);
  if (scheme != "http" && scheme != "https") return "";
  return join(scheme, "://", part(CURLUPART_HOST), ":", part(CURLUPART_PORT));
}

struct HttpReply {
  long status = 0;
  std::map<std::string, std::string> headers;  // by lower-case name
  std::string redirect;                        // an absolute address, or ""
  std::string failure;                         // why the exchange broke off, or ""

  std::string header(const std::string& name) const {
    const auto found = headers.find(name);
    return found == headers.end() ? "" : found->second;
  }
};

/// Takes one piece of a successful reply's body.
using BodySink = std::function<void(const HttpReply&, std::string_view)>;

struct HttpRequest {
  std::string url;
  std::string token;
  long silence_seconds = 0;
  std::int64_t first_byte = 0;
  BodySink sink;  // without one, the request is a HEAD
};

/// Makes requests over connections that it keeps open. It follows no redirect, so that the caller decides
/// which server sees a token.
class HttpClient {
 public:
  HttpClient() {
    if (!curl_) fail<HubError>("libcurl could not start");
  }

  HttpReply send(const HttpRequest& request) {
    constexpr long kConnectSeconds = 20;
    Exchange exchange{.curl = curl_.get(), .sink = &request.sink};
    std::array<char, CURL_ERROR_SIZE> cause{};
    curl_easy_reset(curl_.get());
    set(CURLOPT_URL, request.url.c_str());
    set(CURLOPT_NOBODY, request.sink ? 0L : 1L);
    set(CURLOPT_USERAGENT, "attn-lab");
    set(CURLOPT_NOSIGNAL, 1L);
    set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
    set(CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
    set(CURLOPT_LOW_SPEED_LIMIT, 1L);
    set(CURLOPT_LOW_SPEED_TIME, request.silence_seconds);
    set(CURLOPT_ERRORBUFFER, cause.data());
    set(CURLOPT_HEADERFUNCTION, &on_header);
    set(CURLOPT_HEADERDATA, &exchange);
    set(CURLOPT_WRITEFUNCTION, &on_body);
    set(CURLOPT_WRITEDATA, &exchange);
    if (request.first_byte > 0) set(CURLOPT_RANGE, join(request.first_byte, "-").c_str());
    if (!request.token.empty()) {
      set(CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
      set(CURLOPT_XOAUTH2_BEARER, request.token.c_str());
    }
    // The curl program reads these variables; the library leaves that to its caller.
    if (const std::string file = environment({"CURL_CA_BUNDLE", "SSL_CERT_FILE"}); !file.empty()) {
      set(CURLOPT_CAINFO, file.c_str());
    }
    if (const std::string folder = environment({"SSL_CERT_DIR"}); !folder.empty()) {
      set(CURLOPT_CAPATH, folder.c_str());
    }

    const CURLcode code = curl_easy_perform(curl_.get());
    curl_easy_setopt(curl_.get(), CURLOPT_ERRORBUFFER, nullptr);
    if (exchange.thrown) std::rethrow_exception(exchange.thrown);
    HttpReply& reply = exchange.reply;
    if (code != CURLE_OK) {
      reply.failure = printable(cause[0] != '\0' ? cause.data() : curl_easy_strerror(code), cause.size());
    }
    char* redirect = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &redirect);
    if (redirect != nullptr) reply.redirect = redirect;
    curl_easy_getinfo(curl_.get(), CURLINFO_RESPONSE_CODE, &reply.status);
    return std::move(reply);
  }

 private:
  struct Exchange {
    CURL* curl;
    const BodySink* sink;
    HttpReply reply = {};
    std::exception_ptr thrown = nullptr;

    /// No exception may pass through libcurl: this keeps it, and returns the count that stops the transfer.
    template <class Step>
    std::size_t guarded(std::size_t bytes, const Step& step) noexcept {
      try {
        step();
        return bytes;
      } catch (...) {
        thrown = std::current_exception();
        return bytes + 1;
      }
    }
  };

  static std::size_t on_header(char* data, std::size_t /*unit*/, std::size_t bytes, void* context) {
    Exchange& exchange = *static_cast<Exchange*>(context);
    return exchange.guarded(bytes, [&] {
      const std::string_view line(data, bytes);
      const std::size_t colon = line.find(':');
      if (colon == std::string_view::npos) return;
      exchange.reply.headers[lower_case(line.substr(0, colon))] = trimmed(line.substr(colon + 1));
    });
  }

  static std::size_t on_body(char* data, std::size_t /*unit*/, std::size_t bytes, void* context) {
    Exchange& exchange = *static_cast<Exchange*>(context);
    return exchange.guarded(bytes, [&] {
      curl_easy_getinfo(exchange.curl, CURLINFO_RESPONSE_CODE, &exchange.reply.status);
      if (exchange.reply.status / 100 == 2 && *exchange.sink) (*exchange.sink)(exchange.reply, {data, bytes});
    });
  }

  template <class Value>
  void set(CURLoption option, Value value) {
    curl_easy_setopt(curl_.get(), option, value);
  }

  std::unique_ptr<CURL, decltype(&curl_easy_cleanup)> curl_{curl_easy_init(), curl_easy_cleanup};
};

}  // namespace attn::lab::detail
