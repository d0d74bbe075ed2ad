// The steps by which values change their layout.

template <int Width, class T> __device__ __forceinline__ void copy_vector(T *target, const T *source) {
  *piece_at<Width>(target) = *piece_at<Width>(source);
}

// Starts a copy to shared memory.
template <int Width, class T> __device__ __forceinline__ void copy_async(T *shared, const T *source) {
#ifndef FUSEC_EMULATOR
  if constexpr (Width * sizeof(T) == 16) {
    const unsigned target = __cvta_generic_to_shared(shared);
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source) : "memory");
  } else
#endif
    copy_vector<Width>(shared, source);
}

__device__ __forceinline__ void await_copies() {
#ifndef FUSEC_EMULATOR
  asm volatile("cp.async.wait_all;" ::: "memory");
#endif
}

#ifdef FUSEC_EMULATOR
#define IS_WHOLE_WARP() fusec_emulator::meets_whole_warp([] {})
#else
#define IS_WHOLE_WARP() (__activemask() == ~0u)
#endif

template <class T, int Length>
__device__ __forceinline__ void pack_vector(Vector<T, Length> &vector, const Computed<T> *values, int place) {
  const auto piece = narrowed<Length, T>(values, place);
#pragma unroll
  for (unsigned i = 0; i < sizeof(vector) / 4; i++) vector.words[i] = piece.words[i];
}

// A bit of the lane's number and a bit of the vector's change places: two lanes transpose each two by two vectors.
template <int LaneBit, int VectorBit, class V, int Count>
__device__ __forceinline__ void swap_bits(V (&vectors)[Count]) {
  constexpr int words = sizeof(V) / 4;
  const bool is_upper = threadIdx.x & LaneBit;
#pragma unroll
  for (int i = 0; i < Count * words; i++) {
    if (i / words & VectorBit) continue;
    unsigned &low = vectors[i / words].words[i % words], &high = vectors[i / words + VectorBit].words[i % words];
    const unsigned received = __shfl_xor_sync(~0u, choose(is_upper, low, high), LaneBit);
    low = choose(is_upper, received, low);
    high = choose(is_upper, high, received);
  }
}

// Stores `Width` elements, from `place` on, that lie in several vectors.
template <int Width, class T, int Length>
__device__ __forceinline__ void store_packed(T *address, const Vector<T, Length> *vectors, int place) {
  constexpr int bytes = Length * sizeof(T), step = bytes < 4 ? bytes : 4;
  Piece<Width * sizeof(T)> piece = {};
#pragma unroll
  for (unsigned at = 0; at < sizeof(piece); at += step)
    piece.words[at / 4] |= vectors[place / Length + at / bytes].words[at % bytes / 4] << at % 4 * 8;
  *piece_at<Width>(address) = piece;
}
