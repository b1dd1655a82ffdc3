#include "fiber.hpp"

#include <sys/mman.h>

#include <algorithm>

#include "asan.hpp"
#include "status.hpp"

#if defined(EMULATOR_FAST_SWITCH)
// swapcontext makes a system call. This saves only the registers that a function must preserve.
extern "C" void attn_emulator_switch(void** save_stack_pointer, void* stack_pointer);
asm(R"(
  .pushsection .text
  .globl attn_emulator_switch
  .type attn_emulator_switch, @function
attn_emulator_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
  .popsection
)");
#endif

namespace emulator::detail {
namespace {

constexpr std::size_t kStackBytes = 1 << 20;
constexpr std::size_t kGuardBytes = 1 << 16;

Fiber* leaving = nullptr;
Fiber* arriving = nullptr;

char* map_stack() {
  void* guard = mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (guard == MAP_FAILED || mprotect(guard, kGuardBytes, PROT_NONE) != 0) die("cannot map a fiber's stack");
  return static_cast<char*>(guard) + kGuardBytes;
}

}  // namespace

void Fiber::restart(void (*entry)()) {
  if (!stack_) {
    // Stacks that all began at one offset in a page would share a few cache sets.
    static std::size_t stacks = 0;
    stack_ = map_stack();
    stack_bytes_ = kStackBytes - stacks++ % 64 * 448;
  }
  entry_ = entry;
  set_addressable(stack_, stack_bytes_, true);  // Abandoned frames leave their red zones behind.
  char* bottom = static_cast<char*>(const_cast<void*>(stack_));
#if defined(EMULATOR_FAST_SWITCH)
  void** frame = reinterpret_cast<void**>(bottom + stack_bytes_) - 8;
  std::fill_n(frame, 8, nullptr);  // Six registers, where to go, and a null return address.
  frame[6] = reinterpret_cast<void*>(&start);
  context_ = frame;
#else
  getcontext(&context_);
  context_.uc_stack.ss_sp = bottom;
  context_.uc_stack.ss_size = stack_bytes_;
  context_.uc_link = nullptr;
  makecontext(&context_, start, 0);
#endif
}

void Fiber::switch_to(Fiber& next) {
  leaving = this;
  arriving = &next;
  void* fake_stack = nullptr;
#if defined(EMULATOR_ASAN)
  __sanitizer_start_switch_fiber(&fake_stack, next.stack_, next.stack_bytes_);
#endif
#if defined(EMULATOR_FAST_SWITCH)
  attn_emulator_switch(&context_, next.context_);
#else
  swapcontext(&context_, &next.context_);
#endif
  arrive(fake_stack);
}

void Fiber::start() {
  arrive(nullptr);
  arriving->entry_();
}

void Fiber::arrive([[maybe_unused]] void* fake_stack) {
#if defined(EMULATOR_ASAN)
  // This is also how the host's fiber learns where its stack is.
  __sanitizer_finish_switch_fiber(fake_stack, &leaving->stack_, &leaving->stack_bytes_);
#endif
}

}  // namespace emulator::detail
