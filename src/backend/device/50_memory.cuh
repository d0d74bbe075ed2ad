// Moves vectors between memory and registers.

// What one instruction moves.
template <int Bytes> struct alignas(Bytes) Piece { unsigned words[Bytes / 4]; };
template <> struct Piece<2> { unsigned short words[1]; };
template <> struct Piece<1> { unsigned char words[1]; };

template <int Width, class T> __device__ __forceinline__ Piece<Width * sizeof(T)> *piece_at(const T *address) {
#ifdef FUSEC_EMULATOR
  fusec_emulator::check_alignment(address, Width * sizeof(T));
#endif
  return (Piece<Width * sizeof(T)> *)address;
}

// Elements as they lay in memory. Reading one widens it.
template <class T, int Length> struct Vector {
  unsigned words[(Length * sizeof(T) + 3) / 4];

  __device__ __forceinline__ Computed<T> operator[](int i) const {
    if constexpr (sizeof(T) < 4) {
      return unpack<T>(words[i * sizeof(T) / 4], i % (4 / sizeof(T)));
    } else {
      T element;
      memcpy(&element, &words[i * sizeof(T) / 4], sizeof(T));
      return element;
    }
  }
};

// Computes both sides. `?:` may branch, or choose between two arrays' addresses, which moves them out of the registers.
template <class T> __device__ __forceinline__ T choose(bool condition, T a, T b) { return condition ? a : b; }

// One element, widened, or 0 where it is not wanted.
template <class T> __device__ __forceinline__ Computed<T> fetch(const T *tensor, long long offset, bool wanted = true) {
  T element = {};
  if (wanted) element = *(const T *)piece_at<1>(tensor + offset);
  return widen(element);
}

// Fills `Width` elements, from `place` on, that are still zero.
template <int Width, class T, int Length>
__device__ __forceinline__ void load(Vector<T, Length> &vector, int place, const T *address) {
  const auto piece = *piece_at<Width>(address);
  const int byte = place * sizeof(T);
  if constexpr (sizeof(piece) >= 4 || Width == Length) {
#pragma unroll
    for (unsigned i = 0; i < (sizeof(piece) + 3) / 4; i++) vector.words[byte / 4 + i] = piece.words[i];
  } else {
    vector.words[byte / 4] |= (unsigned)piece.words[0] << byte % 4 * 8;
  }
}

// Loads 16 bytes that L2 should evict first, if `passes`.
template <int Width, class T, int Length>
__device__ __forceinline__ void load_evict_first(Vector<T, Length> &vector, int place, const T *address,
                                                 [[maybe_unused]] bool passes) {
#ifdef FUSEC_EMULATOR
  load<Width>(vector, place, address);
#else
  unsigned long long first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  unsigned *const words = vector.words + place * sizeof(T) / 4;
  asm volatile("ld.global.L2::cache_hint.v4.b32 {%0, %1, %2, %3}, [%4], %5;"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "l"(address), "l"(passes ? first : normal));
#endif
}

// Loads a vector that may overhang an end of its tensor.
template <int Width, class T, int Length>
__device__ __forceinline__ void load_within(Vector<T, Length> &vector, int place, const T *tensor, long long offset,
                                            long long elements) {
  if (offset >= 0 && offset + Width <= elements) return load<Width>(vector, place, tensor + offset);
  if (offset + Width <= 0 || offset >= elements) return;
  // Rare, so it is kept small: each element is shifted in from the top.
  constexpr int bits = 8 * sizeof(T), count = (Width * sizeof(T) + 3) / 4;
  if constexpr (sizeof(T) < 4 && Width * sizeof(T) >= 4) {
    unsigned *const words = vector.words + place * sizeof(T) / 4;
#pragma unroll 1
    for (long long at = offset; at < offset + Width; at++) {
      const unsigned element = at >= 0 && at < elements ? piece_at<1>(tensor + at)->words[0] : 0;
#pragma unroll
      for (int i = 0; i < count; i++)
        words[i] = __funnelshift_r(words[i], i + 1 < count ? words[i + 1] : element, bits);
    }
  } else {
#pragma unroll
    for (int i = 0; i < Width; i++)
      if (offset + i >= 0 && offset + i < elements) load<1>(vector, place + i, tensor + offset + i);
  }
}

// Cuts 16 bytes at any offset out of two aligned vectors. Elements past the tensor's ends are left out.
template <class T, int Length>
__device__ __forceinline__ void load_unaligned(Vector<T, Length> &vector, const T *tensor, long long offset,
                                               long long elements) {
  const int lead = offset & (Length - 1), bytes = lead * sizeof(T);
  Vector<T, 2 *Length> pair = {};
  load_within<Length>(pair, 0, tensor, offset - lead, elements);
  load_within<Length>(pair, Length, tensor, offset - lead + Length, elements);
#pragma unroll
  for (int i = 0; i < 6; i++) pair.words[i] = bytes & 8 ? pair.words[i + 2] : pair.words[i];
#pragma unroll
  for (int i = 0; i < 5; i++) pair.words[i] = bytes & 4 ? pair.words[i + 1] : pair.words[i];
#pragma unroll
  for (int i = 0; i < 4; i++) vector.words[i] = __funnelshift_r(pair.words[i], pair.words[i + 1], bytes % 4 * 8);
}

// Hides vectors from the optimiser, which would otherwise keep them widened, in twice the registers.
template <class T, int Length> __device__ __forceinline__ void keep_packed([[maybe_unused]] Vector<T, Length> &vector) {
#ifndef FUSEC_EMULATOR
#pragma unroll
  for (unsigned &word : vector.words) asm volatile("" : "+r"(word));
#endif
}
template <class T, int Count> __device__ __forceinline__ void keep_packed(T (&vectors)[Count]) {
#pragma unroll
  for (T &vector : vectors) keep_packed(vector);
}

// Waits for vectors here, by adding a zero that the assembler cannot know. A first use inside a loop would wait in
// every turn, and then also for the loads that the turn has just issued, since those share a counter with them.
template <class T, int Length> __device__ __forceinline__ void await_loads([[maybe_unused]] Vector<T, Length> &vector) {
#ifndef FUSEC_EMULATOR
#pragma unroll
  for (unsigned &word : vector.words) asm volatile("add.u32 %0, %0, %1;" : "+r"(word) : "r"(blockIdx.y));
#endif
}
template <class T, int Count> __device__ __forceinline__ void await_loads(T (&vectors)[Count]) {
#pragma unroll
  for (T &vector : vectors) await_loads(vector);
}

template <int Width, class T>
__device__ __forceinline__ Piece<Width * sizeof(T)> narrowed(const Computed<T> *values, int place) {
  Piece<Width * sizeof(T)> piece;
  if constexpr (sizeof(T) < 4 && sizeof(piece) >= 4) {
#pragma unroll
    for (unsigned i = 0; i < sizeof(piece) / 4; i++) piece.words[i] = pack<T>(values + place + i * 4 / sizeof(T));
  } else {
    T elements[Width];
#pragma unroll
    for (int i = 0; i < Width; i++) elements[i] = narrow<T>(values[place + i]);
    memcpy(&piece, elements, sizeof(piece));
  }
  return piece;
}

template <int Width, class T> __device__ __forceinline__ void store(T *address, const Computed<T> *values, int place) {
  *piece_at<Width>(address) = narrowed<Width, T>(values, place);
}

// Stores 16 bytes that L2 should evict first.
template <int Width, class T>
__device__ __forceinline__ void store_evict_first(T *address, const Computed<T> *values, int place) {
  const Piece<16> piece = narrowed<Width, T>(values, place);
#ifdef FUSEC_EMULATOR
  *piece_at<Width>(address) = piece;
#else
  asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};" ::"l"(address), "r"(piece.words[0]), "r"(piece.words[1]),
               "r"(piece.words[2]), "r"(piece.words[3])
               : "memory");
#endif
}

// Stores the elements from `first` to below `end` of a vector.
template <int Width, class T>
__device__ __forceinline__ void store_between(T *tensor, long long offset, const Computed<T> *values, int place,
                                              long long first, long long end) {
  if (first <= 0 && end >= Width) return store<Width>(tensor + offset, values, place);
#pragma unroll
  for (int i = 0; i < Width; i++)
    if (first <= i && i < end) tensor[offset + i] = narrow<T>(values[place + i]);
}

// 2 ** 23 + (bits & mask). Written as one instruction, which the compiler would make two.
__device__ __forceinline__ float biased_float(int bits, int mask) {
#ifdef FUSEC_EMULATOR
  bits = (bits & mask) | 0x4b000000;
#else
  if (mask == -1) return __int_as_float(bits + 0x4b000000);
  asm("lop3.b32 %0, %0, %1, 0x4b000000, 0xea;" : "+r"(bits) : "r"(mask));
#endif
  return __int_as_float(bits);
}
