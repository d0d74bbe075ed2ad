// Tiles in shared memory, and the copies that fill them. A place there is a number of bytes from its start.
//
// An operand's tile is cut into panels of 128 bytes a row. In row r, 16-byte chunk c lies at place c ^ r % 8, so that
// eight rows of one chunk meet no bank twice. The copy engine and the tensor cores know this swizzle.

__device__ __forceinline__ char *tile_memory(int at) {
#ifdef FUSEC_EMULATOR
  return fusec_emulator::in_dynamic_shared(at);
#else
  extern __shared__ __align__(1024) char tile_bytes[];
  return tile_bytes + at;
#endif
}

#ifndef FUSEC_EMULATOR
__device__ __forceinline__ unsigned shared_address(int at) { return __cvta_generic_to_shared(tile_memory(0)) + at; }
#endif

__device__ __forceinline__ int swizzled(int at, int chunk, int row) { return at + 16 * (chunk ^ row); }

#ifndef FUSEC_EMULATOR
__device__ __forceinline__ unsigned long long evict_first_policy() {
  unsigned long long policy;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(policy));
  return policy;
}
#endif

// Starts to copy 16 bytes, or zeros where they are not wanted. With `IsStreamed`, L2 need not keep them.
template <bool IsStreamed = false> __device__ __forceinline__ void copy_chunk(int at, const void *source, bool wanted) {
#ifdef FUSEC_EMULATOR
  fusec_emulator::copy_chunk(tile_memory(at), source, wanted);
#else
  if constexpr (IsStreamed) {
    // ptxas before 13.4 makes an illegal instruction of a hint and an address that ends in a uniform addend.
    // threadIdx.z is 0, which it cannot know.
    asm volatile("cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, %2, %3;" ::"r"(shared_address(at) |
                                                                                                   threadIdx.z),
                 "l"(source), "r"(wanted ? 16 : 0), "l"(evict_first_policy()));
  } else {
    asm volatile("cp.async.cg.shared.global.L2::256B [%0], [%1], 16, %2;" ::"r"(shared_address(at)), "l"(source),
                 "r"(wanted ? 16 : 0));
  }
#endif
}

// Stores 16 bytes, or zeros where they are not wanted.
template <class T> __device__ __forceinline__ void store_chunk(int at, const Computed<T> *values, bool wanted) {
  Piece<16> chunk;
#pragma unroll
  for (int i = 0; i < 4; i++) chunk.words[i] = choose(wanted, pack<T>(values + i * 4 / sizeof(T)), 0u);
  *piece_at<16 / sizeof(T)>((T *)tile_memory(at)) = chunk;
}

// The chunks that this thread has started to copy become a group.
__device__ __forceinline__ void commit_chunks() {
#ifdef FUSEC_EMULATOR
  fusec_emulator::commit_chunks();
#else
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all groups but the latest `Pending`.
template <int Pending> __device__ __forceinline__ void await_chunks() {
#ifdef FUSEC_EMULATOR
  fusec_emulator::await_chunks(Pending);
#else
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
#endif
}

template <class T> __device__ __forceinline__ Computed<T> staged(int at) {
  return fetch((const T *)tile_memory(at), 0);
}

// One of two neighbours, which one access takes. The compiler merges the calls for both.
template <class T> __device__ __forceinline__ Computed<T> staged_of_pair(int at, int which) {
  Vector<T, 2> pair = {};
  load<2>(pair, 0, (const T *)tile_memory(at));
  return pair[which];
}

// The end of each group of rows lies in `ends`. A last group takes the rows past them all. This is a warp's walk over
// the groups' tiles, 32 groups at a time. It gives their number, and leaves where `tile` is among them.
template <int Rows, class End, class Index>
__device__ __forceinline__ Index walk_groups(const End *ends, Index groups, Index rows, Index tile, Index *place) {
  const int lane = threadIdx.x % 32;
  Index tiles_before = 0, rows_before = 0;
  for (Index first = 0; first <= groups; first += 32) {
    Index end = first + lane < groups ? (Index)min(max((long long)ends[first + lane], 0LL), (long long)rows) : rows;
    end = max(end, rows_before);
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) end = max(end, __shfl_up_sync(~0u, end, distance));
    const Index below = __shfl_up_sync(~0u, end, 1), start = lane ? below : rows_before;
    const Index tiles = (end - start + Rows - 1) / Rows;
    Index through = tiles;
#pragma unroll
    for (int distance = 1; distance < 32; distance *= 2) {
      const Index earlier = __shfl_up_sync(~0u, through, distance);
      through += lane >= distance ? earlier : 0;
    }
    through += tiles_before;
    if (const unsigned holders = __ballot_sync(~0u, place && tile < through)) {
      const int holder = __ffs(holders) - 1;
      place[0] = first + holder;
      place[1] = __shfl_sync(~0u, start + (tile - (through - tiles)) * Rows, holder);
      place[2] = __shfl_sync(~0u, end, holder);
      break;
    }
    tiles_before = __shfl_sync(~0u, through, 31);
    rows_before = __shfl_sync(~0u, end, 31);
  }
  return tiles_before;
}

template <int Rows, class End, class Index>
__device__ __forceinline__ void count_group_tiles(Index &tiles, const End *ends, long long groups, long long rows) {
  tiles = walk_groups<Rows, End, Index>(ends, groups, rows, 0, nullptr);
}

// Leaves the tile's group, its first row, and the group's end.
template <int Rows, class End, class Index>
__device__ __forceinline__ void find_group(Index (&place)[3], const End *ends, long long groups, long long rows,
                                           long long tile) {
  walk_groups<Rows, End, Index>(ends, groups, rows, tile, place);
}

// The first step from this one on that the table does not mark as empty, or else the end or more. For a whole warp.
__device__ __forceinline__ int next_live_step(const unsigned char *table, int step, int end) {
  for (; step < end; step += 32) {
    const int own = step + threadIdx.x % 32;
    if (const unsigned live = __ballot_sync(~0u, own < end && table[own])) return step + __ffs(live) - 1;
  }
  return step;
}

// Leaves every lane with the least of the warp's first values, and the greatest of its second.
template <class T> __device__ __forceinline__ void span_warp(T &least, T &greatest) {
#ifndef FUSEC_EMULATOR
  if constexpr (sizeof(T) == 4) {
    least = __reduce_min_sync(~0u, least);
    greatest = __reduce_max_sync(~0u, greatest);
  } else
#endif
    for (int bit = 1; bit < 32; bit *= 2) {
      least = min(least, __shfl_xor_sync(~0u, least, bit));
      greatest = max(greatest, __shfl_xor_sync(~0u, greatest, bit));
    }
}
