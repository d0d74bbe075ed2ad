// Bytes out of their vectors: as floats, or as two small integers in the 16-bit halves of a word.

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

// The float 2 ** 23 plus element `i` of a vector of bytes, in one instruction.
template <class Bytes> __device__ __forceinline__ float biased_byte(const Bytes &bytes, int i) {
  return __uint_as_float(__byte_perm(bytes.words[i / 4], 0x4b000000, 0x7440 + i % 4));
}
