// Copies into shared memory that run in the background: `cp.async`, the copy engine, and the `mbarrier` that counts
// them. A copy fills its target with NaN when it starts, and with its data only when a thread has waited for it. So a
// read before the wait shows, as does a slot that is filled again too early.
#pragma once

#include "emulator_remote_stores.h"

namespace fusec_emulator {

inline char *in_dynamic_shared(int at) {
  if (at < 0 || (size_t)at >= running->dynamic_bytes)
    fault(cudaErrorIllegalAddress, "shared memory has no byte %d", at);
  return dynamic_shared() + at;
}

inline void start_chunk(Queue<Chunk> &queue, char *target, const void *source, int bytes, const void *barrier) {
  Chunk chunk = {target, {}, running->current->chunk_groups, barrier};
  if (bytes) memcpy(chunk.bytes, source, (size_t)bytes);
  memset(target, poison, sizeof chunk.bytes);
  queue.push(chunk);
}

inline void copy_chunk(char *target, const void *source, bool wanted) {
  check_alignment(target, 16);
  if (wanted) check_alignment(source, 16);
  start_chunk(running->current->chunks, target, source, wanted ? 16 : 0, nullptr);
}

inline void commit_chunks() { running->current->chunk_groups++; }

inline bool land(const Chunk &chunk) { return memcpy(chunk.target, chunk.bytes, sizeof chunk.bytes); }

inline void await_chunks(int pending) {
  Thread &thread = *running->current;
  thread.chunks.remove_if(
      [&](const Chunk &chunk) { return chunk.group < thread.chunk_groups - pending && land(chunk); });
}

// What a barrier's eight bytes hold.
struct Barrier {
  int bytes_owed;
  unsigned arrivals : 14, missing : 14, parity : 1, has_chunks : 1, is_open : 2;
};

inline void open_barrier(char *barrier, int arrivals) {
  *(Barrier *)barrier = {0, (unsigned)arrivals & 0x3fff, (unsigned)arrivals & 0x3fff, 0, 0, 1};
}

inline Barrier &barrier_of(char *address, int rank) {
  if (!running->blocks[rank].live) fault(cudaErrorIllegalAddress, "block %d of the cluster has exited", rank);
  Barrier &barrier = *(Barrier *)in_block(*running, address, rank);
  if (barrier.is_open != 1) fault(cudaErrorLaunchFailure, "the barrier is not open");
  return barrier;
}

inline void complete_phase(Barrier &barrier, int rank) {
  if (barrier.missing || barrier.bytes_owed) return;
  barrier.missing = barrier.arrivals;
  barrier.parity ^= 1;
  wake(*running, running->blocks[rank].threads, running->block_size,
       [&](Thread &thread) { return thread.state == State::at_mbarrier && thread.waits_at == &barrier; });
}

inline void arrive(char *address, int rank, int expected_bytes) {
  Barrier &barrier = barrier_of(address, rank);
  if (!barrier.missing) fault(cudaErrorLaunchFailure, "more threads arrive at a barrier than it expects");
  barrier.bytes_owed += expected_bytes;
  barrier.missing--;
  complete_phase(barrier, rank);
}

inline void arrive_after_chunks(char *address) {
  running->current->chunks.remove_if([&](Chunk chunk) {
    chunk.barrier = address;
    running->chunks.push(chunk);
    return true;
  });
  barrier_of(address, cluster_rank()).has_chunks = 1;
  arrive(address, cluster_rank(), 0);
}

inline void await_barrier(char *address, int parity) {
  Barrier &barrier = barrier_of(address, cluster_rank());
  // As on the hardware, a thread that sleeps through two phases waits on.
  while (barrier.parity == parity) {
    running->current->state = State::at_mbarrier;
    running->current->waits_at = &barrier;
    yield(*running);
  }
  if (barrier.has_chunks)
    running->chunks.remove_if([&](const Chunk &chunk) { return chunk.barrier == address && land(chunk); });
  barrier.has_chunks = 0;
}

// What the emulator keeps in a tensor map.
struct BoxMap {
  const char *address;
  long long extents[3], strides[2];
  int element_bytes, lines;
};

// cuTensorMapEncodeTiled, for swizzled boxes of 128 bytes a line in three dimensions.
inline int encode_tensor_map(void *map, int type, unsigned rank, void *address, const uint64_t *extents,
                             const uint64_t *strides, const unsigned *box, const unsigned *, int, int swizzle, int,
                             int) {
  bool is_valid = rank == 3 && type <= 1 && swizzle == 3 && address && (size_t)address % 16 == 0 &&
                  (size_t)map % 64 == 0 && box[0] * (type + 1) == 128 && box[1] - 1 < 256 && box[2] == 1;
  for (unsigned d = 0; d < 3; d++)
    is_valid &= extents[d] - 1 < 1ULL << 32 && (d == 2 || (strides[d] % 16 == 0 && strides[d] < 1ULL << 40));
  if (!is_valid) return cudaErrorInvalidValue;
  *(BoxMap *)map = {(const char *)address,
                    {(long long)extents[0], (long long)extents[1], (long long)extents[2]},
                    {(long long)strides[0], (long long)strides[1]},
                    type + 1,
                    (int)box[1]};
  return cudaSuccess;
}

inline void copy_box(char *target, const void *opaque_map, int x, int y, int z, char *barrier_address, int receivers) {
  const BoxMap &map = *(const BoxMap *)opaque_map;
  check_alignment(map.address + (long long)x * map.element_bytes, 16);
  if ((target - dynamic_shared()) % 1024)
    fault(cudaErrorMisalignedAddress, "a swizzled box is not aligned to 1,024 bytes");
  for (int i = 0; i < receivers; i++) {
    const int rank = receivers == 1 ? cluster_rank() : i;
    Barrier &barrier = barrier_of(barrier_address, rank);
    for (int chunk = 0; chunk < 8 * map.lines; chunk++) {
      const long long line = y + chunk / 8, byte = (long long)x * map.element_bytes + chunk % 8 * 16LL;
      const long long left = map.extents[0] * map.element_bytes - byte;
      const bool is_inside =
          byte >= 0 && left > 0 && line >= 0 && line < map.extents[1] && z >= 0 && z < map.extents[2];
      start_chunk(running->chunks, in_block(*running, target + 16L * (chunk ^ chunk / 8 % 8), rank),
                  is_inside ? map.address + z * map.strides[1] + line * map.strides[0] + byte : nullptr,
                  is_inside ? (int)(left < 16 ? left : 16) : 0, &barrier);
    }
    barrier.has_chunks = 1;
    barrier.bytes_owed -= 128 * map.lines;
    complete_phase(barrier, rank);
  }
}

} // namespace fusec_emulator

enum { cudaEnableDefault = 0 };

inline cudaError_t cudaGetDriverEntryPointByVersion(const char *name, void **found, unsigned, unsigned long long) {
  *found = strcmp(name, "cuTensorMapEncodeTiled") ? nullptr : (void *)fusec_emulator::encode_tensor_map;
  return cudaSuccess;
}
