// Stacks that take turns on one host thread.
#pragma once

#include <stddef.h>

#if defined(__x86_64__) && defined(__ELF__) && !defined(FUSEC_EMULATOR_UCONTEXT)
// Saves the callee-saved registers on this stack and restores them from another. `swapcontext` does the same with a
// system call, which is most of a barrier's time.
extern "C" __attribute__((visibility("hidden"))) void fusec_emulator_swap_stacks(void **save, void *restore);
asm(R"(
.ifndef fusec_emulator_swap_stacks
.pushsection .text.fusec_emulator_swap_stacks, "axG", @progbits, fusec_emulator_swap_stacks, comdat
.weak fusec_emulator_swap_stacks
.hidden fusec_emulator_swap_stacks
.type fusec_emulator_swap_stacks, @function
fusec_emulator_swap_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  ret
.size fusec_emulator_swap_stacks, . - fusec_emulator_swap_stacks
.popsection
.endif
)");

namespace fusec_emulator {

struct Context {
  void *stack_pointer;

  void prepare(char *stack, size_t bytes, void (*entry)()) {
    void **top = (void **)(stack + bytes);
    top[-1] = top[-3] = nullptr; // the entry's return address and frame pointer, where backtraces end
    top[-2] = (void *)entry;
    stack_pointer = top - 8;
  }

  void swap(Context &other) { fusec_emulator_swap_stacks(&stack_pointer, other.stack_pointer); }
};

} // namespace fusec_emulator
#else
#include <ucontext.h>

namespace fusec_emulator {

struct Context {
  ucontext_t context;

  void prepare(char *stack, size_t bytes, void (*entry)()) {
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = bytes;
    makecontext(&context, entry, 0);
  }

  void swap(Context &other) { swapcontext(&context, &other.context); }
};

} // namespace fusec_emulator
#endif

// These are null unless the program has AddressSanitizer.
extern "C" {
__attribute__((weak)) void __sanitizer_start_switch_fiber(void **fake_stack, const void *bottom, size_t bytes);
__attribute__((weak)) void __sanitizer_finish_switch_fiber(void *fake_stack, const void **bottom, size_t *bytes);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *start, size_t bytes);
}

namespace fusec_emulator {

struct Fiber {
  Context context;
  const void *stack;
  size_t stack_bytes;
  const char *frame;  // the deepest one in use, while it is suspended
  Fiber *resumed_by;  // whose stack AddressSanitizer describes after a switch
  Fiber *next_unused; // in a launch's list

  void prepare(void (*entry)()) { context.prepare((char *)stack, stack_bytes, entry); }

  // The first thing that an entry calls.
  void enter(void *fake_stack = nullptr) {
    if (__sanitizer_finish_switch_fiber)
      __sanitizer_finish_switch_fiber(fake_stack, &resumed_by->stack, &resumed_by->stack_bytes);
  }

  // Suspends this fiber, which is running, until another switches to it.
  __attribute__((noinline)) void switch_to(Fiber &other) {
    void *fake_stack = nullptr;
    frame = (const char *)__builtin_frame_address(0) - frame_bytes;
    other.resumed_by = this;
    if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(&fake_stack, other.stack, other.stack_bytes);
    context.swap(other.context);
    enter(fake_stack);
  }

  // Switches for the last time, so that the stack can be used again.
  void leave_for(Fiber &other) {
    frame = (const char *)__builtin_frame_address(0);
    forget_frames();
    other.resumed_by = this;
    if (__sanitizer_start_switch_fiber) __sanitizer_start_switch_fiber(nullptr, other.stack, other.stack_bytes);
    context.swap(other.context);
  }

  // Clears AddressSanitizer's marks from frames that will never return.
  void forget_frames() {
    if (__asan_unpoison_memory_region && frame)
      __asan_unpoison_memory_region(frame, (size_t)((const char *)stack + stack_bytes - frame));
    frame = nullptr;
  }

  static constexpr size_t frame_bytes = 256; // room for `switch_to`'s own variables
};

} // namespace fusec_emulator
