// What a scatter needs to know of its indices.

// How many of the sorted keys are below `key`.
template <class T> __device__ __forceinline__ int count_below(const T *keys, int length, long long key) {
  int below = 0;
#pragma unroll 1
  while (length > 0) {
    const int half = length / 2;
    const bool is_below = fetch(keys, below + half) < key;
    below += is_below ? half + 1 : 0;
    length = is_below ? length - half - 1 : half;
  }
  return below;
}

// Counts how often each key occurs. Integer atomics give the same sums in any order. The first key that a block meets
// for each of its slots is counted there, so a frequent key costs one atomic in global memory for each block.
template <int Slots> struct KeyCounts {
  int owners[Slots], counts[Slots];

  __device__ __forceinline__ void start() {
    for (int slot = threadIdx.x; slot < Slots; slot += blockDim.x) {
      owners[slot] = -1;
      counts[slot] = 0;
    }
    __syncthreads();
  }
  // Keys from `keys` on are left out.
  template <class Entry, int Held>
  __device__ __forceinline__ void add(const Entry (&held)[Held], int *totals, long long row, int keys) {
#pragma unroll
    for (const Entry &entry : held) {
      const int key = entry.value(), slot = key & (Slots - 1);
      if (key >= keys) continue;
      int owner = *(volatile int *)&owners[slot];
      if (owner < 0) owner = atomicCAS(&owners[slot], -1, key);
      if (owner < 0 || owner == key)
        atomicAdd(&counts[slot], 1);
      else
        atomicAdd(&totals[row * keys + key], 1);
    }
  }
  __device__ __forceinline__ void finish(int *totals, long long row, int keys) {
    __syncthreads();
    for (int slot = threadIdx.x; slot < Slots; slot += blockDim.x)
      if (counts[slot]) atomicAdd(&totals[row * keys + owners[slot]], counts[slot]);
  }
};
