// Integer arithmetic with the language's meaning, and with no undefined behaviour. T is int or long long.

template <class T> __device__ __forceinline__ T wrapping_add(T a, T b) { return (T)((unsigned long long)a + b); }

template <class T> __device__ __forceinline__ T wrapping_sub(T a, T b) { return (T)((unsigned long long)a - b); }

template <class T> __device__ __forceinline__ T wrapping_mul(T a, T b) { return (T)((unsigned long long)a * b); }

template <class T> __device__ __forceinline__ T wrapping_neg(T a) { return (T)(0 - (unsigned long long)a); }

template <class T> __device__ __forceinline__ T wrapping_abs(T a) { return a < 0 ? wrapping_neg(a) : a; }

// `a` itself, since grids have one dimension. ptxas 13.0 may drop a negation that it sees under `min` or `max`.
template <class T> __device__ __forceinline__ T opaque(T a) { return a | (T)blockIdx.z; }

// A negative power is the truncated reciprocal.
template <class T> __device__ __forceinline__ T wrapping_pow(T base, T exponent) {
  if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
  T power = 1;
  for (; exponent; exponent >>= 1, base = wrapping_mul(base, base))
    if (exponent & 1) power = wrapping_mul(power, base);
  return power;
}

// C's `%`, but a divisor of 0 gives 0.
template <class T> __device__ __forceinline__ T truncated_mod(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }

// Python's `//`, but a divisor of 0 gives 0.
template <class T> __device__ __forceinline__ T floor_div(T a, T b) {
  if (b == 0 || b == -1) return wrapping_mul(a, b);
  return a / b - (a % b != 0 && (a ^ b) < 0);
}

// Python's `%`, but a divisor of 0 gives 0.
template <class T> __device__ __forceinline__ T floor_mod(T a, T b) {
  const T rest = truncated_mod(a, b);
  return rest != 0 && (rest ^ b) < 0 ? rest + b : rest;
}

// Division takes fewer instructions when neither operand can be negative.
__device__ __forceinline__ int unsigned_div(int a, int b) { return (int)((unsigned)a / b); }
__device__ __forceinline__ long long unsigned_div(long long a, long long b) { return (unsigned long long)a / b; }

// A remainder takes fewer instructions when neither operand can be negative.
__device__ __forceinline__ int unsigned_mod(int a, int b) { return (int)((unsigned)a % b); }
__device__ __forceinline__ long long unsigned_mod(long long a, long long b) { return (unsigned long long)a % b; }

// n / d for n >= 0, where `magic` is 2 ** 62 / d, rounded up.
__device__ __forceinline__ int magic_div(int n, long long magic) {
  return (int)(((unsigned long long)(unsigned)n * (unsigned)(magic >> 32) + __umulhi(n, (unsigned)magic)) >> 30);
}

// A count that is negative, or the width or more, shifts everything out.
template <class T> __device__ __forceinline__ T shift_left(T a, T count) {
  return (unsigned long long)count < 8 * sizeof(T) ? (T)((unsigned long long)a << count) : 0;
}

// A count that is negative, or the width or more, leaves only the sign.
template <class T> __device__ __forceinline__ T shift_right(T a, T count) {
  return a >> ((unsigned long long)count < 8 * sizeof(T) ? (int)count : 8 * (int)sizeof(T) - 1);
}

// One word of Philox4x32-10. The rounds do not depend on `word`, so four calls with one counter share them.
__device__ __forceinline__ int philox(long long key, long long counter_low, long long counter_high, int word) {
  unsigned key0 = (unsigned)key, key1 = (unsigned)(key >> 32);
  unsigned c0 = (unsigned)counter_low, c1 = (unsigned)(counter_low >> 32);
  unsigned c2 = (unsigned)counter_high, c3 = (unsigned)(counter_high >> 32);
#pragma unroll
  for (int i = 0; i < 10; i++, key0 += 0x9e3779b9u, key1 += 0xbb67ae85u) {
    const unsigned high0 = __umulhi(0xd2511f53u, c0), low0 = 0xd2511f53u * c0;
    c0 = __umulhi(0xcd9e8d57u, c2) ^ c1 ^ key0;
    c1 = 0xcd9e8d57u * c2;
    c2 = high0 ^ c3 ^ key1;
    c3 = low0;
  }
  return (int)(word & 2 ? (word & 1 ? c3 : c2) : (word & 1 ? c1 : c0));
}
