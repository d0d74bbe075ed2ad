// The types that tensors are stored as. A narrow float is a struct that knows how to encode and decode a 32-bit word of
// itself; the others are C's own types.

template <class T, bool IsStruct> struct Promoted { using Type = decltype(+T()); };
template <class T> struct Promoted<T, true> { using Type = float; };

template <class T> struct ComputedAs { using Type = typename Promoted<T, __is_class(T)>::Type; };
template <> struct ComputedAs<bool> { using Type = bool; };
template <> struct ComputedAs<unsigned> { using Type = long long; };

// The type that a value stored as T is computed in.
template <class T> using Computed = typename ComputedAs<T>::Type;

struct bf16 {
  unsigned short bits;

  static __device__ __forceinline__ float decode(unsigned word, int position) {
    return __uint_as_float(position ? word & 0xffff0000u : word << 16);
  }

  static __device__ __forceinline__ unsigned encode(float low, float high) {
    unsigned word;
#ifdef FUSEC_EMULATOR
    word = fusec_emulator::bf16_bits(high) << 16 | fusec_emulator::bf16_bits(low);
#else
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
#endif
    return word;
  }
};

struct f16 {
  unsigned short bits;

  static __device__ __forceinline__ float decode(unsigned word, int position) {
    float value;
#ifdef FUSEC_EMULATOR
    value = fusec_emulator::f16_value(position ? word >> 16 : word & 0xffff);
#else
    if (position)
      asm("{ .reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, high; }" : "=f"(value) : "r"(word));
    else
      asm("{ .reg .f16 low, high; mov.b32 {low, high}, %1; cvt.f32.f16 %0, low; }" : "=f"(value) : "r"(word));
#endif
    return value;
  }

  static __device__ __forceinline__ unsigned encode(float low, float high) {
    unsigned word;
#ifdef FUSEC_EMULATOR
    word = fusec_emulator::f16_bits(high) << 16 | fusec_emulator::f16_bits(low);
#else
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));
#endif
    return word;
  }
};

// Rounds to an 8-bit float where no instruction does: to nearest even, saturating at `largest`.
template <int Mantissa, int Bias> __device__ __forceinline__ unsigned f8_bits(float x, float largest) {
  const float size = fminf(fabsf(x), largest);
  // Adding a power of two whose last place is the result's leaves the rounded mantissa in the sum's low bits.
  const int exponent = max(__float_as_int(size) >> 23, 128 - Bias);
  const int mantissa = __float_as_int(size + __int_as_float((exponent + 23 - Mantissa) << 23)) & 0xff;
  const unsigned bits = ((exponent - 128 + Bias) << Mantissa) + mantissa;
  return x == x ? (__float_as_uint(x) >> 24 & 0x80) | bits : 0x7f;
}

struct f8e4m3 {
  unsigned char bits;

  static __device__ __forceinline__ float decode(unsigned word, int position) {
#if __CUDA_ARCH__ >= 890
    unsigned pair;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((unsigned short)(word >> position / 2 * 16)));
    return f16::decode(pair, position % 2);
#else
    const unsigned byte = word >> position * 8, size = byte & 0x7f;
    return __fmul_rn(f16::decode((byte & 0x80) << 8 | (size == 0x7f ? 0x7fff : size << 7), 0), 256.0f);
#endif
  }

  static __device__ __forceinline__ unsigned encode(float a, float b, float c = 0.0f, float d = 0.0f) {
    unsigned word;
#if __CUDA_ARCH__ >= 890
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;"
        "  mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
#else
    const auto byte = [](float x) { return f8_bits<3, 7>(x, 448.0f); };
    word = byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
#endif
    return word;
  }
};

struct f8e5m2 {
  unsigned char bits;

  // It is the upper byte of an f16.
  static __device__ __forceinline__ float decode(unsigned word, int position) {
    return f16::decode(__byte_perm(word, 0, position < 2 ? 0x1404 : 0x3424), position % 2);
  }

  static __device__ __forceinline__ unsigned encode(float a, float b, float c = 0.0f, float d = 0.0f) {
    unsigned word;
#if __CUDA_ARCH__ >= 890
    asm("{ .reg .b16 low, high; cvt.rn.satfinite.e5m2x2.f32 low, %2, %1; cvt.rn.satfinite.e5m2x2.f32 high, %4, %3;"
        "  mov.b32 %0, {low, high}; }"
        : "=r"(word)
        : "f"(a), "f"(b), "f"(c), "f"(d));
#else
    const auto byte = [](float x) { return f8_bits<2, 15>(x, 57344.0f); };
    word = byte(a) | byte(b) << 8 | byte(c) << 16 | byte(d) << 24;
#endif
    return word;
  }
};

template <class T> __device__ __forceinline__ Computed<T> widen(T stored) {
  if constexpr (__is_class(T))
    return T::decode(stored.bits, 0);
  else
    return stored;
}

// Floats round to nearest even, and integers wrap.
template <class T> __device__ __forceinline__ T narrow(Computed<T> value) {
  if constexpr (__is_class(T))
    return T{(decltype(T::bits))T::encode(value, 0.0f)};
  else
    return (T)value;
}

// Element number `position` of a word that holds two or four.
template <class T> __device__ __forceinline__ Computed<T> unpack(unsigned word, int position) {
  if constexpr (__is_class(T))
    return T::decode(word, position);
  else if constexpr (sizeof(T) == 1 && T(255) > T(1))
    return __byte_perm(word, 0, 0x4440 + position);
  else
    return (T)(sizeof(T) == 1 ? word >> position * 8 & 0xff : word >> position * 16);
}

// The word that holds two or four values, narrowed.
template <class T> __device__ __forceinline__ unsigned pack(const Computed<T> *values) {
  if constexpr (__is_class(T) && sizeof(T) == 2)
    return T::encode(values[0], values[1]);
  else if constexpr (__is_class(T))
    return T::encode(values[0], values[1], values[2], values[3]);
  else if constexpr (sizeof(T) == 2)
    return __byte_perm(values[0], values[1], 0x5410);
  else
    return __byte_perm(__byte_perm(values[0], values[1], 0x40), __byte_perm(values[2], values[3], 0x40), 0x5410);
}

template <class T> __device__ __forceinline__ float round_to(float x) { return T::decode(T::encode(x, 0.0f), 0); }

// A bf16 above 16 zero bits is a float already.
__device__ __forceinline__ float round_to_bf16(float x) { return __uint_as_float(bf16::encode(0.0f, x)); }

// These truncate and saturate, and NaN gives 0. Only the instruction from float to int does the last by itself.
__device__ __forceinline__ int to_i32(float x) { return __float2int_rz(x); }
__device__ __forceinline__ int to_i32(double x) { return x == x ? __double2int_rz(x) : 0; }

// These truncate and saturate, and NaN gives 0.
__device__ __forceinline__ long long to_i64(float x) { return x == x ? __float2ll_rz(x) : 0; }
__device__ __forceinline__ long long to_i64(double x) { return x == x ? __double2ll_rz(x) : 0; }

// Truncates and saturates to a signed or unsigned byte, and NaN gives 0.
template <class T> __device__ __forceinline__ int to_byte(float x) {
  int value;
#ifdef FUSEC_EMULATOR
  value = T(-1) < T(1) ? min(max(to_i32(x), -128), 127) : min(max(to_i32(x), 0), 255);
#else
  if constexpr (T(-1) < T(1))
    asm("cvt.rzi.s8.f32 %0, %1;" : "=r"(value) : "f"(x));
  else
    asm("cvt.rzi.u8.f32 %0, %1;" : "=r"(value) : "f"(x));
#endif
  return value;
}

// Rounds to nearest even and saturates to a signed or unsigned byte, and NaN gives 0.
template <class T> __device__ __forceinline__ int nearest_byte(float x) {
  int value;
#ifdef FUSEC_EMULATOR
  value = to_byte<T>(rintf(x));
#else
  if constexpr (T(-1) < T(1))
    asm("cvt.rni.s8.f32 %0, %1;" : "=r"(value) : "f"(x));
  else
    asm("cvt.rni.u8.f32 %0, %1;" : "=r"(value) : "f"(x));
#endif
  return value;
}
