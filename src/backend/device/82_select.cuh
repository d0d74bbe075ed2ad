// Finds the first k entries of a row without sorting the others.

// A block's shortlist. Entries before `limit` are appended in any order. When it may overflow it is sorted and cut to
// k, which lowers the limit. No two entries are equal, so the result is the same whatever the order was. k is at most
// `Threads * Held`.
template <class Entry, int Threads, int Held, int Stretches> struct Shortlist {
  static constexpr int batch = Threads * Held, most_counted = Threads < 512 ? Threads : 512, most_compared = 96;
  Entry entries[2 * batch], limit;
  int count, stretches[Stretches];
  int bins[Threads + 1], warp_totals[Threads / 32];
  unsigned least, most;

  // Starts from a limit that k threads' first entries pass, and few more. It is found bit by bit.
  __device__ __forceinline__ void start(Entry first, int k) {
    auto key = Entry::last_key;
#pragma unroll 1
    for (auto bit = Entry::sign; bit && k <= Threads; bit /= 2) {
      const int passing = __syncthreads_count(first.key() <= (key ^ bit));
      if (passing >= k) key ^= bit;
      if (passing >= k && passing <= k + k / 8) break;
    }
    restart(Entry::after(key));
  }
  __device__ __forceinline__ void restart(Entry new_limit) {
    __syncthreads();
    if (!threadIdx.x) {
      limit = new_limit;
      count = 0;
    }
    __syncthreads();
  }
  template <int Count> __device__ __forceinline__ void offer(const Entry (&held)[Count], int k) {
    const Entry own_limit = limit;
    int slot = 0;
#pragma unroll
    for (const Entry &entry : held)
      if (entry < own_limit) entries[slot = atomicAdd(&count, 1)] = entry;
    if (__syncthreads_or(slot >= batch)) keep_first(k);
  }
  // Moves the entries into bins of equal width, and gives the places that the bin of `own` has.
  __device__ __forceinline__ void fill_bins(Entry own, bool has_entry, int &first, int &end) {
    const unsigned key = (unsigned)(own.key() >> (Entry::key_bits > 32 ? 32 : 0));
    bins[threadIdx.x] = 0;
    if (!threadIdx.x) least = most = key;
    __syncthreads();
    if (has_entry) atomicMin(&least, key), atomicMax(&most, key);
    __syncthreads();
    const int bin = has_entry ? (key - least) >> (32 - __clz((most - least) / Threads)) : 0;
    const int slot = has_entry ? atomicAdd(&bins[bin], 1) : 0;
    __syncthreads();
    const int in_bin = bins[threadIdx.x], before = sum_before(in_bin, warp_totals);
    bins[threadIdx.x] = before;
    if (threadIdx.x == Threads - 1) bins[Threads] = before + in_bin;
    __syncthreads();
    first = bins[bin];
    end = bins[bin + 1];
    if (has_entry) entries[first + slot] = own;
    __syncthreads();
  }
  // With an entry for each thread at most, its place is the number of entries before it. Of many, it meets only those
  // that are near.
  __device__ __forceinline__ void sort_by_counting(int length) {
    const bool has_entry = (int)threadIdx.x < length;
    Entry own = {};
    if (has_entry) own = entries[threadIdx.x];
    int first = 0, end = length;
    if (length > most_compared) fill_bins(own, has_entry, first, end);
    int place = first;
    if (has_entry) {
#pragma unroll 4
      for (int i = first; i < end; i++) place += entries[i] < own;
    }
    __syncthreads();
    if (has_entry) entries[place] = own;
  }
  // A bitonic network, as in SortTile. Entries past the last would never move, so they need not be there.
  __device__ __forceinline__ void sort_by_network(int length) {
#pragma unroll 1
    for (int run = 1; run < length; run *= 2) {
#pragma unroll 1
      for (int distance = run; distance; distance /= 2) {
#pragma unroll 1
        for (int pair = threadIdx.x;; pair += Threads) {
          const int low = 2 * pair - (pair & (distance - 1)), high = low ^ (distance == run ? 2 * run - 1 : distance);
          if (low >= length) break;
          if (high >= length) continue;
          Entry first = entries[low], second = entries[high];
          put_in_order(first, second);
          entries[low] = first;
          entries[high] = second;
        }
        __syncthreads();
      }
    }
  }
  __device__ __forceinline__ void keep_first(int k) {
    const int length = count;
    if (length <= most_counted)
      sort_by_counting(length);
    else
      sort_by_network(length);
    __syncthreads();
    if (!threadIdx.x) {
      limit = entries[k - 1];
      count = k;
    }
    __syncthreads();
  }
  // The entries so far stood for stretches of the row, each by its first value. Only the k that are left can hold the
  // row's first k, and none of those comes after the last stretch's value.
  __device__ __forceinline__ void open_stretches(int k) {
    for (int i = threadIdx.x; i < k; i += Threads) stretches[i] = (int)entries[i].position();
    restart(Entry::after(entries[k - 1].key()));
  }
};
