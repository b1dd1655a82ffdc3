#pragma once

#include <sched.h>

#include <atomic>
#include <cstdint>

#include "attn/cpu/build.hpp"

namespace attn::detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

/// A task, and every one that it follows, has added all that it will to the sums of the keys below this.
struct Progress {
  std::atomic<std::int64_t> keys = 0;
  char rest_of_line[56] = {};  ///< in place of alignas, with which nvcc garbles a placement new
};

/// Lets tasks add to shared sums in the order of their numbers, whichever threads run them. Tasks leave the
/// queue in that order, so the one that is waited for is already running. All go through the keys in rising
/// order, and so work side by side, each a little behind the one before.
class Turn {
 public:
  /// Either may be null, for a task that comes first.
  struct Follows {
    const Progress* by_keys;
    const Progress* at_end;  ///< `by_keys`, or a task that follows it
  };

  Turn(Progress& own, Follows follows) : own_(own), follows_(follows) {}
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

  /// After an exception too, or the next task would wait for ever.
  ~Turn() {
    wait_for_end();
    own_.keys.store(kDone, std::memory_order_release);
  }

  /// Runs `add`, which may change the sums of the keys below `end`.
  template <class Add>
  void take(std::int64_t end, const Add& add) {
    wait(follows_.by_keys, end);
    add();
    own_.keys.store(end, std::memory_order_release);
  }

  /// From now on the task may change sums that belong to no key.
  void wait_for_end() const { wait(follows_.at_end, kDone); }

 private:
  static constexpr std::int64_t kDone = INT64_MAX;

  static void wait(const Progress* other, std::int64_t keys) {
    while (other != nullptr && other->keys.load(std::memory_order_acquire) < keys) sched_yield();
  }

  Progress& own_;
  Follows follows_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace attn::detail::cpu
