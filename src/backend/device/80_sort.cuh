// Stable sorts. A value and its position are packed into one unsigned integer, an entry, so no two entries are equal
// and the order of the integers is the stable order of the values.
//
//   [ key: the value's bits, turned to compare as unsigned | ... | position | whether the value is -0 ]

struct alignas(16) WideBits {
  unsigned long long low, high;

  __device__ __forceinline__ bool operator<(WideBits other) const {
    return high < other.high || (high == other.high && low < other.low);
  }
};

template <bool IsWide> struct KeyWord { using Type = unsigned; };
template <> struct KeyWord<true> { using Type = unsigned long long; };

// `Stored` holds the values exactly. NaN is the largest value, and the two zeros are equal.
template <class Stored, class Bits, bool Falls> struct SortEntry {
  using Key = typename KeyWord<sizeof(Stored) == 8>::Type;
  static constexpr int key_bits = 8 * sizeof(Stored), below_key = 8 * sizeof(Bits) - key_bits;
  static constexpr Key last_key = ~Key(0) >> (8 * sizeof(Key) - key_bits), sign = last_key / 2 + 1;
  Bits bits;

  // An entry that follows all real ones with this key. Those of `last_key` pad a row.
  static __device__ __forceinline__ SortEntry after(Key key) {
    if constexpr (sizeof(Bits) == 16)
      return {{~0ULL, key}};
    else
      return {~(Bits(~key & last_key) << below_key)};
  }
  __device__ __forceinline__ void clear() { *this = after(last_key); }
  __device__ __forceinline__ void set(Computed<Stored> value, long long position, bool is_real_entry = true) {
    const Stored stored = narrow<Stored>(value);
    Key key = 0;
    memcpy(&key, &stored, sizeof stored);
    bool is_negative_zero = false;
    if constexpr (is_real<Computed<Stored>>()) {
      is_negative_zero = key == sign;
      key = value != value ? last_key : key > sign ? key ^ last_key : key | sign;
    } else if constexpr (Stored(-1) < Stored(1)) {
      key ^= sign;
    }
    if constexpr (Falls) key ^= last_key;
    if constexpr (sizeof(Bits) == 16)
      bits = {2ULL * position + is_negative_zero, key};
    else
      bits = Bits(key) << below_key | (2U * (unsigned)position + is_negative_zero);
    if (!is_real_entry) clear();
  }
  __device__ __forceinline__ bool operator<(SortEntry other) const { return bits < other.bits; }
  // Word by word, since a choice between two structs is one between their addresses, and moves them out of the
  // registers.
  __device__ __forceinline__ void replace_if(bool condition, SortEntry other) {
    if constexpr (sizeof(Bits) == 16)
      bits = {choose(condition, other.bits.low, bits.low), choose(condition, other.bits.high, bits.high)};
    else
      bits = choose(condition, other.bits, bits);
  }
  // Becomes an entry of this value if that comes earlier.
  __device__ __forceinline__ void keep_earlier(Computed<Stored> value, bool is_real_entry) {
    SortEntry other;
    other.set(value, 0, is_real_entry);
    replace_if(other.key() < key(), other);
  }
  __device__ __forceinline__ Key key() const {
    if constexpr (sizeof(Bits) == 16)
      return (Key)bits.high;
    else
      return Key(bits >> below_key);
  }
  __device__ __forceinline__ int digit(int pass) const { return int(key() >> 8 * pass) & 255; }
  __device__ __forceinline__ auto tag() const {
    if constexpr (sizeof(Bits) == 16)
      return (long long)bits.low;
    else
      return sizeof(Bits) == 4 ? (unsigned)bits & 0xffff : (unsigned)bits;
  }
  __device__ __forceinline__ auto position() const {
    if constexpr (sizeof(Bits) == 16)
      return tag() >> 1;
    else
      return int(tag() >> 1);
  }
  __device__ __forceinline__ Computed<Stored> value() const {
    Key word = Falls ? key() ^ last_key : key();
    if constexpr (is_real<Computed<Stored>>())
      word = tag() & 1 ? sign : word & sign ? word ^ sign : word ^ last_key;
    else if constexpr (Stored(-1) < Stored(1))
      word ^= sign;
    Stored stored;
    memcpy((void *)&stored, &word, sizeof stored);
    return widen(stored);
  }
};

template <class Entry> __device__ __forceinline__ void put_in_order(Entry &first, Entry &second) {
  const Entry old_first = first;
  const bool swaps = second < first;
  first.replace_if(swaps, second);
  second.replace_if(swaps, old_first);
}

// Short rows side by side in shared memory, each padded to a power of two, and a bitonic network over them. A thread
// holds `Held` neighbours in registers. Each merge of two sorted runs first compares an entry with its mirror image,
// and then with the entries at half, a quarter, ... of a run's length.
template <class Entry, int Threads, int Held> struct SortTile {
  Entry entries[Threads * (Held + 1)]; // with a gap after each thread's, to spread over the banks

  __device__ __forceinline__ Entry &at(int i) { return entries[i + (unsigned)i / Held]; }
  template <class T> __device__ __forceinline__ void put(int i, T value, int position, bool is_real_entry) {
    Entry entry;
    entry.set(value, position, is_real_entry);
    at(i) = entry;
  }

  // Compares the entries whose numbers differ in `Bits`, and then those `Next`, half of that, ... apart.
  template <int Bits, int Next> static __device__ __forceinline__ void compare_in_thread(Entry (&held)[Held]) {
#pragma unroll
    for (int i = 0; i < Held; i++)
      if (i < (i ^ Bits)) put_in_order(held[i], held[i ^ Bits]);
    if constexpr (Next > 0) compare_in_thread<Next, Next / 2>(held);
  }
  template <int Run> static __device__ __forceinline__ void sort_in_thread(Entry (&held)[Held], int width) {
    if (Run >= width) return;
    compare_in_thread<2 * Run - 1, Run / 2>(held);
    if constexpr (2 * Run < Held) sort_in_thread<2 * Run>(held, width);
  }
  // Entry number `i` of the thread whose number differs in these bits.
  template <bool InWarp>
  __device__ __forceinline__ Entry of_partner(const Entry (&held)[Held], int i, int differing_bits) {
    if constexpr (InWarp) {
      unsigned words[sizeof(Entry) / 4];
      memcpy(words, &held[i], sizeof words);
#pragma unroll
      for (unsigned &word : words) word = __shfl_xor_sync(~0u, word, differing_bits);
      Entry entry;
      memcpy(&entry, words, sizeof words);
      return entry;
    } else {
      return entries[(threadIdx.x ^ differing_bits) * (Held + 1) + i];
    }
  }
  template <bool Mirrors, bool InWarp> __device__ __forceinline__ void meet_partner(Entry (&held)[Held], int distance) {
    const int differing_bits = Mirrors ? 2 * distance - 1 : distance;
    const bool is_lower = !(threadIdx.x & distance);
#pragma unroll
    for (int i = 0; i < Held / 2; i++) {
      const int j = Held - 1 - i;
      const Entry first = of_partner<InWarp>(held, Mirrors ? j : i, differing_bits);
      const Entry second = of_partner<InWarp>(held, Mirrors ? i : j, differing_bits);
      held[i].replace_if((first < held[i]) == is_lower, first);
      held[j].replace_if((second < held[j]) == is_lower, second);
    }
  }
  __device__ __forceinline__ void share(const Entry (&held)[Held]) {
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Held; i++) entries[threadIdx.x * (Held + 1) + i] = held[i];
    __syncthreads();
  }
  template <bool Mirrors> __device__ __forceinline__ void compare_across_threads(Entry (&held)[Held], int distance) {
    if (distance < 32) return meet_partner<Mirrors, true>(held, distance);
    share(held);
    meet_partner<Mirrors, false>(held, distance);
  }
  // Sorts each `width` entries. It has a barrier at either end.
  __device__ __forceinline__ void sort(int width) {
    Entry held[Held];
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Held; i++) held[i] = entries[threadIdx.x * (Held + 1) + i];
    sort_in_thread<1>(held, width);
#pragma unroll 1
    for (int run = 1; run * Held < width; run *= 2) {
      compare_across_threads<true>(held, run);
#pragma unroll 1
      for (int distance = run / 2; distance; distance /= 2) compare_across_threads<false>(held, distance);
      compare_in_thread<Held / 2, Held / 4>(held);
    }
    share(held);
  }
};

// What a block counts of its part of a long row, for all passes of a radix sort. After the count of each digit comes a
// summary: the bits that were set in some digit, and above them those that were clear in some.
template <class Entry> struct DigitCounts {
  static constexpr int passes = Entry::key_bits / 8, summary = 256, words = passes * (summary + 1);
  int counts[passes][summary + 1];

  // The grid also clears the words through which the passes' blocks will tell each other their progress.
  __device__ __forceinline__ void start(int *progress, long long progress_words) {
    const long long threads = (long long)gridDim.x * blockDim.x;
    for (long long i = (long long)blockIdx.x * blockDim.x + threadIdx.x; i < progress_words; i += threads)
      progress[i] = 0;
    for (int i = threadIdx.x; i < words; i += blockDim.x) counts[i / (summary + 1)][i % (summary + 1)] = 0;
    __syncthreads();
  }
  // Stores and counts the entries from `first` on. Those of a thread lie a block's threads apart.
  template <int Held>
  __device__ __forceinline__ void add(const Entry (&held)[Held], long long *entries, long long row, int first,
                                      int length) {
#pragma unroll
    for (int i = 0; i < Held; i++) {
      const int position = first + i * blockDim.x + threadIdx.x;
      if (position >= length) continue;
      ((Entry *)entries)[row * length + position] = held[i];
#pragma unroll
      for (int pass = 0; pass < passes; pass++) atomicAdd(&counts[pass][held[i].digit(pass)], 1);
    }
  }
  __device__ __forceinline__ void finish(int *all_counts) {
    __syncthreads();
    for (int i = threadIdx.x; i < passes * 256; i += blockDim.x) {
      const int digit = i % 256, bits = warp_or(counts[i / 256][digit] ? digit | (255 - digit) << 8 : 0);
      if (i % 32 == 0) atomicOr(&counts[i / 256][summary], bits);
    }
    __syncthreads();
    ((DigitCounts *)all_counts)[blockIdx.x].copy(*this);
  }
  __device__ __forceinline__ void copy(const DigitCounts &other) {
    for (int i = threadIdx.x; i < words; i += blockDim.x)
      counts[i / (summary + 1)][i % (summary + 1)] = other.counts[i / (summary + 1)][i % (summary + 1)];
  }
  static __device__ __forceinline__ int warp_or(int bits) {
#pragma unroll
    for (int distance = 16; distance; distance /= 2) bits |= __shfl_xor_sync(~0u, bits, distance);
    return bits;
  }
};

// The sum of `value` in the block's threads before this one. `warp_totals` is in shared memory.
template <int Warps> __device__ __forceinline__ int sum_before(int value, int (&warp_totals)[Warps]) {
  int sum = value;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const int earlier = __shfl_up_sync(~0u, sum, distance);
    sum += (int)threadIdx.x % 32 >= distance ? earlier : 0;
  }
  __syncthreads();
  if (threadIdx.x % 32 == 31) warp_totals[threadIdx.x / 32] = sum;
  __syncthreads();
#pragma unroll
  for (int warp = 0; warp < Warps; warp++) sum += warp < (int)threadIdx.x / 32 ? warp_totals[warp] : 0;
  return sum - value;
}

// The lanes in `equals` share a counter in shared memory, and take its next values in order. A lane with
// none takes nothing. For whole warps.
__device__ __forceinline__ int take_places(int &counter, unsigned equals) {
  const int next = counter, before = __popc(equals & ((1U << threadIdx.x % 32) - 1));
  __syncwarp();
  if (equals && !before) counter = next + __popc(equals);
  __syncwarp();
  return next + before;
}

// One tile of one pass of a radix sort, by 256 threads: as many as a digit has values. The entries lie in two halves of
// the workspace, and each pass moves them to the other.
//
// A digit in which all of a row's keys agree needs no pass. The last launch, which stores the results, takes the
// highest digit that does, so a sort of small integers has one pass however wide their type is.
//
// A tile learns where its entries go from the tiles before it (decoupled look-back). Each publishes one word for each
// digit: 0 while it does not know, then ~(its own count), then 1 + where its last such entry ends in the row. Tiles are
// handed out by a counter, so those that a block waits for have started.
template <class Entry, int Held> struct RadixTile {
  static constexpr int threads = 256, warps = threads / 32, size = threads * Held, passes = Entry::key_bits / 8;
  Entry entries[size];
  int starts[warps][256]; // of each warp's entries with each digit
  int shifts[256];        // from an entry's place in the tile to that in the row
  int summaries[passes], warp_totals[warps];
  int ticket, row, count, pass;
  Entry *target;

  // A bit for each digit in which the row's keys differ.
  __device__ __forceinline__ unsigned differing_digits(const DigitCounts<Entry> *row_counts, int parts) {
    for (int i = threadIdx.x; i < parts * passes; i += threads)
      atomicOr(&summaries[i % passes], row_counts[i / passes].counts[i % passes][DigitCounts<Entry>::summary]);
    __syncthreads();
    unsigned digits = 0;
#pragma unroll
    for (int i = 0; i < passes; i++) digits |= (summaries[i] & summaries[i] >> 8 ? 1U : 0U) << i;
    return digits;
  }
  // How many entries with this digit the warp has met before this one.
  __device__ __forceinline__ int rank_in_warp(int digit) {
    unsigned equals = ~0u;
#pragma unroll
    for (int bit = 1; bit < 256; bit *= 2) {
#ifdef FUSEC_EMULATOR
      const unsigned votes = __ballot_sync(~0u, digit & bit);
      equals &= digit & bit ? votes : ~votes;
#else
      // The compiler would test the bit twice.
      asm volatile("{ .reg .pred p; .reg .b32 v; and.b32 v, %1, %2; setp.ne.u32 p, v, 0; vote.sync.ballot.b32 v, p, -1;"
                   "  @!p not.b32 v, v; and.b32 %0, %0, v; }"
                   : "+r"(equals)
                   : "r"(digit), "r"(bit));
#endif
    }
    return take_places(starts[threadIdx.x / 32][digit], equals);
  }
  // Where the entries of the `tiles` before this one end. `word` is this tile's.
  static __device__ __forceinline__ int look_back(const volatile int *word, int tiles) {
    constexpr int at_once = 4;
    for (int sum = 0, back = 1;;) {
      int words[at_once];
#pragma unroll
      for (int i = 0; i < at_once; i++) words[i] = word[-256 * min(back + i, tiles)];
#pragma unroll
      for (int i = 0; i < at_once; i++) {
        if (words[i] > 0) return sum + words[i] - 1;
        if (!words[i]) break;
        sum += ~words[i];
        back++;
      }
    }
  }
  // Leaves the tile in order of the digit. False if this launch has nothing to do for its row.
  __device__ __forceinline__ bool rank(long long *halves, const int *all_counts, int *progress, int launch, int length,
                                       int parts) {
    const int thread = threadIdx.x, warp = thread / 32, tiles = (length + size - 1) / size;
    progress += launch * (256LL * gridDim.x + 1);
    if (!thread) ticket = atomicAdd(progress, 1);
    if (thread < passes) summaries[thread] = 0;
#pragma unroll
    for (int i = 0; i < warps; i++) starts[i][thread] = 0;
    __syncthreads();
    const int own_row = (unsigned)ticket / tiles, tile = ticket - own_row * tiles, left = length - tile * size;
    const DigitCounts<Entry> *const row_counts = (const DigitCounts<Entry> *)all_counts + (long long)own_row * parts;
    const unsigned digits = differing_digits(row_counts, parts);
    const int highest = 31 - __clz(digits | 1), own_pass = launch == passes - 1 ? highest : launch;
    if (launch < passes - 1 && (launch == highest || !(digits >> launch & 1))) return false;

    const long long half = (long long)(gridDim.x / tiles) * length;
    const bool is_odd = __popc(digits & ((1U << own_pass) - 1)) & 1;
    Entry *const row_start = (Entry *)halves + (long long)own_row * length;
    const Entry *const source = row_start + (is_odd ? half : 0) + tile * size;
    // Where the tile's entries with this thread's digit start in the row. The first tile has that from the counts.
    int before = 0;
    if (!tile) {
#pragma unroll 16
      for (int part = 0; part < parts; part++) before += row_counts[part].counts[own_pass][thread];
      before = sum_before(before, warp_totals);
    }
    Entry held[Held];
    unsigned ranks[Held / 2] = {}; // two in each, to spare registers
#pragma unroll
    for (int i = 0; i < Held; i++) {
      const int place = (warp * Held + i) * 32 + thread % 32;
      held[i].clear();
      if (place < left) held[i] = source[place];
    }
#pragma unroll
    for (int i = 0; i < Held; i++) ranks[i / 2] |= rank_in_warp(held[i].digit(own_pass)) << i % 2 * 16;
    __syncthreads();

    int counts[warps], total = 0;
#pragma unroll
    for (int i = 0; i < warps; i++) total += counts[i] = starts[i][thread];
    volatile int *const word = progress + 1 + 256LL * ticket + thread;
    *word = tile ? ~total : before + total + 1;
    const int first = sum_before(total, warp_totals);
#pragma unroll
    for (int i = 0, start = first; i < warps; start += counts[i++]) starts[i][thread] = start;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < Held; i++)
      entries[starts[warp][held[i].digit(own_pass)] + (ranks[i / 2] >> i % 2 * 16 & 0xffff)] = held[i];
    if (tile) {
      before = look_back(word, tile);
      *word = before + total + 1;
    }
    shifts[thread] = before - first;
    if (!thread) {
      row = own_row;
      count = min(left, size);
      pass = own_pass;
      target = row_start + (is_odd ? 0 : half);
    }
    __syncthreads();
    return true;
  }
  // Where the tile's entry number `i` goes in its row.
  __device__ __forceinline__ int place(int i) const { return i + shifts[entries[i].digit(pass)]; }
  __device__ __forceinline__ void move(long long *halves, const int *all_counts, int *progress, int launch, int length,
                                       int parts) {
    if (!rank(halves, all_counts, progress, launch, length, parts)) return;
    Entry *const row_start = target;
    const int own_count = count, own_pass = pass;
#pragma unroll
    for (int i = threadIdx.x, turn = 0; turn < Held; i += threads, turn++) {
      const Entry entry = entries[i];
      if (i < own_count) row_start[i + shifts[entry.digit(own_pass)]] = entry;
    }
  }
};
