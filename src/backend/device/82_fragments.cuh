// Fragments: a warp's part of a matrix, in registers. Of 16 rows, lane l holds rows l / 4 and l / 4 + 8, and of every
// 8 columns the two from l % 4 * 2. Element 4 * n + 2 * h + e of its array is column 8 * n + l % 4 * 2 + e of the h-th
// of those rows. Packed in pairs, the sums of one product are thus already the left operand of another.

template <class T, int Blocks, int Count> __device__ __forceinline__ void clear(T (&sums)[Blocks][Count]) {
#pragma unroll
  for (int i = 0; i < Blocks * Count; i++) sums[i / Count][i % Count] = 0;
}

template <class A, class B> struct IsSame { static constexpr bool value = false; };
template <class A> struct IsSame<A, A> { static constexpr bool value = true; };

template <class T> __device__ __forceinline__ int pack_pair(float low, float high) { return T::encode(low, high); }

// a * b + c on two pairs of 16-bit floats, rounded once.
template <class T> __device__ __forceinline__ int packed_fma(int a, int b, int c) {
#ifdef FUSEC_EMULATOR
  const auto half = [=](int i) { return fmaf(T::decode(a, i), T::decode(b, i), T::decode(c, i)); };
  a = T::encode(half(0), half(1));
#else
  if constexpr (IsSame<T, bf16>::value)
    asm("fma.rn.bf16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
  else
    asm("fma.rn.f16x2 %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
#endif
  return a;
}

// (bits & mask) | ones. Written as one instruction, which the compiler would make two.
__device__ __forceinline__ int masked_or(int bits, int mask, int ones) {
#ifdef FUSEC_EMULATOR
  bits = (bits & mask) | ones;
#else
  asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(ones));
#endif
  return bits;
}

// Loads 16 rows and 32 bytes of depth from a tile of `Lines` lines, as four blocks of 8 rows and 16 bytes. A left
// operand wants them down and then across, and a right one across and then down. `IsTransposed` says that a line of the
// tile holds one depth, not one row.
template <int Lines, bool IsTransposed, bool IsLeft>
__device__ __forceinline__ void load_blocks(int *words, int tile, int first_row, int step) {
  const int lane = threadIdx.x % 32, down = IsLeft ? lane / 8 % 2 : lane / 16,
            across = IsLeft ? lane / 16 : lane / 8 % 2;
  const int line = IsTransposed ? 16 * step + 8 * across + lane % 8 : (first_row + 8 * down + lane % 8) % Lines;
  const unsigned chunk = IsTransposed ? first_row / 8 + down : 2 * step + across;
  const int at = swizzled(tile + (chunk / 8 * Lines + line) * 128, chunk % 8, lane % 8);
#ifdef FUSEC_EMULATOR
  fusec_emulator::load_matrices(words, tile_memory(at), IsTransposed);
#else
  if constexpr (IsTransposed)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(at)));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(shared_address(at)));
#endif
}

template <int Lines, bool IsTransposed, int Blocks>
__device__ __forceinline__ void load_left(int (&words)[Blocks][4], int tile, int first_row, int step) {
#pragma unroll
  for (int m = 0; m < Blocks; m++) load_blocks<Lines, IsTransposed, true>(words[m], tile, first_row + 16 * m, step);
}

#define MMA(shape_and_types, sum)                                                                                      \
  asm("mma.sync.aligned." shape_and_types " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"           \
      : sum(sums[0]), sum(sums[1]), sum(sums[2]), sum(sums[3])                                                         \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right[0]), "r"(right[1]))

// Adds a product of 16 rows, 8 columns and 32 bytes of depth.
template <class T> __device__ __forceinline__ void mma(Computed<T> *sums, const int *left, const int *right) {
#ifdef FUSEC_EMULATOR
  fusec_emulator::mma<sizeof(T)>(sums, left, right, unpack<T>);
#else
  if constexpr (IsSame<T, bf16>::value)
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  else if constexpr (IsSame<T, f16>::value)
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  else if constexpr (IsSame<T, f8e4m3>::value)
    MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  else if constexpr (IsSame<T, f8e5m2>::value)
    MMA("m16n8k32.row.col.f32.e5m2.e5m2.f32", "+f");
  else
    MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
#endif
}

// Adds one step of 32 bytes of depth. The left operand starts at word `first_word`, and the right one is a tile.
template <class T, int Lines, bool IsTransposed, int Blocks, int Count, int Words>
__device__ __forceinline__ void multiply_in_warp(Computed<T> (&sums)[Blocks][Count], const int (&left)[Blocks][Words],
                                                 int first_word, int tile, int first_column, int step) {
#pragma unroll
  for (int i = 0; i < Count; i += 8) {
    int right[4];
    load_blocks<Lines, IsTransposed, false>(right, tile, first_column + 2 * i, step);
#pragma unroll
    for (int m = 0; m < Blocks; m++) {
      mma<T>(&sums[m][i], &left[m][first_word], right);
      if constexpr (Count > 4) mma<T>(&sums[m][i + 4], &left[m][first_word], right + 2);
    }
  }
}

// Loads a vector that no cache need keep. L2 fetches all of the 256 bytes around it, which the neighbouring warps need.
template <class T, int Length> __device__ __forceinline__ void load_once(Vector<T, Length> &vector, const T *address) {
#ifdef FUSEC_EMULATOR
  load<Length>(vector, 0, address);
#else
  asm volatile("ld.global.L1::no_allocate.L2::cache_hint.L2::256B.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(vector.words[0]), "=r"(vector.words[1]), "=r"(vector.words[2]), "=r"(vector.words[3])
               : "l"(address), "l"(evict_first_policy()));
#endif
}

// Adds the products of a thread's rows and columns, each of which it has as pairs along the depth.
template <class T, int Blocks, int Count, int Pairs>
__device__ __forceinline__ void multiply_runs(float (&sums)[Blocks][Count], const int (&left)[2 * Blocks][Pairs],
                                              const int (&right)[Count / 4][Pairs]) {
#pragma unroll
  for (int i = 0; i < Pairs; i += 2) {
#pragma unroll
    for (int m = 0; m < Blocks; m++) {
      const int words[] = {left[2 * m][i], left[2 * m + 1][i], left[2 * m][i + 1], left[2 * m + 1][i + 1]};
#pragma unroll
      for (int n = 0; n < Count / 4; n++) mma<T>(&sums[m][4 * n], words, &right[n][i]);
    }
  }
}

// Where a lane keeps four of a warp's sums. The lanes lie side by side, so they meet no bank twice.
template <int Count> __device__ __forceinline__ float *shared_sums(int at, int warp, int first) {
  return (float *)tile_memory(at + (warp * Count + first) * 128 + threadIdx.x % 32 * 16);
}

template <int Blocks, int Count>
__device__ __forceinline__ void share_sums(float (&sums)[Blocks][Count], int at, int warp) {
#pragma unroll
  for (int i = 0; i < Blocks * Count; i += 4)
    store<4>(shared_sums<Blocks * Count>(at, warp, i), sums[i / Count], i % Count);
}

template <int Warps, int Blocks, int Count>
__device__ __forceinline__ void add_shared_sums(float (&sums)[Blocks][Count], int at) {
#pragma unroll
  for (int i = 0; i < Blocks * Count; i += 4) {
#pragma unroll
    for (int warp = 1; warp < Warps; warp++) {
      Vector<float, 4> others = {};
      load<4>(others, 0, shared_sums<Blocks * Count>(at, warp, i));
#pragma unroll
      for (int e = 0; e < 4; e++) sums[i / Count][i % Count + e] += others[e];
    }
  }
}

// A row's weights are 2 ** (scale * (logit - base)). The base is raised to the row's peak only once that is 8 bits
// above it, which few steps see. What was summed before must then be multiplied by the row's repair.
template <int Blocks>
__device__ __forceinline__ void raise_bases(Max<float> (&bases)[Blocks][2], Max<float> (&peaks)[Blocks][2],
                                            float (&repairs)[Blocks][2], float scale, float headroom) {
#pragma unroll
  for (int row = 0; row < 2 * Blocks; row++) {
    Max<float> &peak = peaks[row / 2][row % 2];
    float &base = bases[row / 2][row % 2].value;
    peak.merge_lanes(1, 4);
    const float excess = mul(peak.value - base, scale);
    repairs[row / 2][row % 2] = excess > headroom ? ex2(-excess) : 1.0f;
    base = excess > headroom ? peak.value : base;
  }
}

// Takes a step's logits into each thread's own peaks, and says whether the warp has raised a base.
template <int Blocks, int Count>
__device__ __forceinline__ void follow_peaks(bool &is_raised, const float (&logits)[Blocks][Count],
                                             Max<float> (&bases)[Blocks][2], Max<float> (&peaks)[Blocks][2],
                                             float (&repairs)[Blocks][2], float scale) {
  constexpr float headroom = 8;
  bool is_above = false;
#pragma unroll
  for (int row = 0; row < 2 * Blocks; row++) {
    const int m = row / 2, h = row % 2;
    // Two chains, since each maximum waits for the one before.
    Max<float> odd = {logits[m][2 * h + 1]};
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      peaks[m][h].add(logits[m][i + 2 * h]);
      if (i) odd.add(logits[m][i + 2 * h + 1]);
    }
    peaks[m][h].merge(odd);
    is_above |= mul(peaks[m][h].value - bases[m][h].value, scale) > headroom;
  }
  is_raised = __any_sync(~0u, is_above);
  if (is_raised) raise_bases(bases, peaks, repairs, scale, headroom);
}

// Turns logits into their weights.
template <int Blocks, int Count>
__device__ __forceinline__ void weigh(float (&logits)[Blocks][Count], const Max<float> (&bases)[Blocks][2],
                                      float scale) {
  float offsets[Blocks][2];
  bool is_huge = false;
#pragma unroll
  for (int row = 0; row < 2 * Blocks; row++) {
    const float base = bases[row / 2][row % 2].value;
    offsets[row / 2][row % 2] = base == -infinity() ? 0.0f : base;
    is_huge |= fabsf(mul(offsets[row / 2][row % 2], scale)) > 256.0f;
  }
  // One instruction scales and subtracts, unless the scaled base would lose too much to rounding.
  if (is_huge) {
#pragma unroll
    for (int i = 0; i < Blocks * Count; i++) logits[i / Count][i % Count] -= offsets[i / Count][i / 2 % 2];
    clear(offsets);
  }
#pragma unroll
  for (int i = 0; i < Blocks * Count; i++) {
    float &logit = logits[i / Count][i % Count];
    logit = ex2(fmaf(logit, scale, mul(offsets[i / Count][i / 2 % 2], -scale)));
  }
}

template <int Blocks, int Count>
__device__ __forceinline__ void repair(float (&sums)[Blocks][Count], const float (&repairs)[Blocks][2]) {
#pragma unroll
  for (int i = 0; i < Blocks * Count; i++) sums[i / Count][i % Count] *= repairs[i / Count][i / 2 % 2];
}
template <int Blocks>
__device__ __forceinline__ void repair(Sum<float> (&sums)[Blocks][2], const float (&repairs)[Blocks][2]) {
#pragma unroll
  for (int i = 0; i < 2 * Blocks; i++) sums[i / 2][i % 2].value *= repairs[i / 2][i % 2];
}
