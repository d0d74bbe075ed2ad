// Remote stores: writes to another block's shared memory, which an mbarrier there counts.
// Ordinary writes would need a fence, which waits for all of the thread's global stores.

// Initializes the two mbarriers that the rounds of an exchange take turns with, and tells the cluster so.
__device__ __forceinline__ void init_mbarriers([[maybe_unused]] long long (&mbarriers)[2]) {
#ifdef FUSEC_EMULATOR
  if (threadIdx.x == 0)
    for (long long &mbarrier : mbarriers) fusec_emulator::init_mbarrier(mbarrier);
  fusec_emulator::cluster_arrive();
#elif __CUDA_ARCH__ >= 900
  // By one thread, because synccheck loses count of mbarriers that lanes initialize side by side.
  if (threadIdx.x == 0)
    for (long long &mbarrier : mbarriers)
      asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"((unsigned)__cvta_generic_to_shared(&mbarrier)));
  __syncwarp();
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
}

// Waits until every block of the cluster has initialized its mbarriers.
__device__ __forceinline__ void await_mbarrier_init() {
#ifdef FUSEC_EMULATOR
  fusec_emulator::cluster_wait();
#elif __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
}

// Orders this thread's loads before its remote stores, so that a receiver may overwrite what they read.
__device__ __forceinline__ void finish_loads() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.acq_rel.cluster;" ::: "memory");
#endif
}

// A value, padded to what `st.async` can carry.
template <class T> struct alignas(sizeof(T) % 8 ? 4 : 8) RemoteSlot { T value; };

// Writes `value` to the place of `slot` in block `rank`.
template <class T>
__device__ __forceinline__ void store_remote([[maybe_unused]] RemoteSlot<T> &slot, T value,
                                             [[maybe_unused]] long long &mbarrier, [[maybe_unused]] int rank) {
  unsigned words[sizeof(slot) / 4] = {};
  memcpy(words, &value, sizeof(T));
#ifdef FUSEC_EMULATOR
  fusec_emulator::store_remote(&slot, words, sizeof(words), mbarrier, rank);
#elif __CUDA_ARCH__ >= 900
  unsigned target = __cvta_generic_to_shared(&slot), counter = __cvta_generic_to_shared(&mbarrier);
  asm("mapa.shared::cluster.u32 %0, %0, %2; mapa.shared::cluster.u32 %1, %1, %2;"
      : "+r"(target), "+r"(counter)
      : "r"(rank));
#pragma unroll
  for (unsigned i = 0; i < sizeof(words); i += alignof(RemoteSlot<T>)) {
    if constexpr (alignof(RemoteSlot<T>) == 8)
      asm volatile(
          "st.async.shared::cluster.mbarrier::complete_tx::bytes.v2.b32 [%0], {%1, %2}, [%3];" ::"r"(target + i),
          "r"(words[i / 4]), "r"(words[i / 4 + 1]), "r"(counter)
          : "memory");
    else
      asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(target + i),
                   "r"(words[i / 4]), "r"(counter)
                   : "memory");
  }
#endif
}

// Adds to what this round will bring.
__device__ __forceinline__ void expect_bytes([[maybe_unused]] long long &mbarrier, [[maybe_unused]] int bytes) {
  if (threadIdx.x) return;
#ifdef FUSEC_EMULATOR
  fusec_emulator::expect_bytes(mbarrier, bytes);
#elif __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"((unsigned)__cvta_generic_to_shared(&mbarrier)),
               "r"(bytes)
               : "memory");
#endif
}

// Waits for all that is expected. `parity` is that of the mbarrier's earlier rounds.
__device__ __forceinline__ void await_mbarrier([[maybe_unused]] long long &mbarrier, [[maybe_unused]] int parity) {
#ifdef FUSEC_EMULATOR
  if (threadIdx.x == 0) fusec_emulator::close_round(mbarrier);
  fusec_emulator::await_mbarrier(mbarrier, parity);
#elif __CUDA_ARCH__ >= 900
  const unsigned address = __cvta_generic_to_shared(&mbarrier);
  if (threadIdx.x == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  for (int is_done = 0; !is_done;)
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
        : "=r"(is_done)
        : "r"(address), "r"(parity)
        : "memory");
#endif
}
