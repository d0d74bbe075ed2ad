// Float arithmetic: single instructions, and division.

__device__ __forceinline__ float infinity() { return __uint_as_float(0x7f800000u); }

__device__ __forceinline__ float not_a_number() { return __uint_as_float(0x7fc00000u); }

template <class T> __device__ __forceinline__ bool is_nan(T x) { return x != x; }

__device__ __forceinline__ bool is_inf(float x) { return fabsf(x) == infinity(); }
__device__ __forceinline__ bool is_inf(double x) { return fabs(x) == infinity(); }

template <class T> __device__ __forceinline__ T signum(T x) { return x > 0 ? T(1) : x < 0 ? T(-1) : T(0); }

// Unlike `*`, this is never fused with an addition, so a product has the same bits wherever it is used.
__device__ __forceinline__ float mul(float a, float b) { return __fmul_rn(a, b); }
__device__ __forceinline__ double mul(double a, double b) { return __dmul_rn(a, b); }

// Passes NaN on.
__device__ __forceinline__ float maximum(float a, float b) {
#ifdef FUSEC_EMULATOR
  a = fusec_emulator::maximum(a, b);
#else
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
#endif
  return a;
}
__device__ __forceinline__ double maximum(double a, double b) { return a > b || a != a ? a : b; }

// Passes NaN on.
__device__ __forceinline__ float minimum(float a, float b) {
#ifdef FUSEC_EMULATOR
  a = fusec_emulator::minimum(a, b);
#else
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
#endif
  return a;
}
__device__ __forceinline__ double minimum(double a, double b) { return a < b || a != a ? a : b; }

// 2 ** x in one instruction. A denormal result is 0.
__device__ __forceinline__ float ex2(float x) {
#ifdef FUSEC_EMULATOR
  x = fusec_emulator::flush(exp2f(x));
#else
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

// 1 / x in one instruction. A denormal operand or result is 0.
__device__ __forceinline__ float rcp(float x) {
#ifdef FUSEC_EMULATOR
  x = fusec_emulator::flush(1.0f / fusec_emulator::flush(x));
#else
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

// The base 2 logarithm. Near 1 its error is 2 ** -22, however small the result.
__device__ __forceinline__ float lg2(float x) {
#ifdef FUSEC_EMULATOR
  x = log2f(x);
#else
  asm("lg2.approx.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

// The same in one instruction, for an x that is no denormal.
__device__ __forceinline__ float lg2_of_normal(float x) {
#ifdef FUSEC_EMULATOR
  x = log2f(fusec_emulator::flush(x));
#else
  asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

// 2 ** x, denormal results included.
__device__ __forceinline__ float power_of_two(float x) {
#ifdef FUSEC_EMULATOR
  x = exp2f(x);
#else
  // The instruction's own way to denormal results halves the exponent, which makes an odd power inexact.
  const bool is_tiny = x < -126.0f;
  x = mul(ex2(is_tiny ? x + 32.0f : x), is_tiny ? 0x1p-32f : 1.0f);
#endif
  return x;
}

// 1 / sqrt(x), within two units in the last place.
__device__ __forceinline__ float inverse_sqrt(float x) {
#ifdef FUSEC_EMULATOR
  x = 1.0f / sqrtf(x);
#else
  asm("rsqrt.approx.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

// A power of two near 1 / sqrt(|b|). Scaled by it, a divisor and its reciprocal are far from the ends of the range, and
// a dividend lies between itself and the quotient.
__device__ __forceinline__ float division_scale(float b) {
  return __uint_as_float(((~__float_as_uint(b) & 0x7f000000u) >> 1) + 0x1f800000u);
}

// a / b within two units in the last place. Each further division by the same b costs two multiplications.
__device__ __forceinline__ float fast_divide(float a, float b) {
  const float scale = division_scale(b);
  return mul(mul(a, scale), rcp(mul(b, scale)));
}

// a / b from an estimate of 1 / b, with one step of Newton's method. That step would spoil a zero or an infinity.
__device__ __forceinline__ float divide_with_inverse(float a, float b, float inverse) {
  const float estimate = mul(a, inverse);
  const float corrected = fmaf(fmaf(-b, estimate, a), inverse, estimate);
  return fabsf(corrected) > 0.0f ? corrected : estimate;
}

// a / b, exact wherever a float can be, with no branch.
__device__ __forceinline__ float divide(float a, float b) {
  const float scale = division_scale(b), divisor = mul(b, scale);
  return divide_with_inverse(mul(a, scale), divisor, rcp(divisor));
}

// Rounded to nearest, whatever nvcc's flags say.
__device__ __forceinline__ float exact_divide(float a, float b) { return __fdiv_rn(a, b); }
__device__ __forceinline__ double exact_divide(double a, double b) { return a / b; }

// Python's `%`.
template <class T> __device__ __forceinline__ T float_floor_mod(T a, T b) {
  const T rest = sizeof(T) == 4 ? (T)fmodf((float)a, (float)b) : (T)fmod((double)a, (double)b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

// Python's `//`, which agrees with its `%` even where a / b rounds to a whole number.
template <class T> __device__ __forceinline__ T float_floor_div(T a, T b) {
  if (b == 0) return exact_divide(a, b);
  const T rest = sizeof(T) == 4 ? (T)fmodf((float)a, (float)b) : (T)fmod((double)a, (double)b);
  const T nearly_whole = exact_divide(a - rest, b) - (rest != 0 && (rest < 0) != (b < 0));
  if (nearly_whole == 0) return mul(T(0), exact_divide(a, b));
  const T whole = sizeof(T) == 4 ? (T)floorf((float)nearly_whole) : (T)floor((double)nearly_whole);
  return nearly_whole - whole > T(0.5) ? whole + 1 : whole;
}
