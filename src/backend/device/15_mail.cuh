// Mail between the blocks of a cluster: writes to another block's shared memory, which a mailbox there counts.
// Ordinary writes would need a fence, which waits for all of the thread's global stores.

// Opens the two mailboxes that rounds of mail take turns with, and tells the cluster so.
__device__ __forceinline__ void open_mailboxes([[maybe_unused]] long long (&boxes)[2]) {
#ifdef FUSEC_EMULATOR
  if (threadIdx.x == 0)
    for (long long &box : boxes) fusec_emulator::open_mailbox(box);
  fusec_emulator::cluster_arrive();
#elif __CUDA_ARCH__ >= 900
  // By one thread, because synccheck loses count of mailboxes that lanes open side by side.
  if (threadIdx.x == 0)
    for (long long &box : boxes)
      asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"((unsigned)__cvta_generic_to_shared(&box)));
  __syncwarp();
  asm volatile("fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
}

// Waits until every block of the cluster has opened its mailboxes.
__device__ __forceinline__ void await_mailboxes() {
#ifdef FUSEC_EMULATOR
  fusec_emulator::cluster_wait();
#elif __CUDA_ARCH__ >= 900
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
}

// Orders this thread's loads before its mail, so that a receiver may overwrite what they read.
__device__ __forceinline__ void finish_loads() {
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.acq_rel.cluster;" ::: "memory");
#endif
}

// A value, padded to what mail can carry.
template <class T> struct alignas(sizeof(T) % 8 ? 4 : 8) Letter { T value; };

// Writes `value` to the place of `letter` in block `rank`.
template <class T>
__device__ __forceinline__ void send([[maybe_unused]] Letter<T> &letter, T value, [[maybe_unused]] long long &box,
                                     [[maybe_unused]] int rank) {
  unsigned words[sizeof(letter) / 4] = {};
  memcpy(words, &value, sizeof(T));
#ifdef FUSEC_EMULATOR
  fusec_emulator::send(&letter, words, sizeof(words), box, rank);
#elif __CUDA_ARCH__ >= 900
  unsigned target = __cvta_generic_to_shared(&letter), counter = __cvta_generic_to_shared(&box);
  asm("mapa.shared::cluster.u32 %0, %0, %2; mapa.shared::cluster.u32 %1, %1, %2;"
      : "+r"(target), "+r"(counter)
      : "r"(rank));
#pragma unroll
  for (unsigned i = 0; i < sizeof(words); i += alignof(Letter<T>)) {
    if constexpr (alignof(Letter<T>) == 8)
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
__device__ __forceinline__ void expect_mail([[maybe_unused]] long long &box, [[maybe_unused]] int bytes) {
  if (threadIdx.x) return;
#ifdef FUSEC_EMULATOR
  fusec_emulator::expect_mail(box, bytes);
#elif __CUDA_ARCH__ >= 900
  asm volatile("mbarrier.expect_tx.shared.b64 [%0], %1;" ::"r"((unsigned)__cvta_generic_to_shared(&box)), "r"(bytes)
               : "memory");
#endif
}

// Waits for all that is expected. `parity` is that of the mailbox's earlier rounds.
__device__ __forceinline__ void await_mail([[maybe_unused]] long long &box, [[maybe_unused]] int parity) {
#ifdef FUSEC_EMULATOR
  if (threadIdx.x == 0) fusec_emulator::close_round(box);
  fusec_emulator::await_mail(box, parity);
#elif __CUDA_ARCH__ >= 900
  const unsigned address = __cvta_generic_to_shared(&box);
  if (threadIdx.x == 0) asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(address) : "memory");
  for (int is_done = 0; !is_done;)
    asm volatile(
        "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
        : "=r"(is_done)
        : "r"(address), "r"(parity)
        : "memory");
#endif
}
