// Floats on the host. Each is held in a double, whatever type it was rounded to.

inline double to_f64(Size a) { return (double)a.value; }

inline double to_f32(double a) { return (float)a; }
inline double to_f32(Size a) { return (float)a.value; }

// Truncates and saturates, and NaN gives 0.
template <class T> Size to_integer(double a) {
  const T low = std::numeric_limits<T>::min(), high = std::numeric_limits<T>::max();
  return a != a ? 0 : a <= (double)low ? low : a >= (double)high ? high : (T)a;
}

inline double real_min(double a, double b) { return a != a || a < b ? a : b; }

inline double real_max(double a, double b) { return a != a || a > b ? a : b; }

inline double real_sign(double a) { return (a > 0) - (a < 0); }

inline double real_remainder(double a, double b) {
  const double rest = std::fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

inline double real_floor_divide(double a, double b) {
  if (b == 0) return a / b;
  const double rest = std::fmod(a, b);
  return std::round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
}

inline double inverse_root(double a) { return 1 / std::sqrt(a); }

inline double logistic(double a) { return 1 / (1 + std::exp(-a)); }

// A binary floating-point type, of at most 32 bits.
struct Format {
  int exponent_bits, fraction_bits;
  int64_t largest; // the bits of the largest finite value
  bool has_infinity, saturates;
  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  int64_t sign_bit() const { return int64_t(1) << (exponent_bits + fraction_bits); }
};

constexpr Format f32_format = {8, 23, 0x7f7fffff, true, false};

constexpr Format f16_format = {5, 10, 0x7bff, true, false};

constexpr Format bf16_format = {8, 7, 0x7f7f, true, false};

constexpr Format f8e4m3_format = {4, 3, 0x7e, false, true};

constexpr Format f8e5m2_format = {5, 2, 0x7b, true, true};

// Rounds to nearest even.
inline Size encode(double a, Format format) {
  if (a != a) return format.sign_bit() - 1;
  const double finite = std::fmin(std::fabs(a), 1e300);
  const int least = 1 - format.bias(), exponent = finite < std::ldexp(1, least) ? least : std::ilogb(finite);
  const int64_t steps = std::llrint(std::ldexp(finite, format.fraction_bits - exponent));
  const int64_t bits = (int64_t(exponent - least) << format.fraction_bits) + steps;
  return (bits > format.largest ? format.largest + !format.saturates : bits) +
         (std::signbit(a) ? format.sign_bit() : 0);
}

inline double decode(Size word, Format format) {
  const int64_t bits = (int64_t)word.value & (format.sign_bit() - 1), one = int64_t(1) << format.fraction_bits;
  const int exponent = bits < one ? 1 : int(bits / one);
  double a = std::ldexp(double(bits - (exponent - 1) * one), exponent - format.bias() - format.fraction_bits);
  if (bits > format.largest) a = format.has_infinity && bits == format.largest + 1 ? INFINITY : NAN;
  return word.value & format.sign_bit() ? -a : a;
}

inline double round_to(double a, Format format) { return decode(encode(a, format), format); }

inline Size encode_f64(double a) {
  int64_t bits;
  __builtin_memcpy(&bits, &a, sizeof bits);
  return bits;
}

inline double decode_f64(Size word) {
  const int64_t bits = (int64_t)word.value;
  double a;
  __builtin_memcpy(&a, &bits, sizeof a);
  return a;
}
