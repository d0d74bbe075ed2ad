// Products of a warpgroup, four warps that take 64 rows together. They run in the background, and need sm_90a.

// One instruction. The compiler prints those that a file needs, since each has its own list of registers.
template <class T, int Columns, bool HasLeftInRegisters> struct Wgmma {
#ifdef FUSEC_EMULATOR
  template <bool IsLeftTransposed, bool IsRightTransposed, class Left>
  static void start(Computed<T> *sums, Left left, unsigned long long right, int adds) {
    fusec_emulator::wgmma<sizeof(T), Computed<T>, unpack<T>>(sums, Columns, left, right, IsLeftTransposed,
                                                             IsRightTransposed, adds);
  }
#endif
};

// One step of 32 bytes of depth in a tile of `Lines` lines, from a row on. Eight lines are 1,024 bytes apart, and only
// a transposed tile is told how far apart its panels are.
template <int Lines, bool IsTransposed>
__device__ __forceinline__ unsigned long long describe_tile(int tile, int first_row, int step) {
#ifndef FUSEC_EMULATOR
  tile = shared_address(tile) & 0x3ffff;
#endif
  const int start = (unsigned)(tile + first_row * (IsTransposed ? 2 * Lines : 128)) >> 4;
  const int skipped = IsTransposed ? step * 128 : step / 4 * Lines * 8 + step % 4 * 2;
  const unsigned low = start + (skipped | (IsTransposed ? Lines * 8 : 1) << 16);
  return 0x4000004000000000ull | low;
}

// Keeps the compiler from moving a use of these registers across a wait or a fence.
template <class T, int Blocks, int Count>
__device__ __forceinline__ void pin([[maybe_unused]] T (&values)[Blocks][Count]) {
#ifndef FUSEC_EMULATOR
#pragma unroll
  for (int i = 0; i < Blocks * Count; i++) {
    if constexpr (IsSame<T, float>::value)
      asm volatile("" : "+f"(values[i / Count][i % Count])::"memory");
    else
      asm volatile("" : "+r"(values[i / Count][i % Count])::"memory");
  }
#endif
}

// Orders what this thread has written to registers before the products that it starts next.
__device__ __forceinline__ void begin_products() {
#ifndef FUSEC_EMULATOR
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#endif
}

template <class T, int LeftLines, bool IsLeftTransposed, int Lines, bool IsTransposed, int Blocks, int Count>
__device__ __forceinline__ void multiply_tiles(Computed<T> (&sums)[Blocks][Count], int left, int first_row, int right,
                                               int step, bool adds) {
#pragma unroll
  for (int m = 0; m < Blocks; m++)
    Wgmma<T, 2 * Count, false>::template start<IsLeftTransposed, IsTransposed>(
        sums[m], describe_tile<LeftLines, IsLeftTransposed>(left, first_row + 64 * m, step),
        describe_tile<Lines, IsTransposed>(right, 0, step), adds);
}

template <class T, int Lines, bool IsTransposed, int Blocks, int Count, int Words>
__device__ __forceinline__ void multiply_fragments(Computed<T> (&sums)[Blocks][Count], const int (&left)[Blocks][Words],
                                                   int first_word, int right, int step, bool adds) {
#pragma unroll
  for (int m = 0; m < Blocks; m++)
    Wgmma<T, 2 * Count, true>::template start<false, IsTransposed>(
        sums[m], &left[m][first_word], describe_tile<Lines, IsTransposed>(right, 0, step), adds);
}

// The products that have been started become a group.
__device__ __forceinline__ void commit_products() {
#ifdef FUSEC_EMULATOR
  fusec_emulator::commit_products();
#else
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
#endif
}

// Waits for all groups but the latest `Pending`.
template <int Pending> __device__ __forceinline__ void await_products() {
#ifdef FUSEC_EMULATOR
  fusec_emulator::await_products(Pending);
#else
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
#endif
}

// Warpgroups take turns at the tensor cores, so that one's elementwise work runs under another's products. Left alone,
// they would do each at the same time. Barrier 1 + g is that of warpgroup g.
__device__ __forceinline__ void await_turn([[maybe_unused]] int group) {
#ifdef FUSEC_EMULATOR
  fusec_emulator::meet_at_barrier(1 + group, 256, /*waits=*/true);
#else
  asm volatile("bar.sync %0, 256;" ::"r"(1 + group) : "memory");
#endif
}

__device__ __forceinline__ void give_turn([[maybe_unused]] int group) {
#ifdef FUSEC_EMULATOR
  fusec_emulator::meet_at_barrier(1 + group, 256, /*waits=*/false);
#else
  asm volatile("bar.arrive %0, 256;" ::"r"(1 + group) : "memory");
#endif
}
