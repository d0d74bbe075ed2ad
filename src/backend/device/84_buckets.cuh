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
  // For whole warps. The digits are below `digits`.
  __device__ __forceinline__ int place(int digit, int digits, bool is_item) {
    unsigned equals = __ballot_sync(~0u, is_item);
#pragma unroll 1
    for (int bit = 1; bit < digits; bit *= 2) equals &= lanes_that_agree(digit, bit);
    return take_places(places[threadIdx.x / 32][digit], equals, is_item);
  }
};

// An entry has the key's high bits above the index's position.
template <int Threads, int Held> struct BucketTile {
  static constexpr int size = Threads * Held, position_bits = 20;
  CountingSort<Threads> sort;
  int keys[size];

  __device__ __forceinline__ void put(int slot, int key) { keys[slot] = key; }
  // `starts` gets a row for each tile: where its entries of each bucket start, and those of the last end.
  __device__ __forceinline__ void store(unsigned *entries, int *starts, int length, int buckets) {
    const int bits = 31 - __clz(buckets), origin = blockIdx.x * size,
              slot = threadIdx.x / 32 * 32 * Held + threadIdx.x % 32;
    sort.start();
    __syncthreads();
    int held[Held], first, end;
#pragma unroll
    for (int i = 0; i < Held; i++) {
      held[i] = keys[slot + 32 * i];
      if (origin + slot + 32 * i < length) sort.count(held[i] & (buckets - 1));
    }
    sort.plan(first, end);
    if ((int)threadIdx.x <= buckets) starts[blockIdx.x * (buckets + 1) + threadIdx.x] = first;
#pragma unroll
    for (int i = 0; i < Held; i++) {
      const int position = origin + slot + 32 * i;
      const int place = sort.place(held[i] & (buckets - 1), buckets, position < length);
      if (position < length) entries[origin + place] = (unsigned)(held[i] >> bits) << position_bits | position;
    }
  }
};

// A block takes one bucket, whose entries lie in a segment of each tile. It has a thread for each tile too.
template <int Threads, int Held> struct BucketRuns {
  using Tile = BucketTile<Threads, Held>;
  static constexpr int at_once = 4;
  CountingSort<Threads> sort;
  int firsts[Threads], shifts[Threads]; // a segment's first number in the bucket, and from that to its place in memory
  int origin, count;

  // Entries number `first`, `first + 32` and so on, or the last one in place of those past it.
  __device__ __forceinline__ void load(unsigned (&held)[at_once], const unsigned *entries, int first, int tiles) const {
    int numbers[at_once], segments[at_once] = {};
#pragma unroll
    for (int i = 0; i < at_once; i++) numbers[i] = min(first + 32 * i, count - 1);
#pragma unroll 1
    for (int left = tiles; left > 1; left -= left / 2) {
#pragma unroll
      for (int i = 0; i < at_once; i++) segments[i] += firsts[segments[i] + left / 2] <= numbers[i] ? left / 2 : 0;
    }
#pragma unroll
    for (int i = 0; i < at_once; i++) held[i] = entries[numbers[i] + shifts[segments[i]]];
  }
  __device__ __forceinline__ void find_segments(const int *starts, int tiles, int buckets) {
    const int *const own = starts + threadIdx.x * (buckets + 1) + blockIdx.x;
    const int start = (int)threadIdx.x < tiles ? own[0] : 0, end = (int)threadIdx.x < tiles ? own[1] : 0;
    const int first = sum_before(end - start, sort.warp_totals), earlier = sum_before(start, sort.warp_totals);
    firsts[threadIdx.x] = first;
    shifts[threadIdx.x] = threadIdx.x * Tile::size + start - first;
    if (threadIdx.x == Threads - 1) origin = earlier, count = first;
    __syncthreads();
  }
  // Each of the keys below `keys` gets two `bounds`. The indices that are out of range have the key `keys`.
  __device__ __forceinline__ void store(int *sorted, int *order, int *bounds, const unsigned *entries,
                                        const int *starts, int length, int keys) {
    const int tiles = (length + Tile::size - 1) / Tile::size, lane = threadIdx.x % 32, bits = 31 - __clz(gridDim.x);
    sort.start();
    find_segments(starts, tiles, gridDim.x);
    const int share = (count + Threads - 1) / Threads * 32, from = threadIdx.x / 32 * share;
    const int to = min(from + share, count), key = threadIdx.x << bits | blockIdx.x;
    unsigned held[at_once];
#pragma unroll 1
    for (int number = from; number < to; number += 32 * at_once) {
      load(held, entries, number + lane, tiles);
#pragma unroll
      for (int i = 0; i < at_once; i++)
        if (number + 32 * i + lane < to) sort.count(held[i] >> Tile::position_bits);
    }
    int first, end;
    sort.plan(first, end);
    if (key < keys) bounds[2 * key] = origin + first, bounds[2 * key + 1] = origin + end;
#pragma unroll 1
    for (int number = from; number < to; number += 32 * at_once) {
      if (share > 32 * at_once) load(held, entries, number + lane, tiles);
#pragma unroll
      for (int i = 0; i < at_once; i++) {
        if (number + 32 * i >= to) break;
        const bool is_item = number + 32 * i + lane < to;
        const int digit = held[i] >> Tile::position_bits;
        const int place = origin + sort.place(digit, (keys >> bits) + 1, is_item);
        if (!is_item) continue;
        sorted[place] = digit << bits | blockIdx.x;
        order[place] = held[i] & ((1 << Tile::position_bits) - 1);
      }
    }
  }
};
