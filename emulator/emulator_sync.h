// Barriers and warp operations. As on the hardware, nobody waits for a thread that has exited.
#pragma once

#include "emulator_state.h"

namespace fusec_emulator {

// Completes the operation of the lanes in `mask`, if all of them that still run are in it.
inline void complete_warp_operation(Launch &launch, Warp &warp, unsigned mask) {
  const unsigned members = mask & warp.live;
  if (members & ~warp.waiting) return;
  const int first = __builtin_ctz(members), end = warp_size - __builtin_clz(members);
  const WarpOperation operation = warp.lanes[first].operation;
  const auto is_member = [members](const Thread &thread) { return members >> thread.lane & 1; };
  unsigned votes = 0;
  for (Thread *lane = warp.lanes + first; lane < warp.lanes + end; lane++) {
    if (!is_member(*lane)) continue;
    if (lane->mask != mask) return; // it has another operation to finish first
    if (lane->operation != operation) fault(cudaErrorLaunchFailure, "lanes 0x%08x are in different operations", mask);
    votes |= (unsigned)(lane->sent != 0) << lane->lane;
  }
  warp.waiting &= ~members;
  wake(launch, warp.lanes + first, end - first, [&](Thread &lane) {
    if (!is_member(lane)) return false;
    const bool has_source = members >> lane.source & 1;
    lane.received = operation == WarpOperation::ballot ? votes : has_source ? warp.lanes[lane.source].sent : ~0ULL;
    return true;
  });
}

inline void complete_block_barrier(Launch &launch, Block &block) {
  if (!block.waiting || block.waiting < block.live) return;
  block.waiting = 0;
  block.verdict = block.votes;
  block.votes = 0;
  wake(launch, block.threads, launch.block_size, [](Thread &thread) { return thread.state != State::exited; });
}

inline void complete_cluster_barrier(Launch &launch) {
  if (!launch.arrived || launch.arrived < launch.live) return;
  launch.arrived = 0;
  launch.phase++;
  wake(launch, launch.threads, launch.block_size * launch.cluster_size,
       [](Thread &thread) { return thread.state == State::at_cluster_barrier; });
}

inline unsigned long long join_warp(WarpOperation operation, unsigned mask, unsigned long long sent, int source) {
  Launch &launch = *running;
  Thread &thread = *launch.current;
  if (!(mask >> thread.lane & 1)) fault(cudaErrorLaunchFailure, "lane %d is not in its mask 0x%08x", thread.lane, mask);
  thread.state = State::in_warp;
  thread.operation = operation;
  thread.mask = mask;
  thread.sent = sent;
  thread.source = source;
  thread.warp->waiting |= 1U << thread.lane;
  complete_warp_operation(launch, *thread.warp, mask);
  yield(launch);
  return thread.received;
}

// `value` in the lane at `position` of this lane's group of `width`. Past the group's ends, this lane's own.
template <class T> T shuffle(unsigned mask, T value, int position, int width) {
  static_assert(sizeof(T) == 4 || sizeof(T) == 8, "a shuffle moves 4 or 8 bytes");
  if (width < 1 || width > warp_size || width & (width - 1)) fault(cudaErrorLaunchFailure, "shuffle width %d", width);
  const int lane = running->current->lane;
  unsigned long long bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = join_warp(WarpOperation::shuffle, mask, bits, position < width ? (lane & -width) + position : lane);
  memcpy(&value, &bits, sizeof value);
  return value;
}

// Whether all 32 lanes are here together, as `__activemask` would say. Each place passes a lambda of its own.
template <class Place> bool meets_whole_warp(Place) {
  static char place;
  Launch &launch = *running;
  Thread &thread = *launch.current;
  if (launch.block_size - (&thread - thread.lane - thread.block->threads) < warp_size) return false;
  thread.state = State::converging;
  thread.waits_at = &place;
  thread.received = false;
  int lanes = 0;
  for (const Thread *lane = thread.warp->lanes; lane < thread.warp->lanes + warp_size; lane++)
    lanes += lane->state == State::converging && lane->waits_at == &place;
  if (lanes == warp_size)
    wake(launch, thread.warp->lanes, warp_size, [](Thread &lane) { return lane.received = true; });
  yield(launch);
  return thread.received;
}

inline int position_in_group(int width) { return running->current->lane & (width - 1); }

inline int cluster_rank() { return running->current->block->rank; }
inline int cluster_size() { return running->cluster_size; }

inline void cluster_arrive() {
  Launch &launch = *running;
  Thread &thread = *launch.current;
  if (thread.arrivals++ != thread.waits) fault(cudaErrorLaunchFailure, "arrives twice at the cluster's barrier");
  launch.arrived++;
  complete_cluster_barrier(launch);
}

inline void cluster_wait() {
  Launch &launch = *running;
  Thread &thread = *launch.current;
  if (++thread.waits != thread.arrivals)
    fault(cudaErrorLaunchFailure, "waits at the cluster's barrier before arriving");
  if (launch.phase < thread.waits) {
    thread.state = State::at_cluster_barrier;
    yield(launch);
  }
}

inline void wait_for_predecessor() { running->current->follows_predecessor = running->has_waited = true; }

// Takes a thread that has returned out of everything that others may be waiting in.
inline void retire(Launch &launch, Thread &thread) {
  Warp &warp = *thread.warp;
  Block &block = *thread.block;
  thread.state = State::exited;
  launch.live--;
  block.live--;
  warp.live &= ~(1U << thread.lane);
  if (!block.live && block.pending_mbarriers)
    fault(cudaErrorIllegalAddress, "the block exits with remote stores on their way");
  if (thread.arrivals > launch.phase) launch.arrived--;
  complete_cluster_barrier(launch);
  complete_block_barrier(launch, block);
  for (unsigned rest = warp.waiting; rest; rest &= (rest - 1) & warp.waiting)
    complete_warp_operation(launch, warp, warp.lanes[__builtin_ctz(rest)].mask);
}

// A fiber's entry. It runs one new thread after another, so a kernel that never waits never switches.
inline void run_threads() {
  Launch &launch = *running;
  Fiber &fiber = *launch.current->fiber;
  fiber.enter();
  do {
    launch.current->fiber = &fiber;
    launch.call(launch.closure);
    retire(launch, *launch.current);
  } while (launch.live && !take_next(launch).fiber);
  fiber.next_unused = launch.unused_fibers;
  launch.unused_fibers = &fiber;
  fiber.leave_for(launch.live ? *launch.current->fiber : launch.host);
}

} // namespace fusec_emulator

inline void __syncthreads(int line = __builtin_LINE()) {
  using namespace fusec_emulator;
  Launch &launch = *running;
  Block &block = *launch.current->block;
  if (block.waiting++ && block.barrier_line != line)
    fault(cudaErrorLaunchFailure, "divergent __syncthreads at lines %d and %d", block.barrier_line, line);
  block.barrier_line = line;
  launch.current->state = State::at_block_barrier;
  complete_block_barrier(launch, block);
  yield(launch);
}

inline int __syncthreads_count(int vote, int line = __builtin_LINE()) {
  fusec_emulator::Block &block = *fusec_emulator::running->current->block;
  block.votes += vote != 0;
  __syncthreads(line);
  return block.verdict;
}

inline int __syncthreads_or(int vote, int line = __builtin_LINE()) { return __syncthreads_count(vote, line) != 0; }

inline void __syncwarp(unsigned mask = ~0U) {
  fusec_emulator::join_warp(fusec_emulator::WarpOperation::sync, mask, 0, 0);
}

inline unsigned __ballot_sync(unsigned mask, int vote) {
  return (unsigned)fusec_emulator::join_warp(fusec_emulator::WarpOperation::ballot, mask, vote != 0, 0);
}

inline int __any_sync(unsigned mask, int vote) { return __ballot_sync(mask, vote) != 0; }
inline int __all_sync(unsigned mask, int vote) { return !__ballot_sync(mask, !vote); }

// The `+` promotes narrow integers, as CUDA's overloads do.
template <class T> auto __shfl_sync(unsigned mask, T value, int lane, int width = 32) {
  return fusec_emulator::shuffle(mask, +value, lane & (width - 1), width);
}

template <class T> auto __shfl_xor_sync(unsigned mask, T value, int bits, int width = 32) {
  const int lane = fusec_emulator::running->current->lane;
  return fusec_emulator::shuffle(mask, +value, (lane ^ (bits & 31)) - (lane & -width), width);
}

template <class T> auto __shfl_up_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  const int position = fusec_emulator::position_in_group(width) - (int)(distance & 31);
  return fusec_emulator::shuffle(mask, +value, position < 0 ? width : position, width);
}

template <class T> auto __shfl_down_sync(unsigned mask, T value, unsigned distance, int width = 32) {
  return fusec_emulator::shuffle(mask, +value, fusec_emulator::position_in_group(width) + (int)(distance & 31), width);
}

// One thread runs at a time, so memory is always in order.
inline void __threadfence() {}
inline void __threadfence_block() {}
