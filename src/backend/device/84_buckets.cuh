// Groups up to a million indices by their key in two launches, where a radix sort and a search would take four or more.
// The keys' low bits name a bucket, so that the frequent ones, which are often neighbours, fall into different ones.
//
//   keys                           5 2 4 5 | 2 1 6 5      two tiles, two buckets
//   each tile, by bucket           2 4 5 5 | 2 6 1 5      the first launch
//   each bucket, by the high bits  2 2 4 6 , 1 5 5 5      the second, which also stores where each key's run lies
//
// Both steps are stable, so each run has its indices in their first order.

// A stable counting sort by a block with one thread for each digit. Each warp takes a stretch of the items, in order,
// and meets them twice: to count them, and then to place them.
template <int Threads> struct CountingSort {
  static constexpr int warps = Threads / 32;
  int places[warps][Threads], warp_totals[warps];

  __device__ __forceinline__ void start() {
#pragma unroll
    for (int warp = 0; warp < warps; warp++) places[warp][threadIdx.x] = 0;
  }
  __device__ __forceinline__ void count(int digit) { atomicAdd(&places[threadIdx.x / 32][digit], 1); }
  // After the counting. The items with this thread's digit go from `first` to below `end`.
  __device__ __forceinline__ void plan(int &first, int &end) {
    __syncthreads();
    int counts[warps], total = 0;
#pragma unroll
    for (int warp = 0; warp < warps; warp++) total += counts[warp] = places[warp][threadIdx.x];
    end = first = sum_before(total, warp_totals);
#pragma unroll
    for (int warp = 0; warp < warps; end += counts[warp++]) places[warp][threadIdx.x] = end;
    __syncthreads();
  }
  // The lanes that have an item with this lane's digit. For whole warps.
  static __device__ __forceinline__ unsigned equals(int digit, bool is_item) {
    unsigned lanes = __ballot_sync(~0u, is_item);
#pragma unroll
    for (int bit = 1; bit < Threads; bit *= 2) {
      const bool is_set = digit & bit;
      lanes &= __ballot_sync(~0u, is_set) ^ (is_set ? 0 : ~0u);
    }
    return is_item ? lanes : 0;
  }
  __device__ __forceinline__ int place(int digit, unsigned equals) {
    return take_places(places[threadIdx.x / 32][digit], equals);
  }
};

// Two numbers in one access, since each scattered access takes a whole sector.
__device__ __forceinline__ void store_pair(int *pairs, int index, int first, int second) {
  ((unsigned long long *)pairs)[index] = (unsigned long long)second << 32 | (unsigned)first;
}

// A tile has `turns` indices for each thread, up to `Held`. An entry has the key's high bits above the index's
// position.
template <int Threads, int Held> struct BucketTile {
  static constexpr int position_bits = 20;
  CountingSort<Threads> sort;
  unsigned items[Threads * Held]; // the keys, and later the entries

  __device__ __forceinline__ void put(int slot, int key) { items[slot] = key; }
  // `starts` gets a row for each tile: where its entries of each bucket start, and those of the last end.
  __device__ __forceinline__ void store(unsigned *entries, int *starts, int length, int buckets, int turns) {
    const int bits = 31 - __clz(buckets), origin = blockIdx.x * Threads * turns;
    const int slot = threadIdx.x / 32 * 32 * turns + threadIdx.x % 32, count = min(length - origin, Threads * turns);
    sort.start();
    __syncthreads();
    unsigned keys[Held], equals[Held];
#pragma unroll
    for (int i = 0; i < Held && i < turns; i++) {
      keys[i] = items[slot + 32 * i];
      equals[i] = sort.equals(keys[i] & (buckets - 1), slot + 32 * i < count);
      if (equals[i]) sort.count(keys[i] & (buckets - 1));
    }
    int first, end;
    sort.plan(first, end);
    if ((int)threadIdx.x <= buckets) starts[blockIdx.x * (buckets + 1) + threadIdx.x] = first;
#pragma unroll
    for (int i = 0; i < Held && i < turns; i++) {
      const int place = sort.place(keys[i] & (buckets - 1), equals[i]);
      if (equals[i]) items[place] = keys[i] >> bits << position_bits | (origin + slot + 32 * i);
    }
    __syncthreads();
    for (int place = threadIdx.x; place < count; place += Threads) entries[origin + place] = items[place];
  }
};

// A block takes one bucket, whose entries lie in a segment of each tile. It has a thread for each tile too.
template <int Threads, int Held> struct BucketRuns {
  static constexpr int position_bits = BucketTile<Threads, Held>::position_bits;
  CountingSort<Threads> sort;
  int firsts[Threads], shifts[Threads]; // a segment's first number in the bucket, and from that to its place in memory
  int origin, count;

  __device__ __forceinline__ void find_segments(const int *starts, int tiles, int turns) {
    const int *const own = starts + threadIdx.x * (gridDim.x + 1) + blockIdx.x;
    const int start = (int)threadIdx.x < tiles ? own[0] : 0, end = (int)threadIdx.x < tiles ? own[1] : 0;
    sort.start();
    const int first = sum_before(end - start, sort.warp_totals), earlier = sum_before(start, sort.warp_totals);
    firsts[threadIdx.x] = first;
    shifts[threadIdx.x] = threadIdx.x * Threads * turns + start - first;
    if (threadIdx.x == Threads - 1) origin = earlier, count = first;
    __syncthreads();
  }
  // Entries number `first`, `first + 32` and so on, or the last one in place of those past it.
  template <int AtOnce>
  __device__ __forceinline__ void load(unsigned (&held)[AtOnce], const unsigned *entries, int first, int tiles) const {
    int numbers[AtOnce], segments[AtOnce] = {};
#pragma unroll
    for (int i = 0; i < AtOnce; i++) numbers[i] = min(first + 32 * i, count - 1);
#pragma unroll 1
    for (int left = tiles; left > 1; left -= left / 2) {
#pragma unroll
      for (int i = 0; i < AtOnce; i++) segments[i] += firsts[segments[i] + left / 2] <= numbers[i] ? left / 2 : 0;
    }
#pragma unroll
    for (int i = 0; i < AtOnce; i++) held[i] = entries[numbers[i] + shifts[segments[i]]];
  }
  template <int AtOnce>
  __device__ __forceinline__ void group(int *sorted, int *bounds, const unsigned *entries, int tiles, int keys) {
    const int share = (count + Threads - 1) / Threads * 32, from = threadIdx.x / 32 * share,
              to = min(from + share, count);
    const int lane = threadIdx.x % 32, bits = 31 - __clz(gridDim.x), key = threadIdx.x << bits | blockIdx.x;
    unsigned held[AtOnce];
#pragma unroll 1
    for (int number = from; number < to; number += 32 * AtOnce) {
      load(held, entries, number + lane, tiles);
#pragma unroll
      for (int i = 0; i < AtOnce; i++)
        if (number + 32 * i + lane < to) sort.count(held[i] >> position_bits);
    }
    int first, end;
    sort.plan(first, end);
    if (key < keys) store_pair(bounds, key, origin + first, origin + end);
#pragma unroll 1
    for (int number = from; number < to; number += 32 * AtOnce) {
      if (share > 32 * AtOnce) load(held, entries, number + lane, tiles);
      unsigned equals[AtOnce];
#pragma unroll
      for (int i = 0; i < AtOnce; i++) equals[i] = sort.equals(held[i] >> position_bits, number + 32 * i + lane < to);
#pragma unroll
      for (int i = 0; i < AtOnce; i++) {
        const int digit = held[i] >> position_bits, place = origin + sort.place(digit, equals[i]);
        if (equals[i]) store_pair(sorted, place, digit << bits | blockIdx.x, held[i] & ((1 << position_bits) - 1));
      }
    }
  }
  // `sorted` gets each index's key and position, and `bounds` the start and the end of each run. The indices that are
  // out of range have the key `keys`.
  __device__ __forceinline__ void store(int *sorted, int *bounds, const unsigned *entries, const int *starts,
                                        int length, int keys, int turns) {
    const int tiles = (length + Threads * turns - 1) / (Threads * turns);
    find_segments(starts, tiles, turns);
    if (count <= Threads)
      group<1>(sorted, bounds, entries, tiles, keys);
    else
      group<5>(sorted, bounds, entries, tiles, keys);
  }
};
