#pragma once

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <cstdint>
#include <exception>
#include <functional>

#if defined(_OPENMP)
#include <omp.h>
#else
// In place of <thread>, which is slow to compile.
#include <pthread.h>
#include <unistd.h>
#endif

#include "attn/cpu/build.hpp"

namespace attn {

/// A caller's thread pool. It must run `job(0)` to `job(count - 1)`, in any order and on any threads, and
/// return when all have ended. Jobs do not throw, and none waits for a job that has not begun.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& job)>;

namespace detail::cpu {
inline namespace ATTN_DETAIL_BUILD {

inline int hardware_threads() {
#if defined(_OPENMP)
  return omp_get_max_threads();
#else
  static const int count = std::max(1, static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN)));
  return count;
#endif
}

inline void run_on_threads(int count, const std::function<void(int)>& job) {
#if defined(_OPENMP)
#pragma omp parallel num_threads(count)
  job(omp_get_thread_num());
#else
  // Each level of the recursion holds one thread.
  if (count == 1) return job(0);
  struct Worker {
    const std::function<void(int)>& job;
    int index;
  } last{job, count - 1};
  const auto work = [](void* given) noexcept -> void* {
    const Worker& worker = *static_cast<const Worker*>(given);
    worker.job(worker.index);
    return nullptr;
  };
  pthread_t thread{};
  // Workers share one queue, so if this one does not start, the others finish the work.
  const bool has_started = pthread_create(&thread, nullptr, work, &last) == 0;
  run_on_threads(count - 1, job);
  if (has_started) pthread_join(thread, nullptr);
#endif
}

/// The threads of one operation. They take tasks from one queue, so a result must not depend on who runs
/// what.
class Team {
 public:
  /// `work` counts multiply-adds, roughly. Small work stays on fewer threads, as waking one costs
  /// microseconds.
  Team(int threads, const ParallelFor& pool, double work, bool is_invariant = false)
      : pool_(pool), is_invariant_(is_invariant) {
    constexpr double kWorkPerThread = 1 << 16;
    size_ = static_cast<int>(std::clamp(work / kWorkPerThread, 1.0, static_cast<double>(threads)));
  }

  int size() const { return size_; }

  /// Whether a row's bits must not depend on how many rows and keys the operation has, either.
  bool is_invariant() const { return is_invariant_; }

  /// Calls `task(worker, i)` for each i below `count`, with `worker` below `size()`. The first exception
  /// stops the queue and reaches the caller.
  template <class Task>
  void run(std::int64_t count, const Task& task) const {
    run_erased(count, &task, [](const void* erased, int worker, std::int64_t i) {
      (*static_cast<const Task*>(erased))(worker, i);
    });
  }

 private:
  void run_erased(std::int64_t count, const void* task, void (*call)(const void*, int, std::int64_t)) const {
    const auto workers = static_cast<int>(std::min<std::int64_t>(size_, count));
    if (workers <= 1) {
      for (std::int64_t i = 0; i < count; ++i) call(task, 0, i);
      return;
    }
    std::atomic<std::int64_t> next = 0;
    std::atomic<bool> failed = false;
    std::exception_ptr failure;
    std::fenv_t callers_mode;
    std::fegetenv(&callers_mode);
    const auto drain = [&](int worker) {
      // A worker that rounded or flushed subnormals otherwise would make the bits depend on scheduling.
      std::fenv_t own_mode;
      std::fegetenv(&own_mode);
      std::fesetenv(&callers_mode);
      try {
        // A task that has left the queue runs, since a later one may wait for it.
        for (std::int64_t i = 0; !failed && (i = next++) < count;) call(task, worker, i);
      } catch (...) {
        if (!failed.exchange(true)) failure = std::current_exception();
      }
      std::fesetenv(&own_mode);
    };
    const std::function<void(int)> job = std::cref(drain);  // by reference, which allocates nothing
    if (pool_) {
      pool_(workers, job);
    } else {
      run_on_threads(workers, job);
    }
    if (failure) std::rethrow_exception(failure);
  }

  const ParallelFor& pool_;
  bool is_invariant_;
  int size_;
};

}  // namespace ATTN_DETAIL_BUILD
}  // namespace detail::cpu
}  // namespace attn
