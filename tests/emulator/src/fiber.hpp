#pragma once

#include <cstddef>

#if defined(__x86_64__) && defined(__ELF__) && !defined(ATTN_EMULATOR_UCONTEXT)
#define EMULATOR_FAST_SWITCH
#else
#include <ucontext.h>
#endif

namespace emulator::detail {

/// A stack and a place to resume on it. Until `restart`, it stands for the host thread's own.
class Fiber {
 public:
  /// Forgets what the fiber was doing; the next switch to it calls `entry`, which must not return.
  void restart(void (*entry)());

  /// Suspends this fiber, which must be the running one.
  void switch_to(Fiber& next);

 private:
  static void start();
  static void arrive(void* fake_stack);

  void (*entry_)() = nullptr;
  const void* stack_ = nullptr;
  std::size_t stack_bytes_ = 0;
#if defined(EMULATOR_FAST_SWITCH)
  void* context_ = nullptr;
#else
  ucontext_t context_{};
#endif
};

}  // namespace emulator::detail
