// Remote stores within a cluster: `st.async`, and the `mbarrier` that counts its bytes.
#pragma once

#include "emulator_memory.h"

namespace fusec_emulator {

// What an mbarrier's eight bytes hold.
struct Mbarrier {
  int bytes_owed;
  unsigned char is_open, has_received, is_closing, parity;
};

inline Mbarrier &opened(long long &mbarrier) {
  if (((Mbarrier &)mbarrier).is_open != 1) fault(cudaErrorLaunchFailure, "the mbarrier is not open");
  return (Mbarrier &)mbarrier;
}

inline void complete_round(Launch &launch, Block &block, Mbarrier &mbarrier) {
  if (!mbarrier.is_closing || mbarrier.bytes_owed) return;
  block.pending_mbarriers -= mbarrier.has_received;
  mbarrier.has_received = mbarrier.is_closing = 0;
  mbarrier.parity ^= 1;
  wake(launch, block.threads, launch.block_size,
       [&](Thread &thread) { return thread.state == State::at_mbarrier && thread.waits_at == &mbarrier; });
}

// The same place in the shared memory of block `rank`.
inline char *in_block(const Launch &launch, const void *address, int rank) {
  const int own = launch.current->block->rank;
  const Variable *variable = variable_at(launch, address, own);
  if (!variable) fault(cudaErrorIllegalAddress, "%p is not in this block's shared memory", address);
  return variable->copies[rank] + ((const char *)address - variable->copies[own]);
}

inline void init_mbarrier(long long &mbarrier) { (Mbarrier &)mbarrier = {0, 1, 0, 0, 0}; }

inline void expect_bytes(long long &mbarrier, int bytes) { opened(mbarrier).bytes_owed += bytes; }

inline void store_remote(void *slot, const void *words, int bytes, long long &mbarrier, int rank) {
  Launch &launch = *running;
  if (launch.cluster_size == 1) fault(cudaErrorLaunchFailure, "a remote store needs a cluster");
  if (rank < 0 || rank >= launch.cluster_size) fault(cudaErrorIllegalAddress, "the cluster has no block %d", rank);
  if (!launch.current->waits) fault(cudaErrorIllegalAddress, "block %d of the cluster may not have started", rank);
  if (!launch.blocks[rank].live) fault(cudaErrorIllegalAddress, "block %d of the cluster has exited", rank);
  memcpy(in_block(launch, slot, rank), words, (size_t)bytes);
  Mbarrier &counter = opened(*(long long *)in_block(launch, &mbarrier, rank));
  launch.blocks[rank].pending_mbarriers += !counter.has_received;
  counter.has_received = 1;
  counter.bytes_owed -= bytes;
  complete_round(launch, launch.blocks[rank], counter);
}

// Nothing more is expected in this round.
inline void close_round(long long &mbarrier) {
  opened(mbarrier).is_closing = 1;
  complete_round(*running, *running->current->block, opened(mbarrier));
}

inline void await_mbarrier(long long &mbarrier, int parity) {
  if (opened(mbarrier).parity != parity) return;
  running->current->state = State::at_mbarrier;
  running->current->waits_at = &mbarrier;
  yield(*running);
}

} // namespace fusec_emulator
