#pragma once

#include <doctest/doctest.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <exception>
#include <functional>

#include "attn/core/error.hpp"

/// A forked process.
class Child {
 public:
  explicit Child(const std::function<bool()>& work) : id_(::fork()) {
    REQUIRE(id_ >= 0);
    if (id_ > 0) return;
    try {
      ::_exit(work() ? 0 : 1);
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
    }
    ::_exit(2);
  }

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    if (id_ > 0) kill();
  }

  bool succeeds() { return wait() == 0; }

  bool ends_by(int signal) {
    const int status = wait();
    return WIFSIGNALED(status) && WTERMSIG(status) == signal;
  }

  /// -1 if a signal ended it.
  int exit_code() {
    const int status = wait();
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
  }

  void send(int signal) const { ::kill(id_, signal); }

  bool stops() { return WIFSTOPPED(wait()); }

  void kill() {
    send(SIGKILL);
    wait();
  }

 private:
  int wait() {
    int status = -1;
    ::waitpid(id_, &status, WUNTRACED);
    if (!WIFSTOPPED(status)) id_ = 0;
    return status;
  }

  pid_t id_;
};

inline void lower_limit(int resource, rlim_t most) {
  const rlimit limit{most, most};
  if (::setrlimit(resource, &limit) != 0) throw attn::Error("setrlimit failed");
}
