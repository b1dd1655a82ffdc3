#include "grid.hpp"

#include <algorithm>
#include <array>
#include <cstdarg>
#include <cstdio>
#include <string>

#include "banks.hpp"
#include "copies.hpp"
#include "fiber.hpp"
#include "shared.hpp"
#include "status.hpp"
#include "turns.hpp"

namespace emulator::detail {

Coordinates coordinates{};

namespace {

/// Where a thread stopped: at a warp's operation, at a barrier (no operation) or at its end (no site either).
struct Stop {
  void (*operation)() = nullptr;
  CallSite site{};

  bool operator==(const Stop&) const = default;
  bool is_end() const { return site.line == 0; }
};

/// The stop that all of a warp's lanes, or all of a block's warps, must share.
class Meeting {
 public:
  void join(const Stop& stop, const char* members) {
    if (first_thread_ < 0) {
      first_thread_ = coordinates.thread;
      stop_ = stop;
    } else if (stop != stop_) {
      diverge(stop, members);
    }
  }

  Stop close() {
    first_thread_ = -1;
    return stop_;
  }

 private:
  [[noreturn, gnu::noinline]] void diverge(const Stop& stop, const char* members) const {
    if (stop_.is_end()) {
      abandon_kernel(stop.site, "%s diverged: thread %d has ended, but this one waits", members,
                     first_thread_);
    }
    abandon_kernel(stop.site, "%s diverged: thread %d waits at %s:%d, but this one %s", members,
                   first_thread_, stop_.site.file, stop_.site.line,
                   stop.is_end() ? "has ended" : "waits elsewhere");
  }

  int first_thread_ = -1;
  Stop stop_;
};

/// A thread holds a fiber only from its start to its end, so threads that never wait all share one.
class FiberPool {
 public:
  Fiber& take(void (*entry)()) {
    if (idle_count_ > 0) return *idle_[--idle_count_];
    Fiber& fiber = fibers_[started_++];
    fiber.restart(entry);
    return fiber;
  }

  void give_back(Fiber& fiber) { idle_[idle_count_++] = &fiber; }
  void abandon_all() { started_ = idle_count_ = 0; }

 private:
  std::array<Fiber, kMaxThreads> fibers_{};
  std::array<Fiber*, kMaxThreads> idle_{};
  std::size_t started_ = 0;
  std::size_t idle_count_ = 0;
};

/// Has no fiber of its own: a thread that stops picks the next one, which halves the switches.
class Scheduler {
 public:
  void start(const Grid& grid) {
    grid_ = grid;
    coordinates.blocks = grid.blocks;
    blocks_ = Turns(grid.blocks);
    warp_meeting_ = block_meeting_ = {};
    start_block();
    next_lane();
  }

  /// Moves `coordinates` to the thread that runs next. False when the grid is done.
  bool advance(const Stop& stop) {
    warp_meeting_.join(stop, "lanes");
    if (lanes_.done() && !finish_warp_step()) return false;
    next_lane();
    return true;
  }

  void run_thread() const { grid_.run(grid_.closure); }

 private:
  void start_block() {
    coordinates.block = blocks_.next();
    start_shared_memory(grid_.shared_bytes);
    start_round();
  }

  void start_round() {
    warps_ = Turns((grid_.threads + kWarpSize - 1) / kWarpSize);
    start_warp();
  }

  void start_warp() {
    first_thread_ = warps_.next() * kWarpSize;
    lanes_ = Turns(std::min(kWarpSize, grid_.threads - first_thread_));
  }

  void next_lane() { coordinates.thread = first_thread_ + lanes_.next(); }

  [[gnu::noinline]] bool finish_warp_step() {
    const Stop stop = warp_meeting_.close();
    if (logging_accesses) count_logged_conflicts();
    if (stop.operation) {
      if (first_thread_ + kWarpSize > grid_.threads) abandon_kernel(stop.site, "the warp lacks some lanes");
      stop.operation();
      lanes_.rewind();
      return true;
    }
    block_meeting_.join(stop, "warps");
    if (!warps_.done()) {
      start_warp();
    } else if (!block_meeting_.close().is_end()) {
      order_shared_accesses();
      start_round();
    } else if (!blocks_.done()) {
      start_block();
    } else {
      return false;
    }
    return true;
  }

  Grid grid_{};
  Turns blocks_;
  Turns warps_;
  Turns lanes_;
  int first_thread_ = 0;
  Meeting warp_meeting_;
  Meeting block_meeting_;
};

Scheduler scheduler;
FiberPool pool;
Fiber host;
Fiber* running = &host;
Fiber* suspended[kMaxThreads];  // Null for a thread that is running, has ended or is yet to start.

void run_threads();

void switch_to(Fiber& next) {
  Fiber& self = *running;
  running = &next;
  if (&next != &self) self.switch_to(next);
}

void resume_current_thread() {
  Fiber* fiber = suspended[coordinates.thread];
  suspended[coordinates.thread] = nullptr;
  switch_to(fiber ? *fiber : pool.take(run_threads));
}

void run_threads() {
  for (;;) {
    scheduler.run_thread();
    if (copies_in_flight > 0) require_no_copies_in_flight();
    if (!scheduler.advance({})) {
      pool.give_back(*running);
      switch_to(host);
    } else if (suspended[coordinates.thread]) {
      pool.give_back(*running);
      resume_current_thread();
    }
  }
}

void wait_at(const Stop& stop) {
  suspended[coordinates.thread] = running;
  scheduler.advance(stop);
  resume_current_thread();
}

}  // namespace

void run_grid(const Grid& grid) {
  scheduler.start(grid);
  resume_current_thread();
}

void meet_warp(void (*operation)(), CallSite site) { wait_at({operation, site}); }

void sync_block(CallSite site) { wait_at({nullptr, site}); }

void abandon_kernel(CallSite site, const char* format, ...) {
  char fault[1024];
  std::va_list arguments;
  va_start(arguments, format);
  std::vsnprintf(fault, sizeof(fault), format, arguments);
  va_end(arguments);
  record_fault(std::string(fault) + " (block " + std::to_string(coordinates.block) + ", thread " +
               std::to_string(coordinates.thread) +
               (site.file ? std::string(", ") + site.file + ":" + std::to_string(site.line) : "") + ")");
  std::fill_n(suspended, kMaxThreads, nullptr);
  pool.abandon_all();
  forget_copies();
  forget_shared_accesses();
  count_logged_conflicts();
  switch_to(host);
  die("an abandoned kernel was resumed");
}

}  // namespace emulator::detail
