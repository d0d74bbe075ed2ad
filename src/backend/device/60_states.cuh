// The states of reductions. Each starts empty, takes elements with `add` and other states with `merge`.
// `merge_lanes` leaves the same bits in `count` lanes that lie `stride` apart; both are powers of two.

// nvcc 13.0 constructs only the first row of an array of arrays, and leaves zeros in the others.
template <class State> __device__ __forceinline__ void make_empty(State &state) { state = State(); }
template <class State, int Count> __device__ __forceinline__ void make_empty(State (&states)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; i++) make_empty(states[i]);
}

template <class State> __device__ __forceinline__ void butterfly(State &state, int stride, int count) {
#pragma unroll
  for (int step = 16; step; step /= 2) {
    if (step >= count) continue;
    unsigned words[(sizeof(State) + 3) / 4] = {};
    memcpy(words, &state, sizeof(State));
#pragma unroll
    for (unsigned &word : words) word = __shfl_xor_sync(~0u, word, step * stride);
    State other;
    memcpy((void *)&other, words, sizeof(State));
    state.merge(other);
  }
}

template <class T> __device__ __forceinline__ constexpr bool is_real() { return T(0.5) != T(0) && sizeof(T) > 1; }

template <class T> __device__ __forceinline__ T highest() {
  if constexpr (is_real<T>())
    return infinity();
  else
    return T(sizeof(T) == 8 ? 0x7fffffffffffffff : 0x7fffffff);
}

template <class T> __device__ __forceinline__ T lowest() {
  if constexpr (is_real<T>())
    return -infinity();
  else
    return T(sizeof(T) == 8 ? -0x7fffffffffffffff - 1 : sizeof(T) == 4 ? -0x7fffffff - 1 : 0);
}

template <class T> __device__ __forceinline__ T plus(T a, T b) {
  if constexpr (is_real<T>())
    return a + b;
  else
    return wrapping_add(a, b);
}

template <class T> struct Sum {
  T value = 0;

  __device__ __forceinline__ void add(T x) { value = plus(value, x); }
  __device__ __forceinline__ void add_product(T a, T b) {
    if constexpr (sizeof(T) == 4)
      value = fmaf(a, b, value);
    else
      value = fma(a, b, value);
  }
  __device__ __forceinline__ void merge(Sum other) { add(other.value); }
  __device__ __forceinline__ void merge_lanes(int stride, int count) { butterfly(*this, stride, count); }
};

// One predicated instruction, which the compiler would make two.
__device__ __forceinline__ void tally(Sum<int> &sum, bool counts) {
#ifdef FUSEC_EMULATOR
  sum.add(counts);
#else
  asm("{ .reg .pred p; setp.ne.s32 p, %1, 0; @p add.s32 %0, %0, 1; }" : "+r"(sum.value) : "r"((int)counts));
#endif
}

template <class T> struct Product {
  T value = 1;

  __device__ __forceinline__ void add(T x) {
    if constexpr (is_real<T>())
      value = mul(value, x);
    else
      value = wrapping_mul(value, x);
  }
  __device__ __forceinline__ void merge(Product other) { add(other.value); }
  __device__ __forceinline__ void merge_lanes(int stride, int count) { butterfly(*this, stride, count); }
};

// A float's bits as an integer that is ordered as the floats are, and back. A warp compares those in one instruction.
__device__ __forceinline__ int ranked(int bits) { return bits ^ (bits >> 31 & 0x7fffffff); }

template <class T> struct Max {
  T value = lowest<T>();

  __device__ __forceinline__ void add(T x) {
    if constexpr (is_real<T>())
      value = maximum(value, x);
    else
      value = x > value ? x : value;
  }
  __device__ __forceinline__ void merge(Max other) { add(other.value); }
  __device__ __forceinline__ void merge_lanes(int stride, int count) {
#ifndef FUSEC_EMULATOR
    if constexpr (is_real<T>() && sizeof(T) == 4) {
      if (count == 32) {
        const int rank = is_nan(value) ? 0x7fffffff : ranked(__float_as_int(value));
        value = __int_as_float(ranked(__reduce_max_sync(~0u, rank)));
        return;
      }
    } else if constexpr (sizeof(T) == 4) {
      if (count == 32) {
        value = __reduce_max_sync(~0u, value);
        return;
      }
    }
#endif
    butterfly(*this, stride, count);
  }
};

template <class T> struct Min {
  T value = highest<T>();

  __device__ __forceinline__ void add(T x) {
    if constexpr (is_real<T>())
      value = minimum(value, x);
    else
      value = x < value ? x : value;
  }
  __device__ __forceinline__ void merge(Min other) { add(other.value); }
  __device__ __forceinline__ void merge_lanes(int stride, int count) { butterfly(*this, stride, count); }
};

// The first of the largest, or of the smallest. NaN beats every number.
template <class T, class Position, bool Largest> struct ArgBest {
  T value = Largest ? lowest<T>() : highest<T>();
  Position position = highest<Position>();

  __device__ __forceinline__ void add(T x, Position at) {
    const bool is_earlier = at < position;
    const bool is_in_order = !(Largest ? x < value : x > value), has_number = !is_nan(value);
    const bool is_no_worse = is_in_order & (has_number | (is_nan(x) & is_earlier));
    if (is_no_worse & ((x != value) | is_earlier)) {
      value = x;
      position = at;
    }
  }
  __device__ __forceinline__ void merge(ArgBest other) { add(other.value, other.position); }
  __device__ __forceinline__ void merge_lanes(int stride, int count) {
#ifndef FUSEC_EMULATOR
    if constexpr (is_real<T>() && sizeof(T) == 4 && sizeof(Position) == 4) {
      if (count == 32) {
        const int bits = __float_as_int(Largest ? value + 0.0f : 0.0f - value);
        const int rank = is_nan(value) ? 0x7fffffff : ranked(bits);
        const bool is_best = rank == __reduce_max_sync(~0u, rank);
        const int first = __reduce_min_sync(~0u, is_best ? position : 0x7fffffff);
        value = __shfl_sync(~0u, value, __ffs(__ballot_sync(~0u, is_best && position == first)) - 1);
        position = first;
        return;
      }
    }
#endif
    butterfly(*this, stride, count);
  }
};

// Adds values whose positions follow each other.
template <class Position, bool Largest, int Count>
__device__ __forceinline__ void add_best(ArgBest<float, Position, Largest> &state, const float (&values)[Count],
                                         Itself<Position> first) {
  float best = Largest ? -infinity() : infinity();
  int place = Count - 1;
#pragma unroll
  for (int i = 0; i < Count; i++) best = Largest ? maximum(best, values[i]) : minimum(best, values[i]);
#pragma unroll
  for (int i = Count - 2; i >= 0; i--) place = values[i] == best || is_nan(values[i]) ? i : place;
  state.add(best, first + place);
}

template <class T, class Position> using ArgMax = ArgBest<T, Position, true>;

template <class T, class Position> using ArgMin = ArgBest<T, Position, false>;

// What exponents are taken relative to: 0 while there is no peak, so that -inf has the weight 0.
template <class T> __device__ __forceinline__ T origin_at(T peak) { return peak == -infinity() ? 0 : peak; }

template <class T> __device__ __forceinline__ T weight_at(T distance, double rate = 1) {
  if constexpr (sizeof(T) == 4)
    return ex2(mul(distance, float(rate * 1.4426950408889634)));
  else
    return exp(mul(distance, rate));
}

// The power of two at or below a magnitude, kept to where it and its inverse are normal. That of no elements is -inf.
__device__ __forceinline__ float unit_of(float size) {
  return __int_as_float(min(max(__float_as_int(size), 0x00800000), 0x7e800000) & 0x7f800000);
}
__device__ __forceinline__ double unit_of(double size) {
  const long long exponent = __double_as_longlong(size) >> 52;
  return __longlong_as_double((exponent < 1 ? 1 : exponent > 0x7fd ? 0x7fd : exponent) << 52);
}

__device__ __forceinline__ float in_units(float x, float unit) {
  return mul(x, __int_as_float(0x7f000000 - __float_as_int(unit)));
}
__device__ __forceinline__ double in_units(double x, double unit) {
  return mul(x, __longlong_as_double((0x7feLL << 52) - __double_as_longlong(unit)));
}

// A finite value near a weighted mean.
template <class T> __device__ __forceinline__ T centre_of(T moment, T total) {
  T mean;
  if constexpr (sizeof(T) == 4)
    mean = fast_divide(moment, total);
  else
    mean = moment / total;
  return is_nan(mean) || is_inf(mean) ? 0 : mean;
}

template <class T> __device__ __forceinline__ T plus_product(T sum, T a, T b) {
  Sum<T> total{sum};
  total.add_product(a, b);
  return total.value;
}

template <class State, class T> __device__ __forceinline__ T across_lanes(T value, int stride, int count) {
  State state{value};
  state.merge_lanes(stride, count);
  return state.value;
}

// The step from h to factor * h + value. A zero stays one, even where a product of many factors has overflowed.
// A factor of NaN stands for a step that starts afresh.
template <class T> struct Affine {
  T value = 0, factor = 1;

  __device__ __forceinline__ void merge(Affine later) {
    Sum<T> total{later.value};
    total.add_product(later.factor, value);
    value = value == 0 || later.factor != later.factor ? later.value : total.value;
    factor = mul(factor, later.factor);
  }
};

// The first element of an array of any rank.
template <class T> __device__ __forceinline__ T *flattened(T &element) { return &element; }
template <class T, int Count> __device__ __forceinline__ auto flattened(T (&array)[Count]) {
  return flattened(array[0]);
}
