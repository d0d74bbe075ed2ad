// Rings of slots in shared memory, which one warpgroup fills and others drain. They need sm_90a.
//
// Slot s has two barriers, from `At + 16 * s`: one completes when it is filled, and one when it is drained. Each thread
// counts its turns from 0 to twice the slots, which gives the slot and the parity of its barriers.

template <int Slots, int At> __device__ __forceinline__ void open_ring(int fillers, int drainers) {
  if (threadIdx.x) return;
#pragma unroll
  for (int i = 0; i < 2 * Slots; i++) {
#ifdef FUSEC_EMULATOR
    fusec_emulator::open_barrier(tile_memory(At + 8 * i), i % 2 ? drainers : fillers);
#else
    asm volatile("mbarrier.init.shared.b64 [%0], %1;" ::"r"(shared_address(At + 8 * i)),
                 "r"(i % 2 ? drainers : fillers));
#endif
  }
#ifndef FUSEC_EMULATOR
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

__device__ __forceinline__ void meet_cluster() {
#ifdef FUSEC_EMULATOR
  fusec_emulator::cluster_arrive();
  fusec_emulator::cluster_wait();
#else
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
#endif
}

template <int Slots, int At, bool Fills> __device__ __forceinline__ void await_slot(int &slot, int &turn) {
  const int parity = (turn >= Slots) != Fills;
  slot = turn >= Slots ? turn - Slots : turn;
  turn = turn == 2 * Slots - 1 ? 0 : turn + 1;
#ifdef FUSEC_EMULATOR
  fusec_emulator::await_barrier(tile_memory(At + 16 * slot + 8 * Fills), parity);
#else
  asm volatile("{ .reg .pred p; again: mbarrier.try_wait.parity.shared.b64 p, [%0], %1; @!p bra again; }" ::"r"(
                   shared_address(At + 16 * slot + 8 * Fills)),
               "r"(parity)
               : "memory");
#endif
}

template <int Slots, int At> __device__ __forceinline__ void await_drained(int &slot, int &turn) {
  await_slot<Slots, At, true>(slot, turn);
  // A lane that fell two turns behind would take the parity for the one before.
  __syncwarp();
}

template <int Slots, int At> __device__ __forceinline__ void await_filled(int &slot, int &turn) {
  await_slot<Slots, At, false>(slot, turn);
}

template <int Slots> __device__ __forceinline__ void skip_turns(int &turn, int count) {
  turn = (turn + count) % (2 * Slots);
}

__device__ __forceinline__ void arrive(int barrier) {
#ifdef FUSEC_EMULATOR
  fusec_emulator::arrive(tile_memory(barrier), fusec_emulator::cluster_rank(), 0);
#else
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
#endif
}

// This warp is done with the slot, if that is not -1. Every block of the cluster may have filled a part of it.
template <int At, int Cluster> __device__ __forceinline__ void release_slot(int slot) {
  const int lane = threadIdx.x % 32, barrier = At + 16 * slot + 8;
  __syncwarp();
  if (slot < 0 || lane >= Cluster) return;
  if constexpr (Cluster == 1) {
    arrive(barrier);
  } else {
#ifdef FUSEC_EMULATOR
    fusec_emulator::arrive(tile_memory(barrier), lane, 0);
#else
    asm volatile("{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1;"
                 "  mbarrier.arrive.shared::cluster.b64 _, [remote]; }" ::"r"(shared_address(barrier)),
                 "r"(lane)
                 : "memory");
#endif
  }
}

// Orders what threads have written to shared memory before what the tensor cores read there.
__device__ __forceinline__ void fence_tiles() {
#ifndef FUSEC_EMULATOR
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

// Arrives once this thread's chunks have.
__device__ __forceinline__ void arrive_after_chunks(int barrier) {
#ifdef FUSEC_EMULATOR
  fusec_emulator::arrive_after_chunks(tile_memory(barrier));
#else
  asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(barrier)) : "memory");
#endif
}

// Describes a tensor of three dimensions to the copy engine, with the box that one copy takes from it.
struct alignas(64) TensorMap {
  unsigned long long words[16];
};

// Arrives, and has the barrier wait for so many bytes of boxes too.
__device__ __forceinline__ void expect_boxes(int barrier, int bytes) {
#ifdef FUSEC_EMULATOR
  fusec_emulator::arrive(tile_memory(barrier), fusec_emulator::cluster_rank(), bytes);
#else
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(shared_address(barrier)), "r"(bytes)
               : "memory");
#endif
}

// Starts to copy a box to `Receivers` blocks of the cluster. What lies outside the tensor comes as zeros.
template <int Receivers, bool IsStreamed>
__device__ __forceinline__ void copy_box(int at, const TensorMap &map, int x, int y, int z, int barrier) {
#ifdef FUSEC_EMULATOR
  fusec_emulator::copy_box(tile_memory(at), &map, x, y, z, tile_memory(barrier), Receivers);
#else
  if constexpr (Receivers == 1 && IsStreamed)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
                 " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(at)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier)), "l"(evict_first_policy())
                 : "memory");
  else if constexpr (Receivers == 1)
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(shared_address(at)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier))
                 : "memory");
  else
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster"
                 " [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(shared_address(at)),
                 "l"(&map), "r"(x), "r"(y), "r"(z), "r"(shared_address(barrier)),
                 "h"((unsigned short)((1 << Receivers) - 1))
                 : "memory");
#endif
}

__device__ __forceinline__ void prefetch_box([[maybe_unused]] const TensorMap &map, [[maybe_unused]] int x,
                                             [[maybe_unused]] int y, [[maybe_unused]] int z) {
#ifndef FUSEC_EMULATOR
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];" ::"l"(&map), "r"(x), "r"(y), "r"(z));
#endif
}

// The warpgroup that fills gives up registers, which those that multiply then take.
template <int Count, bool Takes> __device__ __forceinline__ void set_registers() {
#ifndef FUSEC_EMULATOR
  if constexpr (Takes)
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
  else
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
#endif
}
