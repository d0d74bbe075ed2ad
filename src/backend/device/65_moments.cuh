// The states that find a mean and a variance. `Moments` serves the norms, whose own rounding hides its errors.
// `Variance` keeps its digits at any mean and any magnitude, for a few more instructions.

// `squares` is the sum of squared deviations from `mean`, which means nothing while `count` is 0.
template <class T> struct Moments {
  T mean = 0, squares = 0, count = 0;

  // From sums of deviations from some pivot near the data, and of their squares.
  static __device__ __forceinline__ Moments about(T pivot, T drift, Sum<T> squares, T count) {
    const T offset = mul(drift, sizeof(T) == 4 ? (T)rcp((float)count) : 1 / count);
    return {pivot + offset, count > 0 ? maximum(squares.value - mul(drift, offset), T(0)) : 0, count};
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
    *this = about(pivot.value, drift.value, all_squares, total.value);
    // This pivot is always too high, so the reciprocal's error would not average out over a row's warps.
    if constexpr (sizeof(T) == 4) mean = pivot.value + divide_with_inverse(drift.value, count, rcp(count));
  }
};

// A sum of products that may be far outside T's range. `fine` is accurate unless it has overflowed, and then `coarse`
// is.
template <class T> struct WideSum {
  static constexpr T up = T(sizeof(T) == 4 ? 0x1p90 : 0x1p980), down = T(sizeof(T) == 4 ? 0x1p-62 : 0x1p-510);
  T fine = 0, coarse = 0;

  __device__ __forceinline__ void add_product(T a, T b) {
    Sum<T> scaled_up{fine}, scaled_down{coarse};
    scaled_up.add_product(mul(a, up), b);
    scaled_down.add_product(mul(a, down), mul(b, down));
    *this = {scaled_up.value, scaled_down.value};
  }
  __device__ __forceinline__ void merge(WideSum other) { *this = {fine + other.fine, coarse + other.coarse}; }
};

// A sum of squares as a plain number, which may be 0 or infinite.
template <class T> __device__ __forceinline__ T total_of(Sum<T> sum) { return sum.value; }
template <class T> __device__ __forceinline__ T total_of(WideSum<T> sum) {
  return sum.fine < infinity() ? mul(sum.fine, 1 / sum.up) : mul(sum.coarse, 1 / (sum.down * sum.down));
}

// The mean is `mean + rest`, so that the distance between two means has its digits however large they are.
template <class T> struct Variance {
  T mean = 0;
  WideSum<T> squares;
  T count = 0, rest = 0;

  static __device__ __forceinline__ T share(T part, T whole) {
    if constexpr (sizeof(T) == 4)
      return divide_with_inverse(part, whole, rcp(whole));
    else
      return part / whole;
  }
  __device__ __forceinline__ void set_mean(T pivot, T offset) {
    mean = pivot + offset;
    rest = offset - (mean - pivot);
  }
  static __device__ __forceinline__ Variance about(T pivot, T drift, WideSum<T> squares, T count) {
    const T offset = choose(count > 0, share(drift, count), T(0));
    squares.add_product(-drift, offset);
    Variance result = {0, {maximum(squares.fine, T(0)), maximum(squares.coarse, T(0))}, count};
    result.set_mean(pivot, offset);
    return result;
  }
  // An empty state takes the other's mean, from a distance of 0.
  __device__ __forceinline__ void merge(Variance other) {
    const T pivot = count > 0 ? mean : other.mean, own_rest = count > 0 ? rest : other.rest;
    const T step = other.count > 0 ? (other.mean - pivot) + (other.rest - own_rest) : 0, total = count + other.count;
    const T offset =
        choose(total > 0, mul(step, mul(other.count, sizeof(T) == 4 ? (T)rcp((float)total) : 1 / total)), T(0));
    squares.merge(other.squares);
    squares.add_product(step, mul(offset, count));
    set_mean(pivot, own_rest + offset);
    count = total;
  }
  __device__ __forceinline__ void merge_lanes(int stride, int lanes) {
    Max<T> pivot{count > 0 ? mean : -infinity()};
    pivot.merge_lanes(stride, lanes);
    const T step = count > 0 ? (mean - pivot.value) + rest : 0;
    Sum<T> drift{mul(step, count)}, total{count};
    squares.add_product(step, drift.value);
    drift.merge_lanes(stride, lanes);
    butterfly(squares, stride, lanes);
    total.merge_lanes(stride, lanes);
    *this = about(pivot.value, drift.value, squares, total.value);
  }
};

// One thread's moments, as deviations from its first element: exact for a mean far from zero, in three operations.
// States that take their elements in step share the count of the `last` of them.
template <class T, class Squares> struct Deviations {
  T pivot = 0;
  Sum<T> drift;
  Squares squares;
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
    const float share = rcp((float)elements), variance = mul((float)total_of(squares), share);
    const T coarse = fminf(mul(mul(variance, inverse_sqrt(variance)), 0x1p12f), 0x1p90f);
    const T mean = pivot + mul(drift.value, (T)share), moved = variance > 0 ? mean + coarse - coarse : pivot;
    const T step = moved - pivot, before = drift.value;
    drift.add_product(-step, elements);
    squares.add_product(-step, before + drift.value);
    pivot = moved;
  }
};

template <class State, class Own>
__device__ __forceinline__ void settle(State &state, const Own &own, const Own &last) {
  state = State::about(own.pivot, own.drift.value, own.squares, last.count);
}
template <class State, class Own> __device__ __forceinline__ void settle(State &state, const Own &own) {
  settle(state, own, own);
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
