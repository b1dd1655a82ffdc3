#pragma once

#include <arpa/inet.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstddef>
#include <functional>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

struct MockRequest {
  std::string method;
  std::string path;
  std::string range;
  std::string authorization;
};

struct MockReply {
  int status = 200;
  std::map<std::string, std::string> headers = {};
  std::string body = {};
  std::size_t cut_after = std::string::npos;  ///< The connection closes after this much of the body.
  bool silent = false;                        ///< Nothing is sent, until the client gives up.
};

/// An HTTP server on a free port of 127.0.0.1. It serves one request at a time, from its own thread.
class MockServer {
 public:
  using Handler = std::function<MockReply(const MockRequest&)>;

  /// Without a handler it holds its port, but refuses connections.
  explicit MockServer(Handler handler)
      : handler_(std::move(handler)), listener_(::socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    if (::bind(listener_, generic, size) != 0 || ::getsockname(listener_, generic, &size) != 0 ||
        (handler_ && ::listen(listener_, 16) != 0)) {
      throw std::system_error(errno, std::generic_category(), "mock server");
    }
    url_ = "http://127.0.0.1:" + std::to_string(ntohs(address.sin_port));
    if (handler_) thread_ = std::thread([this] { serve(); });
  }

  MockServer(const MockServer&) = delete;
  MockServer(MockServer&&) = delete;
  MockServer& operator=(const MockServer&) = delete;
  MockServer& operator=(MockServer&&) = delete;

  ~MockServer() {
    stopping_ = true;
    if (thread_.joinable()) thread_.join();
    ::close(listener_);
  }

  const std::string& url() const { return url_; }

  /// The requests since the last call.
  std::vector<MockRequest> take_requests() {
    const std::lock_guard lock(mutex_);
    return std::exchange(requests_, {});
  }

 private:
  /// False once the server stops.
  bool wait_readable(int socket) const {
    pollfd wanted{.fd = socket, .events = POLLIN, .revents = 0};
    while (!stopping_) {
      if (::poll(&wanted, 1, 10) > 0) return true;
    }
    return false;
  }

  void serve() {
    while (wait_readable(listener_)) {
      const int connection = ::accept(listener_, nullptr, nullptr);
      if (connection < 0) continue;
      const MockRequest request = receive(connection);
      const MockReply reply = record_and_handle(request);
      if (reply.silent) {
        wait_readable(connection);
      } else {
        send(connection, reply, request.method == "HEAD");
      }
      ::close(connection);
    }
  }

  MockReply record_and_handle(const MockRequest& request) {
    const std::lock_guard lock(mutex_);
    requests_.push_back(request);
    return handler_(request);
  }

  MockRequest receive(int connection) const {
    std::string text;
    std::array<char, 4096> block{};
    while (!text.ends_with("\r\n\r\n") && wait_readable(connection)) {
      const ssize_t count = ::recv(connection, block.data(), block.size(), 0);
      if (count <= 0) break;
      text.append(block.data(), static_cast<std::size_t>(count));
    }
    const auto header = [&](const std::string& start) {
      const std::size_t at = text.find(start);
      if (at == std::string::npos) return std::string();
      return text.substr(at + start.size(), text.find('\r', at) - at - start.size());
    };
    MockRequest request{{}, {}, header("\nRange: "), header("\nAuthorization: ")};
    std::istringstream(text) >> request.method >> request.path;
    return request;
  }

  static void send(int connection, const MockReply& reply, bool head_only) {
    std::string text = "HTTP/1.1 " + std::to_string(reply.status) + " Mock\r\nConnection: close\r\n";
    text.append("Content-Length: ").append(std::to_string(reply.body.size())).append("\r\n");
    for (const auto& [name, value] : reply.headers)
      text.append(name).append(": ").append(value).append("\r\n");
    text.append("\r\n").append(reply.body, 0, head_only ? 0 : reply.cut_after);
    for (std::string_view rest = text; !rest.empty();) {
      const ssize_t count = ::send(connection, rest.data(), rest.size(), MSG_NOSIGNAL);
      if (count <= 0) return;
      rest.remove_prefix(static_cast<std::size_t>(count));
    }
  }

  Handler handler_;
  int listener_;
  std::string url_;
  std::mutex mutex_;
  std::vector<MockRequest> requests_;
  std::atomic<bool> stopping_ = false;
  std::thread thread_;
};
