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

// Counts how often each key occurs. Integer atomics give the same sums in any order. Each key below `Bins` has a
// counter in the block's dynamic shared memory. Of the others, the first that a block meets for each of its slots is
// counted there, so a frequent key still costs one atomic in global memory for each block.
template <int Slots, int Bins> struct KeyCounts {
  int owners[Slots], counts[Slots];

  static __device__ __forceinline__ int *bins() { return (int *)dynamic_shared(); }
  __device__ __forceinline__ void start(int keys) {
    for (int key = threadIdx.x; key < min(keys, Bins); key += blockDim.x) bins()[key] = 0;
    for (int slot = threadIdx.x; slot < Slots; slot += blockDim.x) {
      owners[slot] = -1;
      counts[slot] = 0;
    }
    __syncthreads();
  }
  __device__ __forceinline__ void add_to_slot(int key, int *totals) {
    const int slot = key & (Slots - 1);
    int owner = *(volatile int *)&owners[slot];
    if (owner < 0) owner = atomicCAS(&owners[slot], -1, key);
    if (owner < 0 || owner == key)
      atomicAdd(&counts[slot], 1);
    else
      atomicAdd(&totals[key], 1);
  }
  // Keys from `keys` on are left out.
  template <class Entry, int Held>
  __device__ __forceinline__ void add(const Entry (&held)[Held], int *totals, long long row, int keys) {
#pragma unroll
    for (const Entry &entry : held) {
      const int key = entry.value();
      if (key < min(keys, Bins))
        atomicAdd(&bins()[key], 1);
      else if (key < keys)
        add_to_slot(key, totals + row * keys);
    }
  }
  __device__ __forceinline__ void finish(int *totals, long long row, int keys) {
    __syncthreads();
    for (int key = threadIdx.x; key < min(keys, Bins); key += blockDim.x)
      if (bins()[key]) atomicAdd(&totals[row * keys + key], bins()[key]);
    for (int slot = threadIdx.x; slot < Slots; slot += blockDim.x)
      if (counts[slot]) atomicAdd(&totals[row * keys + owners[slot]], counts[slot]);
  }
};
