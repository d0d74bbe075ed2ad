// Narrow elements out of their vectors, mostly two at a time in the 16-bit halves of a word.

// Element `i` of one vector of bytes, below element `j` of another. Neighbouring pairs share the first permutation.
template <class First, class Second>
__device__ __forceinline__ int byte_pair(const First &first, int i, const Second &second, int j) {
  const unsigned halves =
      __byte_perm(first.words[i / 4], second.words[j / 4], (i & 2) * 0x11 + (j & 2) * 0x1100 + 0x5410);
  return __byte_perm(halves, 0, 0x4240 + (i & 1) + (j & 1) * 0x100);
}

__device__ __forceinline__ int high_half(int word) { return __byte_perm(word, 0, 0x4432); }

__device__ __forceinline__ int min_of_halves(unsigned a, unsigned b) {
#ifdef FUSEC_EMULATOR
  return min(a >> 16, b >> 16) << 16 | min(a & 0xffff, b & 0xffff);
#else
  return __vminu2(a, b);
#endif
}

__device__ __forceinline__ int max_of_halves(unsigned a, unsigned b) {
#ifdef FUSEC_EMULATOR
  return max(a >> 16, b >> 16) << 16 | max(a & 0xffff, b & 0xffff);
#else
  return __vmaxu2(a, b);
#endif
}

// Fills each half with its top bit.
__device__ __forceinline__ int mask_of_halves(unsigned flags) {
#ifdef FUSEC_EMULATOR
  flags = (flags >> 15 & 0x10001) * 0xffff;
#else
  asm("prmt.b32 %0, %0, 0, 0xbb99;" : "+r"(flags));
#endif
  return flags;
}

// Element `i` of one vector of 16-bit floats, below element `j` of another. That is often a word as it was loaded.
template <class First, class Second>
__device__ __forceinline__ int half_pair(const First &first, int i, const Second &second, int j) {
  if ((const void *)&first == &second && i % 2 == 0 && j == i + 1) return first.words[i / 2];
  return __byte_perm(first.words[i / 2], second.words[j / 2], i % 2 * 0x22 + j % 2 * 0x2200 + 0x5410);
}

template <class T> constexpr bool is_f16 = false;
template <> inline constexpr bool is_f16<f16> = true;

// The maxima or minima of two pairs of 16-bit floats. It passes NaN on.
template <class T, bool Largest> __device__ __forceinline__ int extreme_of_floats(int a, int b) {
#ifdef FUSEC_EMULATOR
  const auto pick = [](float x, float y) { return Largest ? maximum(x, y) : minimum(x, y); };
  a = T::encode(pick(T::decode(a, 0), T::decode(b, 0)), pick(T::decode(a, 1), T::decode(b, 1)));
#else
  if constexpr (is_f16<T> && Largest)
    asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else if constexpr (is_f16<T>)
    asm("min.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else if constexpr (Largest)
    asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  else
    asm("min.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
#endif
  return a;
}

// The float 2 ** 23 plus element `i` of a vector of bytes, in one instruction.
template <class Bytes> __device__ __forceinline__ float biased_byte(const Bytes &bytes, int i) {
  return __uint_as_float(__byte_perm(bytes.words[i / 4], 0x4b000000, 0x7440 + i % 4));
}
