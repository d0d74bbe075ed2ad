// The launcher's helpers. They are cut into definitions by the same rule as `device/*.cuh`, and a generated file holds
// only those that it names. This file holds the arithmetic of sizes.

// An integer or a truth value. It never wraps: an overflow spoils whatever depends on it, and nothing else.
// `/` and `%` floor, and give 0 for a divisor of 0. Inlining these would cost far more build time than it saves.
struct Size {
  static constexpr __int128_t spoilt = -(__int128_t(1) << 126) * 2;
  __int128_t value;
  Size(__int128_t number, bool exact = true) : value(exact ? number : spoilt) {}
  template <class T> Size(T *pointer) : value((uintptr_t)pointer) {}
  // As a condition, one that overflowed is false.
  explicit operator bool() const { return value == 1; }
  bool is_exact() const { return value != spoilt; }
  bool is_power_of_two() const { return value > 0 && value <= INT64_MAX && !(value & (value - 1)); }
  // `number`, as a result that depends on this and on `other`.
  Size with(Size other, __int128_t number) const { return {number, is_exact() && other.is_exact()}; }

  [[gnu::noinline]] friend Size operator+(Size a, Size b) {
    __int128_t sum;
    return __builtin_add_overflow(a.value, b.value, &sum) ? spoilt : a.with(b, sum);
  }
  [[gnu::noinline]] friend Size operator*(Size a, Size b) {
    __int128_t product;
    return __builtin_mul_overflow(a.value, b.value, &product) ? spoilt : a.with(b, product);
  }
  [[gnu::noinline]] friend Size operator/(Size a, Size b) {
    if (b.value == 0 || !a.is_exact()) return a.with(b, 0);
    if (b.is_power_of_two()) return a.value >> __builtin_ctzll((uint64_t)b.value);
    return a.with(b, a.value / b.value - ((a.value < 0) != (b.value < 0) && a.value % b.value != 0));
  }
  [[gnu::noinline]] friend Size operator%(Size a, Size b) {
    if (b.is_power_of_two()) return a.with(b, a.value & (b.value - 1));
    return b.value ? a - a / b * b : a.with(b, 0);
  }
  [[gnu::noinline]] friend Size operator-(Size a) { return a.is_exact() ? -a.value : spoilt; }
  [[gnu::noinline]] friend Size operator<(Size a, Size b) { return a.with(b, a.value < b.value); }
  [[gnu::noinline]] friend Size operator<=(Size a, Size b) { return a.with(b, a.value <= b.value); }
  [[gnu::noinline]] friend Size operator==(Size a, Size b) { return a.with(b, a.value == b.value); }
  [[gnu::noinline]] friend Size operator!(Size a) { return a.with(a, !a.value); }
  friend Size operator-(Size a, Size b) { return a + -b; }
  friend Size operator>(Size a, Size b) { return b < a; }
  friend Size operator>=(Size a, Size b) { return b <= a; }
  friend Size operator!=(Size a, Size b) { return !(a == b); }
};

using Sizes = std::initializer_list<Size>;

inline bool holds(Size condition) { return bool(condition); }

// `and` and `or` as values: either operand can decide the result, even if the other overflowed.
inline Size both(Size a, Size b) { return a.value && b.value ? a.with(b, 1) : 0; }

inline Size either(Size a, Size b) { return !both(!a, !b); }

template <class T> bool fit(Sizes sizes) {
  for (Size size : sizes)
    if (!size.is_exact() || size.value != (T)size.value) return false;
  return true;
}

[[gnu::noinline]] static Size where(Size condition, Size a, Size b) {
  return !condition.is_exact() ? condition : condition.value ? a : b;
}

[[gnu::noinline]] static Size min(Size a, Size b) { return a.with(b, a.value < b.value ? a.value : b.value); }

[[gnu::noinline]] static Size max(Size a, Size b) { return a.with(b, a.value < b.value ? b.value : a.value); }

static Size magnitude(Size a) { return max(a, -a); }

inline Size sign(Size a) { return (a > 0) - (a < 0); }

static Size truncated_remainder(Size a, Size b) { return sign(a) * (magnitude(a) % magnitude(b)); }

static Size power(Size base, Size exponent) {
  if (!exponent.is_exact()) return exponent;
  if (exponent.value < 0) return where(magnitude(base) == 1, where(exponent % 2, base, 1), 0);
  Size result = 1;
  for (__int128_t rest = exponent.value; rest; rest /= 2, base = base * base)
    if (rest % 2) result = result * base;
  return result;
}

inline Size bit_and(Size a, Size b) { return a.with(b, a.value & b.value); }

inline Size bit_or(Size a, Size b) { return a.with(b, a.value | b.value); }

inline Size bit_xor(Size a, Size b) { return a.with(b, a.value ^ b.value); }

inline Size bit_not(Size a) { return -1 - a; }

static Size shift_left(Size a, Size count) { return where(both(count >= 0, count < 64), a * power(2, count), 0); }

static Size shift_right(Size a, Size count) { return a / power(2, where(both(count >= 0, count < 64), count, 64)); }

// `a / d`, given the multiplier that a kernel would use for d.
static Size scaled_quotient(Size a, Size multiplier) { return a * multiplier / power(2, 62); }

// As `power`, but only the low 64 bits are kept along the way.
static Size wrapping_power(Size base, Size exponent) {
  if (exponent.value < 0) return power(base, exponent);
  uint64_t result = 1, square = (uint64_t)base.value;
  for (__int128_t rest = exponent.value; rest; rest /= 2, square *= square)
    if (rest % 2) result *= square;
  return base.with(exponent, result);
}

template <class T> Size wrap(Size a) { return {(T)a.value, a.is_exact()}; }

// One word of Philox4x32-10.
inline Size philox_word(Size key, Size low, Size high, Size word) {
  uint32_t k[] = {(uint32_t)key.value, (uint32_t)(key.value >> 32)};
  uint32_t c[] = {(uint32_t)low.value, (uint32_t)(low.value >> 32), (uint32_t)high.value, (uint32_t)(high.value >> 32)};
  for (int round = 0; round < 10; round++, k[0] += 0x9e3779b9, k[1] += 0xbb67ae85) {
    const uint64_t first = 0xd2511f53ull * c[0], second = 0xcd9e8d57ull * c[2];
    c[0] = (uint32_t)(second >> 32) ^ c[1] ^ k[0];
    c[1] = (uint32_t)second;
    c[2] = (uint32_t)(first >> 32) ^ c[3] ^ k[1];
    c[3] = (uint32_t)first;
  }
  return {(int32_t)c[word.value & 3], key.is_exact() && low.is_exact() && high.is_exact() && word.is_exact()};
}
