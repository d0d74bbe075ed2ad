// The state of the launch that a host thread is running, and how its threads take turns. One cluster runs at a time;
// without clusters, that is one block.
#pragma once

#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>

#include "cuda_runtime_api.h"
#include "emulator_fiber.h"

struct uint3 {
  unsigned x, y, z;
};

struct dim3 {
  unsigned x, y, z;
  constexpr dim3(unsigned width = 1, unsigned height = 1, unsigned depth = 1) : x(width), y(height), z(depth) {}
};

inline thread_local uint3 threadIdx, blockIdx;
inline thread_local dim3 blockDim, gridDim;

namespace fusec_emulator {

constexpr int warp_size = 32, max_threads = 1024, max_cluster = 16, max_variables = 256;
constexpr size_t default_shared_limit = 48UL * 1024;
// A little over a power of two, so that the tops of the stacks do not compete for one set of the cache.
constexpr size_t stack_bytes = 256UL * 1024 + 320;
// What undefined data is filled with: NaN in every float type.
constexpr int poison = 0xff;

enum class Order { forward, reverse, shuffled };
enum class State { runnable, converging, in_warp, at_block_barrier, at_cluster_barrier, at_mbarrier, exited };
enum class WarpOperation { sync, shuffle, ballot };

// All zeros is an empty one.
template <class T> struct Queue {
  T *items;
  size_t count, capacity;

  void push(const T &item) {
    if (count == capacity) {
      capacity = 2 * capacity + 16;
      T *grown = (T *)realloc(items, capacity * sizeof(T));
      if (!grown) abort();
      items = grown;
    }
    items[count++] = item;
  }
  template <class Predicate> void remove_if(Predicate is_done) {
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
      if (!is_done(items[i])) items[kept++] = items[i];
    count = kept;
  }
};

// Bytes on their way to shared memory. They land when their group or their barrier is waited for.
struct Chunk {
  char *target;
  char bytes[16];
  int group;
  const void *barrier;
};

// A thread's part of a `wgmma`.
struct StartedProduct {
  void (*finish)(StartedProduct &product);
  void *sums;
  int columns, group;
  unsigned long long left, right; // descriptors; the left one is 0 where that operand came from registers
  unsigned rows[2][8];
  bool is_left_transposed, is_right_transposed, adds;
};

struct Block;
struct Warp;

struct Thread {
  uint3 index;
  int lane;
  Block *block;
  Warp *warp;
  Fiber *fiber; // null until it starts
  State state;
  bool follows_predecessor;
  int arrivals, waits;  // at the cluster's barrier
  const void *waits_at; // an mbarrier, or a place in the code
  // Of the warp operation that it is in.
  WarpOperation operation;
  unsigned mask;
  int source;
  unsigned long long sent, received;
  // Of the tensor cores and their copies.
  unsigned shown[2][6];
  int exchanges, chunk_groups, product_groups;
  Queue<Chunk> chunks;
  Queue<StartedProduct> products;
};

struct Warp {
  Thread *lanes;
  unsigned live, waiting;
};

struct Block {
  uint3 index;
  int rank;
  Thread *threads;
  int live, waiting;
  int votes, verdict;    // of __syncthreads_count: so far, and at the last barrier
  int barrier_line;      // where its threads wait
  int pending_mbarriers; // in rounds that are not complete
  int at_named_barrier[16];
  Warp warps[max_threads / warp_size];
};

// A variable in shared memory. Each block's copy is an allocation of its own, which AddressSanitizer fences.
struct Variable {
  const void *key;
  size_t bytes;
  char *copies[max_cluster];
};

struct Launch {
  void (*call)(const void *closure);
  const void *closure;
  int block_size, cluster_size;
  bool is_dependent, has_waited;
  Order order;
  unsigned long long random_state;
  cudaError_t status;

  Block *blocks;
  Thread *threads, *current;
  int live, arrived, phase; // of the cluster and its barrier
  // A stack, so that a warp or a block runs as far ahead of the others as its barriers let it.
  Thread **runnable;
  int runnable_count;

  Fiber host, *fibers, *unused_fibers;
  int fiber_count;
  char *stacks;

  Queue<Chunk> chunks; // that barriers count
  Variable variables[max_variables];
  int variable_count;
  size_t static_bytes, dynamic_bytes, dynamic_limit;
};

inline thread_local Launch *running;

// Reports what the current thread did wrong, and ends the launch with `status`.
[[noreturn]] __attribute__((cold, format(printf, 2, 3))) inline void fault(cudaError_t status, const char *format,
                                                                           ...) {
  char message[256];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  fprintf(stderr, "fusec emulator: block (%u, %u, %u), thread (%u, %u, %u): %s\n", blockIdx.x, blockIdx.y, blockIdx.z,
          threadIdx.x, threadIdx.y, threadIdx.z, message);
  running->status = status;
  running->current->fiber->leave_for(running->host);
  abort();
}

inline unsigned long long random_below(Launch &launch, unsigned long long bound) {
  launch.random_state = launch.random_state * 6364136223846793005ULL + 1442695040888963407ULL;
  return (launch.random_state >> 16) % bound;
}

// Lets those of `count` threads that `chosen` accepts run next, in the launch's order.
template <class Predicate> void wake(Launch &launch, Thread *threads, int count, Predicate chosen) {
  Thread **woken = launch.runnable + launch.runnable_count;
  int size = 0;
  for (int i = 0; i < count; i++) {
    Thread &thread = threads[launch.order == Order::forward ? count - 1 - i : i];
    if (!chosen(thread)) continue;
    thread.state = State::runnable;
    const int place = launch.order == Order::shuffled ? (int)random_below(launch, size + 1) : size;
    woken[size++] = woken[place];
    woken[place] = &thread;
  }
  launch.runnable_count += size;
}

[[noreturn]] inline void report_deadlock(Launch &launch) {
  int counts[(int)State::exited + 1] = {};
  for (int i = 0; i < launch.block_size * launch.cluster_size; i++) counts[(int)launch.threads[i].state]++;
  fault(cudaErrorLaunchFailure,
        "deadlock: %d threads wait for lanes of their warp, %d at __syncthreads, %d at the cluster's barrier and %d "
        "at an mbarrier",
        counts[(int)State::in_warp], counts[(int)State::at_block_barrier], counts[(int)State::at_cluster_barrier],
        counts[(int)State::at_mbarrier]);
}

// Makes the next runnable thread the current one.
inline Thread &take_next(Launch &launch) {
  // Lanes that the rest of their warp can no longer join go on without it.
  if (!launch.runnable_count)
    wake(launch, launch.threads, launch.block_size * launch.cluster_size,
         [](Thread &thread) { return thread.state == State::converging; });
  if (!launch.runnable_count) report_deadlock(launch);
  Thread &next = *launch.runnable[--launch.runnable_count];
  if (!launch.current || launch.current->block != next.block) blockIdx = next.block->index;
  threadIdx = next.index;
  launch.current = &next;
  return next;
}

inline void run_threads();

inline Fiber &fiber_of(Launch &launch, Thread &thread) {
  if (thread.fiber) return *thread.fiber;
  if (launch.unused_fibers) {
    thread.fiber = launch.unused_fibers;
    launch.unused_fibers = thread.fiber->next_unused;
  } else {
    // From the top down, so that the first has all the room for as long as no thread waits.
    thread.fiber = &launch.fibers[launch.fiber_count++];
    thread.fiber->stack = launch.stacks + (launch.block_size * launch.cluster_size - launch.fiber_count) * stack_bytes;
    thread.fiber->stack_bytes = stack_bytes;
  }
  thread.fiber->prepare(run_threads);
  return *thread.fiber;
}

// Runs other threads until the current one has been woken.
inline void yield(Launch &launch) {
  Fiber &fiber = *launch.current->fiber;
  if (__builtin_frame_address(0) < fiber.stack) fault(cudaErrorLaunchFailure, "stack overflow");
  Fiber &next = fiber_of(launch, take_next(launch));
  if (&next != &fiber) fiber.switch_to(next);
}

} // namespace fusec_emulator
