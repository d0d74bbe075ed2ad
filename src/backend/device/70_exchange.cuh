// Combines states across warps and blocks. The order is fixed, and every thread that takes part gets the same bits.

// Before a barrier. `count` neighbouring threads take part: a power of two up to a warp, or whole warps.
template <class State> __device__ __forceinline__ void post(State &state, void *shared, int count) {
  state.merge_lanes(1, min(count, 32));
  if (count > 32 && threadIdx.x % 32 == 0) ((State *)shared)[threadIdx.x / 32] = state;
}

// After the barrier. `place` is this thread's among the `count`.
template <class State> __device__ __forceinline__ void collect(State &state, void *shared, int count, int place) {
  if (count <= 32) return;
  const int warps = count / 32, lanes = warps <= 2 ? 2 : warps <= 4 ? 4 : warps <= 8 ? 8 : warps <= 16 ? 16 : 32;
  const int slot = threadIdx.x & (lanes - 1);
  state = slot < warps ? ((State *)shared)[(threadIdx.x - place) / 32 + slot] : State();
  state.merge_lanes(1, lanes);
}

// Each warp mails its state to the first `receivers` blocks.
template <class State>
__device__ __forceinline__ void post_to_cluster(State &state, void *shared, long long &box, int receivers) {
  state.merge_lanes(1, 32);
  const int lane = threadIdx.x % 32, warps = blockDim.x / 32;
  if (lane < receivers) send(((Letter<State> *)shared)[cluster_rank() * warps + threadIdx.x / 32], state, box, lane);
  expect_mail(box, cluster_size() * warps * sizeof(Letter<State>));
}

template <class State> __device__ __forceinline__ void collect_from_cluster(State &state, void *shared) {
  const Letter<State> *const letters = (Letter<State> *)shared;
  const int lane = threadIdx.x % 32, warps = cluster_size() * blockDim.x / 32;
  state = lane < warps ? letters[lane].value : State();
#pragma unroll 1
  for (int warp = lane + 32; warp < warps; warp += 32) state.merge(letters[warp].value);
  state.merge_lanes(1, 32);
}

// Merges each of `Count` states across `count` threads that lie `stride` apart, `AtOnce` of them at a time. It has
// barriers of its own.
template <int AtOnce, int Count, class State>
__device__ __forceinline__ void merge_each(State *states, void *shared, int stride, int count, int place) {
  // Threads that share a warp merge there first, and then take one slot.
  const bool shares_warp = stride < 32 && (stride & (stride - 1)) == 0 && stride * count % 32 == 0;
  const int lanes = shares_warp ? 32 / stride : 1, slots = blockDim.x / lanes;
  const unsigned origin = threadIdx.x - place * stride;
  State *const column = (State *)shared + (shares_warp ? origin / 32 * stride + origin % 32 : origin);
#pragma unroll
  for (int first = 0; first < Count; first += AtOnce) {
    const int batch = Count - first < AtOnce ? Count - first : AtOnce;
#pragma unroll
    for (int i = 0; i < batch; i++) {
      if (lanes == 2) butterfly(states[first + i], stride, lanes); // only the first lane's bits count
      if (lanes > 2) states[first + i].merge_lanes(stride, lanes);
    }
    if ((place & (lanes - 1)) == 0) {
#pragma unroll
      for (int i = 0; i < batch; i++) column[i * slots + (unsigned)place / lanes * stride] = states[first + i];
    }
    __syncthreads();
#pragma unroll 1
    for (int i = place; i < batch; i += count) {
      State total = column[i * slots];
#pragma unroll 4
      for (int other = 1; other < count / lanes; other++) total.merge(column[i * slots + other * stride]);
      column[i * slots] = total;
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < batch; i++) states[first + i] = column[i * slots];
    __syncthreads();
  }
}

template <int AtOnce, class States>
__device__ __forceinline__ void merge_columns(States &states, void *shared, int stride, int count, int place) {
  merge_each<AtOnce, sizeof(states) / sizeof(*flattened(states))>(flattened(states), shared, stride, count, place);
}

// The sum over this lane and those below it, in groups of `count` lanes.
template <class T> __device__ __forceinline__ T scan_lanes(T x, int count, int lane) {
  Sum<T> sum{x};
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    if (step >= count) continue;
    const T below = __shfl_up_sync(~0u, sum.value, step);
    if (lane >= step) sum.add(below);
  }
  return sum.value;
}

// Turns `Repeat` tiles of values into running sums. Each repeat spans `count` neighbouring threads, of which this is
// number `place`. `carry` holds what came before, and then what comes before the next call.
template <int Repeat, int Tile, class Values, class T>
__device__ __forceinline__ void scan_row(Values &array, Sum<T> &carry, void *shared, int count, int place) {
  T *const values = flattened(array), *const totals = (T *)shared + (threadIdx.x - place) / 32 * Repeat;
  const int lanes = min(count, 32), lane = place % 32, warps = count / 32, warp = place / 32;
  T before[Repeat] = {}, total[Repeat];
#pragma unroll
  for (int r = 0; r < Repeat; r++) {
#pragma unroll
    for (int i = 1; i < Tile; i++) values[r * Tile + i] = plus(values[r * Tile + i], values[r * Tile + i - 1]);
    total[r] = scan_lanes(values[r * Tile + Tile - 1], lanes, lane);
    if (count == 1) continue;
    const T below = __shfl_up_sync(~0u, total[r], 1);
    if (lane) before[r] = below;
    total[r] = __shfl_sync(~0u, total[r], lanes - 1, lanes);
    if (warps > 1 && lane == 0) totals[warp * Repeat + r] = total[r];
  }
  if (warps > 1) __syncthreads();
#pragma unroll
  for (int r = 0; r < Repeat; r++) {
    if (warps > 1) {
      const T sums = scan_lanes(lane < warps ? totals[lane * Repeat + r] : T(0), warps, lane);
      const T below = __shfl_sync(~0u, sums, max(warp - 1, 0));
      if (warp) before[r] = plus(before[r], below);
      total[r] = __shfl_sync(~0u, sums, warps - 1);
    }
#pragma unroll
    for (int i = 0; i < Tile; i++) values[r * Tile + i] = plus(values[r * Tile + i], plus(carry.value, before[r]));
    carry.add(total[r]);
  }
  if (warps > 1) __syncthreads();
}

// Mails the total of a block's scan to the whole cluster.
template <class T> __device__ __forceinline__ void post_total(Sum<T> total, void *shared, long long &box) {
  if ((int)threadIdx.x < cluster_size()) send(((Letter<T> *)shared)[cluster_rank()], total.value, box, threadIdx.x);
  expect_mail(box, cluster_size() * sizeof(Letter<T>));
}

// Adds to `Count` running sums the totals of the cluster's earlier blocks.
template <int Count, class Values> __device__ __forceinline__ void add_earlier_totals(Values &array, void *shared) {
  auto *const values = flattened(array);
  using T = decltype(+*values);
  const int lane = threadIdx.x % 32;
  Sum<T> before{lane < cluster_rank() ? ((Letter<T> *)shared)[lane].value : T(0)};
  before.merge_lanes(1, 32);
#pragma unroll
  for (int i = 0; i < Count; i++) values[i] = plus(values[i], before.value);
}
