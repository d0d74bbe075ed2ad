// Mail within a cluster: `st.async`, and the `mbarrier` that counts its bytes.
#pragma once

#include "emulator_memory.h"

namespace fusec_emulator {

// What a mailbox's eight bytes hold.
struct Mailbox {
  int bytes_owed;
  unsigned char is_open, has_mail, is_closing, parity;
};

inline Mailbox &opened(long long &box) {
  if (((Mailbox &)box).is_open != 1) fault(cudaErrorLaunchFailure, "the mailbox is not open");
  return (Mailbox &)box;
}

inline void complete_round(Launch &launch, Block &block, Mailbox &box) {
  if (!box.is_closing || box.bytes_owed) return;
  block.boxes_with_mail -= box.has_mail;
  box.has_mail = box.is_closing = 0;
  box.parity ^= 1;
  wake(launch, block.threads, launch.block_size,
       [&](Thread &thread) { return thread.state == State::at_mailbox && thread.waits_at == &box; });
}

// The same place in the shared memory of block `rank`.
inline char *in_block(const Launch &launch, const void *address, int rank) {
  const int own = launch.current->block->rank;
  const Variable *variable = variable_at(launch, address, own);
  if (!variable) fault(cudaErrorIllegalAddress, "%p is not in this block's shared memory", address);
  return variable->copies[rank] + ((const char *)address - variable->copies[own]);
}

inline void open_mailbox(long long &box) { (Mailbox &)box = {0, 1, 0, 0, 0}; }

inline void expect_mail(long long &box, int bytes) { opened(box).bytes_owed += bytes; }

inline void send(void *letter, const void *words, int bytes, long long &box, int rank) {
  Launch &launch = *running;
  if (launch.cluster_size == 1) fault(cudaErrorLaunchFailure, "mail needs a cluster");
  if (rank < 0 || rank >= launch.cluster_size) fault(cudaErrorIllegalAddress, "the cluster has no block %d", rank);
  if (!launch.current->waits) fault(cudaErrorIllegalAddress, "block %d of the cluster may not have started", rank);
  if (!launch.blocks[rank].live) fault(cudaErrorIllegalAddress, "block %d of the cluster has exited", rank);
  memcpy(in_block(launch, letter, rank), words, (size_t)bytes);
  Mailbox &counter = opened(*(long long *)in_block(launch, &box, rank));
  launch.blocks[rank].boxes_with_mail += !counter.has_mail;
  counter.has_mail = 1;
  counter.bytes_owed -= bytes;
  complete_round(launch, launch.blocks[rank], counter);
}

// Nothing more is expected in this round.
inline void close_round(long long &box) {
  opened(box).is_closing = 1;
  complete_round(*running, *running->current->block, opened(box));
}

inline void await_mail(long long &box, int parity) {
  if (opened(box).parity != parity) return;
  running->current->state = State::at_mailbox;
  running->current->waits_at = &box;
  yield(*running);
}

} // namespace fusec_emulator
