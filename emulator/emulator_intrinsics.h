// CUDA's arithmetic, and the bodies of the device helpers that wrap PTX.
#pragma once

#include <string.h>

// Declared here because <math.h> would double the time that a small file takes to compile.
#define FUSEC_EMULATOR_UNARY(name)                                                                                     \
  float name##f(float) noexcept;                                                                                       \
  double name(double) noexcept
#define FUSEC_EMULATOR_BINARY(name)                                                                                    \
  float name##f(float, float) noexcept;                                                                                \
  double name(double, double) noexcept

extern "C" {
FUSEC_EMULATOR_UNARY(fabs);
FUSEC_EMULATOR_UNARY(floor);
FUSEC_EMULATOR_UNARY(ceil);
FUSEC_EMULATOR_UNARY(rint);
FUSEC_EMULATOR_UNARY(trunc);
FUSEC_EMULATOR_UNARY(sqrt);
FUSEC_EMULATOR_UNARY(exp);
FUSEC_EMULATOR_UNARY(exp2);
FUSEC_EMULATOR_UNARY(expm1);
FUSEC_EMULATOR_UNARY(log);
FUSEC_EMULATOR_UNARY(log2);
FUSEC_EMULATOR_UNARY(log1p);
FUSEC_EMULATOR_UNARY(sin);
FUSEC_EMULATOR_UNARY(cos);
FUSEC_EMULATOR_UNARY(tan);
FUSEC_EMULATOR_UNARY(tanh);
FUSEC_EMULATOR_UNARY(erf);
FUSEC_EMULATOR_UNARY(erfc);
FUSEC_EMULATOR_UNARY(lgamma);
FUSEC_EMULATOR_BINARY(pow);
FUSEC_EMULATOR_BINARY(fmod);
FUSEC_EMULATOR_BINARY(atan2);
FUSEC_EMULATOR_BINARY(fmin);
FUSEC_EMULATOR_BINARY(fmax);
FUSEC_EMULATOR_BINARY(copysign);
float fmaf(float, float, float) noexcept;
double fma(double, double, double) noexcept;
}

#undef FUSEC_EMULATOR_UNARY
#undef FUSEC_EMULATOR_BINARY

namespace fusec_emulator {

template <class To, class From> To bit_cast(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Truncates and saturates. What NaN gives depends on the instruction.
template <class Integer> Integer saturate(double x, Integer for_nan) {
  const Integer highest = (Integer)(~0ULL >> (65 - 8 * sizeof(Integer))), lowest = -highest - 1;
  return x != x ? for_nan : x >= -(double)lowest ? highest : x <= (double)lowest ? lowest : (Integer)x;
}

inline float flush(float x) { return fabsf(x) < 0x1p-126f ? copysignf(0.0f, x) : x; }

// As on the hardware, -0 is below +0.
inline float maximum(float a, float b) { return a != a || a > b || (a == b && !__builtin_signbit(a)) ? a : b; }
inline float minimum(float a, float b) { return a != a || a < b || (a == b && __builtin_signbit(a)) ? a : b; }

inline unsigned bf16_bits(float x) {
  const unsigned bits = bit_cast<unsigned>(x);
  return x != x ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline unsigned f16_bits(float x) {
  const unsigned sign = bit_cast<unsigned>(x) >> 16 & 0x8000, size = bit_cast<unsigned>(fabsf(x));
  if (x != x) return 0x7fff;
  if (fabsf(x) >= 65520.0f) return sign | 0x7c00;
  if (fabsf(x) < 0x1p-14f) return sign | (unsigned)rintf(fabsf(x) * 0x1p24f);
  return sign | (size - (112U << 23) + 0xfff + (size >> 13 & 1)) >> 13;
}

inline float f16_value(unsigned bits) {
  const unsigned size = bits & 0x7fff;
  if (size > 0x7c00) return bit_cast<float>(0x7fffffff);
  const float value = size == 0x7c00 ? __builtin_inff()
                      : size < 0x400 ? (float)size * 0x1p-24f
                                     : bit_cast<float>((size << 13) + (112U << 23));
  return bits & 0x8000 ? -value : value;
}

} // namespace fusec_emulator

#define FUSEC_EMULATOR_VECTORS(name, T)                                                                                \
  struct alignas(2 * sizeof(T)) name##2 {                                                                              \
    T x, y;                                                                                                            \
  };                                                                                                                   \
  struct alignas(4 * sizeof(T)) name##4 {                                                                              \
    T x, y, z, w;                                                                                                      \
  };                                                                                                                   \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; }                                                           \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }

FUSEC_EMULATOR_VECTORS(int, int)
FUSEC_EMULATOR_VECTORS(uint, unsigned)
FUSEC_EMULATOR_VECTORS(float, float)

#undef FUSEC_EMULATOR_VECTORS

inline int __float_as_int(float x) { return fusec_emulator::bit_cast<int>(x); }
inline unsigned __float_as_uint(float x) { return fusec_emulator::bit_cast<unsigned>(x); }
inline float __int_as_float(int bits) { return fusec_emulator::bit_cast<float>(bits); }
inline float __uint_as_float(unsigned bits) { return fusec_emulator::bit_cast<float>(bits); }
inline long long __double_as_longlong(double x) { return fusec_emulator::bit_cast<long long>(x); }
inline double __longlong_as_double(long long bits) { return fusec_emulator::bit_cast<double>(bits); }

inline int __float2int_rz(float x) { return fusec_emulator::saturate(x, 0); }
inline int __float2int_rn(float x) { return __float2int_rz(rintf(x)); }
inline int __double2int_rz(double x) { return fusec_emulator::saturate(x, -__INT_MAX__ - 1); }
inline long long __double2ll_rz(double x) { return fusec_emulator::saturate(x, -__LONG_LONG_MAX__ - 1); }
inline long long __float2ll_rz(float x) { return __double2ll_rz(x); }

inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fdiv_rn(float a, float b) { return a / b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }
inline long long min(long long a, long long b) { return a < b ? a : b; }
inline long long max(long long a, long long b) { return a > b ? a : b; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz((unsigned)bits) : 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned)((unsigned long long)a * b >> 32); }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned count) {
  return (unsigned)(((unsigned long long)high << 32 | low) >> (count & 31));
}

inline unsigned __funnelshift_l(unsigned low, unsigned high, unsigned count) {
  return (unsigned)(((unsigned long long)high << 32 | low) << (count & 31) >> 32);
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selectors) {
  const unsigned long long bytes = (unsigned long long)high << 32 | low;
  unsigned word = 0;
  for (int i = 0; i < 4; i++) word |= (unsigned)(bytes >> (selectors >> 4 * i & 7) * 8 & 0xff) << 8 * i;
  return word;
}
