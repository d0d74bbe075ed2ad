// Elementary functions of a float, in few instructions and with no branch. The polynomials are minimax fits on the
// ranges where they are used, which are those where the hardware's approximation would lose digits to cancellation.

// Squaring e ** (x / 2) keeps the denormal results that the instruction would flush.
__device__ __forceinline__ float exponential(float x) {
  const float root = ex2(mul(x, 0.7213475f));
  return mul(root, root);
}

__device__ __forceinline__ float exponential_minus_one(float x) {
  const float series = fmaf(fmaf(fmaf(fmaf(0.008353853f, x, 0.041774936f), x, 0.16666616f), x, 0.49999833f), x, 1.0f);
  const float far = ex2(mul(x, 1.442695f)) - 1.0f;
  return fabsf(x) < 0.25f ? mul(x, series) : far;
}

// log(1 + x) for |x| < 1 / 8.
__device__ __forceinline__ float logarithm_series(float x) {
  return mul(x, fmaf(fmaf(fmaf(fmaf(0.20374003f, x, -0.2532627f), x, 0.33331022f), x, -0.4999875f), x, 1.0f));
}

__device__ __forceinline__ float logarithm(float x) {
  const float near = logarithm_series(x - 1.0f), far = mul(lg2(x), 0.6931472f);
  return fabsf(x - 1.0f) < 0.125f ? near : far;
}

// Near 1 its error is 2 ** -22, however small the result.
__device__ __forceinline__ float rough_logarithm(float x) { return mul(lg2(x), 0.6931472f); }

// Exact on powers of two, which the instruction is not, so that a floor of it is the exponent.
__device__ __forceinline__ float binary_logarithm(float x) {
  const float near = mul(logarithm_series(x - 1.0f), 1.442695f), far = lg2(x), whole = rintf(far);
  const float below = power_of_two(whole);
  return fabsf(x - 1.0f) < 0.125f ? near : x == below ? whole : x > below ? fmaxf(far, whole) : far;
}

__device__ __forceinline__ float logarithm_of_one_plus(float x) {
  const float near = logarithm_series(x), far = mul(lg2_of_normal(1.0f + x), 0.6931472f);
  return fabsf(x) < 0.125f ? near : far;
}

// x ** y, for a y within 4 of 0 that is no whole number unless x > 0. The exponent of x stays apart, so that no digit
// is lost to it.
__device__ __forceinline__ float small_power(float x, float y) {
  const int exponent = max(-126, min((__float_as_int(fabsf(x)) - 0x3f400000) >> 23, 126));
  const float rest = mul(x == -infinity() ? -x : x, __int_as_float((127 - exponent) << 23));
  const float biased = fmaf(fminf(fmaxf(mul((float)exponent, y), -240.0f), 240.0f), 0.5f, 12582912.0f);
  const float root = __uint_as_float((__float_as_uint(biased) + 127) << 23);
  return mul(mul(ex2(fmaf(y, lg2(rest), fmaf(y, (float)exponent, mul(biased - 12582912.0f, -2.0f)))), root), root);
}

// One step of Newton's method makes the roots of squares exact. It gives NaN at 0 and at infinity.
__device__ __forceinline__ float square_root(float x) {
  const float inverse = inverse_sqrt(x), estimate = mul(x, inverse);
  const float corrected = fmaf(fmaf(-estimate, estimate, x), mul(inverse, 0.5f), estimate);
  return x == 0.0f || inverse == 0.0f ? x : corrected;
}

// Within two units in the last place.
__device__ __forceinline__ float rough_square_root(float x) {
#ifdef FUSEC_EMULATOR
  x = sqrtf(x);
#else
  asm("sqrt.approx.f32 %0, %0;" : "+f"(x));
#endif
  return x;
}

__device__ __forceinline__ float sigmoid(float x) { return rcp(1.0f + ex2(mul(x, -1.442695f))); }

__device__ __forceinline__ float hyperbolic_tangent(float x) {
  const float squared = mul(x, x), series = fmaf(fmaf(0.12877071f, squared, -0.33324605f), squared, 1.0f);
  const float far = fmaf(rcp(1.0f + ex2(mul(x, 2.88539f))), -2.0f, 1.0f);
  return fabsf(x) < 0.25f ? mul(x, series) : far;
}

// Away from 0, log2(1 - erf(x)) is close to a polynomial.
__device__ __forceinline__ float error_function(float x) {
  const float squared = mul(x, x), series = fmaf(fmaf(0.11035557f, squared, -0.37606853f), squared, 1.128379f);
  const float t = fminf(fabsf(x), 4.2f);
  const float tail = fmaf(fmaf(0.00021341845f, t, -0.0040550865f), t, 0.03168001f);
  const float slope = fmaf(fmaf(fmaf(tail, t, -0.15041053f), t, -0.917878f), t, -1.6279658f);
  const float far = copysignf(1.0f - ex2(mul(fabsf(x), slope)), x);
  return fabsf(x) < 0.25f ? mul(x, series) : far;
}

// 1 - erf(x), within 1e-7 and a millionth of itself.
__device__ __forceinline__ float rough_error_complement(float x) {
  const float t = fminf(fabsf(x), 5.0f);
  const float tail = fmaf(fmaf(0.00022661059f, t, -0.0041042855f), t, 0.031715456f);
  const float slope = fmaf(fmaf(fmaf(tail, t, -0.15036368f), t, -0.9179408f), t, -1.6279485f);
  const float outside = ex2(mul(fabsf(x), slope));
  return x < 0.0f ? 2.0f - outside : outside;
}

// CUDA's own functions, under the names that --use_fast_math does not replace.
#ifdef FUSEC_EMULATOR
#define LIBRARY(name) name
#else
#define LIBRARY(name) __nv_##name
extern "C" __device__ float __nv_sinf(float);
extern "C" __device__ float __nv_cosf(float);
extern "C" __device__ float __nv_tanf(float);
extern "C" __device__ float __nv_powf(float, float);
#endif

__device__ __forceinline__ float tangent(float x) { return LIBRARY(tanf)(x); }

__device__ __forceinline__ float any_power(float x, float y) { return LIBRARY(powf)(x, y); }

inline __device__ __noinline__ float unusual_power(float x, float y) {
  if (!(fabsf(y) <= 4.0f) || y == 0.0f) return any_power(x, y);
  const float size = small_power(y == rintf(y) ? fabsf(x) : x, y);
  return fabsf(y) == 1.0f || fabsf(y) == 3.0f ? copysignf(size, x) : size;
}

// As `small_power`, with nothing to clamp while x is within 2 ** 30 of 1.
__device__ __forceinline__ float fast_power(float x, float y) {
  if (__float_as_uint(x) - (97u << 23) >= (fabsf(y) <= 4.0f ? 60u << 23 : 0u)) return unusual_power(x, y);
  const int exponent = (__float_as_int(x) - 0x3f400000) >> 23;
  const float rest = __int_as_float(__float_as_int(x) - exponent * (1 << 23));
  const float biased = fmaf((float)exponent, y, 12582912.0f), fraction = fmaf((float)exponent, y, 12582912.0f - biased);
  return __uint_as_float(__float_as_uint(ex2(fmaf(y, lg2_of_normal(rest), fraction))) +
                         (__float_as_uint(biased) << 23));
}

// The library's reduction of a huge angle is long, so each kernel has one copy of it.
inline __device__ __noinline__ float of_huge_angle(float x, bool is_cosine) {
  return is_cosine ? LIBRARY(cosf)(x) : LIBRARY(sinf)(x);
}

// sin(x - turns * pi), which is within pi / 2 of 0. The top bit of `flips` negates it.
__device__ __forceinline__ float reduced_sine(float x, float turns, unsigned flips) {
  const float r = fmaf(turns, 3.430249e-15f, fmaf(turns, 8.742278e-08f, fmaf(turns, -3.1415927f, x))),
              squared = mul(r, r);
  const float series =
      fmaf(fmaf(fmaf(2.602103e-06f, squared, -0.00019808012f), squared, 0.008333046f), squared, -0.16666658f);
  return __uint_as_float(__float_as_uint(fmaf(series, mul(squared, r), r)) ^ (flips & 0x80000000u));
}

// Adding 1.5 * 2 ** 23 rounds to a whole multiple of pi, and leaves it in the low bits.
__device__ __forceinline__ float sine(float x) {
  if (fabsf(x) > 100000.0f) return of_huge_angle(x, false);
  const float biased = fmaf(fabsf(x), 0.31830987f, 12582912.0f);
  return reduced_sine(fabsf(x), biased - 12582912.0f, __float_as_uint(biased) << 31 ^ __float_as_uint(x));
}

__device__ __forceinline__ float cosine(float x) {
  if (fabsf(x) > 100000.0f) return of_huge_angle(x, true);
  const float biased = fmaf(fabsf(x), 0.31830987f, 0.5f) + 12582912.0f;
  return reduced_sine(fabsf(x), biased - 12582912.0f - 0.5f, __float_as_uint(biased) << 31);
}

inline __device__ __noinline__ float huge_angle_within_half_turn(float x) {
  return atan2f(LIBRARY(sinf)(x), LIBRARY(cosf)(x));
}

// The same angle, between about -pi and pi. There the hardware's sine and cosine err by 2 ** -21.
__device__ __forceinline__ float within_half_turn(float x) {
  if (__builtin_expect(fabsf(x) > 1000000.0f, 0)) x = huge_angle_within_half_turn(x);
  const float turns = fmaf(x, 0.15915494f, 12582912.0f) - 12582912.0f;
  return fmaf(turns, 1.7484555e-07f, fmaf(turns, -6.2831855f, x));
}

__device__ __forceinline__ float rough_sine(float reduced) {
  float value;
#ifdef FUSEC_EMULATOR
  value = sinf(reduced);
#else
  asm("sin.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(reduced));
#endif
  return fabsf(reduced) < 0x1p-6f ? reduced : value;
}

__device__ __forceinline__ float rough_cosine(float reduced) {
  float value;
#ifdef FUSEC_EMULATOR
  value = cosf(reduced);
#else
  asm("cos.approx.ftz.f32 %0, %1;" : "=f"(value) : "f"(reduced));
#endif
  return value;
}

__device__ __forceinline__ double sigmoid_f64(double x) { return 1.0 / (1.0 + exp(-x)); }

__device__ __forceinline__ double inverse_sqrt_f64(double x) { return 1.0 / sqrt(x); }
