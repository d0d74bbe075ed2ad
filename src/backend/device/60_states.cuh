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
    const bool is_no_worse = !(Largest ? x < value : x > value) & (!is_nan(value) | (is_nan(x) & is_earlier));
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

// `sum` is that of exp(x - peak). `raise` must have seen an element before it is added.
template <class T> struct Softmax {
  T peak = -infinity(), sum = 0;

  __device__ __forceinline__ T weight(T x) const {
    const T difference = x - (peak == -infinity() ? 0 : peak);
    if constexpr (sizeof(T) == 4)
      return ex2(mul(difference, 1.442695f));
    else
      return exp(difference);
  }
  __device__ __forceinline__ void raise(T x) {
    const T old = peak;
    peak = maximum(peak, x);
    sum = mul(sum, weight(old));
  }
  __device__ __forceinline__ void add(T x) { sum += weight(x); }
  __device__ __forceinline__ void merge(Softmax other) {
    raise(other.peak);
    sum += mul(other.sum, weight(other.peak));
  }
  __device__ __forceinline__ void merge_lanes(int stride, int count) {
    Max<T> peaks{peak};
    peaks.merge_lanes(stride, count);
    raise(peaks.value);
    Sum<T> sums{sum};
    sums.merge_lanes(stride, count);
    sum = sums.value;
  }
};

// A softmax's state, and the sum of its terms times their exponents. Those stay relative to the peak, to keep their
// digits.
template <class T> struct Entropy {
  T peak = -infinity(), sum = 0, weighted = 0;

  __device__ __forceinline__ T exponent(T x) const { return x - (peak == -infinity() ? 0 : peak); }
  __device__ __forceinline__ T weight(T x) const { return Softmax<T>{peak}.weight(x); }
  __device__ __forceinline__ void raise(T x) {
    const T old = peak;
    peak = maximum(peak, x);
    sum = mul(sum, weight(old));
    weighted = mul(weighted, weight(old)) + (sum > 0 ? mul(sum, exponent(old)) : 0);
  }
  __device__ __forceinline__ void add(T x) {
    Sum<T> total{weighted};
    total.add_product(weight(x), exponent(x));
    weighted = total.value;
    sum += weight(x);
  }
  __device__ __forceinline__ void merge(Entropy other) {
    raise(other.peak);
    other.raise(peak);
    sum += other.sum;
    weighted += other.weighted;
  }
  __device__ __forceinline__ void merge_lanes(int stride, int count) {
    Max<T> peaks{peak};
    peaks.merge_lanes(stride, count);
    raise(peaks.value);
    Sum<T> sums{sum}, all_weighted{weighted};
    sums.merge_lanes(stride, count);
    all_weighted.merge_lanes(stride, count);
    sum = sums.value;
    weighted = all_weighted.value;
  }
};

// `squares` is the sum of squared deviations from `mean`, which means nothing while `count` is 0.
template <class T> struct Moments {
  T mean = 0, squares = 0, count = 0;

  // From sums of deviations from some pivot near the data, and of their squares.
  static __device__ __forceinline__ Moments about(T pivot, T drift, T squares, T count) {
    const T offset = mul(drift, sizeof(T) == 4 ? (T)rcp((float)count) : 1 / count);
    return {pivot + offset, count > 0 ? maximum(squares - mul(drift, offset), T(0)) : 0, count};
  }
  // With no branch, so that the loads and reciprocals of successive merges overlap.
  __device__ __forceinline__ void merge(Moments other) {
    const T step = other.mean - mean, total = count + other.count;
    const T offset = mul(step, mul(other.count, sizeof(T) == 4 ? (T)rcp((float)total) : 1 / total));
    const bool has_both = count > 0 && other.count > 0;
    mean = choose(has_both, mean + offset, count > 0 ? mean : other.mean);
    squares += other.squares + choose(has_both, mul(mul(step, offset), count), T(0));
    count = total;
  }
  __device__ __forceinline__ void merge_lanes(int stride, int lanes) {
    Max<T> pivot{count > 0 ? mean : -infinity()};
    pivot.merge_lanes(stride, lanes);
    const T step = count > 0 ? mean - pivot.value : 0, weighted = mul(step, count);
    Sum<T> drift{weighted}, all_squares{squares + mul(step, weighted)}, total{count};
    drift.merge_lanes(stride, lanes);
    all_squares.merge_lanes(stride, lanes);
    total.merge_lanes(stride, lanes);
    *this = about(pivot.value, drift.value, all_squares.value, total.value);
    // This pivot is always too high, so the reciprocal's error would not average out over a row's warps.
    if constexpr (sizeof(T) == 4) mean = pivot.value + divide_with_inverse(drift.value, count, rcp(count));
  }
};

// One thread's moments, as deviations from its first element: exact for a mean far from zero, in three operations.
// States that take their elements in step share the count of the `last` of them.
template <class T> struct Deviations {
  T pivot = 0;
  Sum<T> drift, squares;
  int count = 0;
  int due = 64; // the count at which to recentre

  __device__ __forceinline__ void add(T x) { add(x, *this); }
  __device__ __forceinline__ void add(T x, const Deviations &last) {
    if (last.count == 0) pivot = x;
    count = last.count + 1;
    drift.add(x - pivot);
    squares.add_product(x - pivot, x - pivot);
  }
  // The pivot has no bits far below the spread: sums of 16-bit elements would round them off the same way every time.
  __device__ __forceinline__ void move_pivot_to_mean(T elements) {
    const float share = rcp((float)elements), variance = mul((float)squares.value, share);
    const T coarse = fminf(mul(mul(variance, inverse_sqrt(variance)), 0x1p12f), 0x1p90f);
    const T mean = pivot + mul(drift.value, (T)share), moved = variance > 0 ? mean + coarse - coarse : pivot;
    const T step = moved - pivot, before = drift.value;
    drift.add_product(-step, elements);
    squares.add_product(-step, before + drift.value);
    pivot = moved;
  }
};

template <class T>
__device__ __forceinline__ Moments<T> moments_of(const Deviations<T> &own, const Deviations<T> &last) {
  return Moments<T>::about(own.pivot, own.drift.value, own.squares.value, (T)last.count);
}
template <class T> __device__ __forceinline__ Moments<T> moments_of(const Deviations<T> &own) {
  return moments_of(own, own);
}

// The first element of an array of any rank.
template <class T> __device__ __forceinline__ T *flattened(T &element) { return &element; }
template <class T, int Count> __device__ __forceinline__ auto flattened(T (&array)[Count]) {
  return flattened(array[0]);
}

// Over a long run the drift from a chance element grows, and loses digits. These deviations are in step.
template <class States> __device__ __forceinline__ void recentre(States &states) {
  constexpr int size = sizeof(states) / sizeof(*flattened(states));
  auto &last = flattened(states)[size - 1];
  if (last.count < last.due) return;
#pragma unroll
  for (int i = 0; i < size; i++) flattened(states)[i].move_pivot_to_mean(last.count);
  last.due = 4 * min(last.count, 1 << 28);
}
