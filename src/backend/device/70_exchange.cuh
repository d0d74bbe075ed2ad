// Combines states across warps and blocks. The order is fixed, and every thread that takes part gets the same bits.

// Before a barrier. `count` neighbouring threads take part: a power of two up to a warp, or whole warps.
template <class State> __device__ __forceinline__ void reduce_in_warps(State &state, void *shared, int count) {
  state.merge_lanes(1, min(count, 32));
  if (count > 32 && threadIdx.x % 32 == 0) ((State *)shared)[threadIdx.x / 32] = state;
}

// After the barrier. `place` is this thread's among the `count`.
template <class State>
__device__ __forceinline__ void reduce_across_warps(State &state, void *shared, int count, int place) {
  if (count <= 32) return;
  const int warps = count / 32, lanes = warps <= 2 ? 2 : warps <= 4 ? 4 : warps <= 8 ? 8 : warps <= 16 ? 16 : 32;
  const int slot = threadIdx.x & (lanes - 1);
  state = slot < warps ? ((State *)shared)[(threadIdx.x - place) / 32 + slot] : State();
  state.merge_lanes(1, lanes);
}

// Each warp sends its state to the first `receivers` blocks.
template <class State>
__device__ __forceinline__ void send_warp_states(State &state, void *shared, long long &mbarrier, int receivers) {
  state.merge_lanes(1, 32);
  const int lane = threadIdx.x % 32, warps = blockDim.x / 32;
  if (lane < receivers)
    store_remote(((RemoteSlot<State> *)shared)[cluster_rank() * warps + threadIdx.x / 32], state, mbarrier, lane);
  expect_bytes(mbarrier, cluster_size() * warps * sizeof(RemoteSlot<State>));
}

template <class State> __device__ __forceinline__ void reduce_across_cluster(State &state, void *shared) {
  const RemoteSlot<State> *const slots = (RemoteSlot<State> *)shared;
  const int lane = threadIdx.x % 32, warps = cluster_size() * blockDim.x / 32;
  state = lane < warps ? slots[lane].value : State();
#pragma unroll 1
  for (int warp = lane + 32; warp < warps; warp += 32) state.merge(slots[warp].value);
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

// The state of the lane `distance` below this one.
template <class State> __device__ __forceinline__ State state_below(State state, int distance) {
  unsigned words[(sizeof(State) + 3) / 4] = {};
  memcpy(words, &state, sizeof(State));
#pragma unroll
  for (unsigned &word : words) word = __shfl_up_sync(~0u, word, distance);
  memcpy((void *)&state, words, sizeof(State));
  return state;
}

// The state of one lane in each group of `count`.
template <class State> __device__ __forceinline__ State state_in_lane(State state, int lane, int count) {
  unsigned words[(sizeof(State) + 3) / 4] = {};
  memcpy(words, &state, sizeof(State));
#pragma unroll
  for (unsigned &word : words) word = __shfl_sync(~0u, word, lane, count);
  memcpy((void *)&state, words, sizeof(State));
  return state;
}

template <class State> __device__ __forceinline__ State merged(State earlier, State later) {
  earlier.merge(later);
  return earlier;
}

// Merges this lane's state with those below it, in groups of `count` lanes.
template <class State> __device__ __forceinline__ State scan_lanes(State state, int count, int lane) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    if (step >= count) continue;
    const State below = state_below(state, step);
    if (lane >= step) state = merged(below, state);
  }
  return state;
}

// Turns `Repeat` tiles of states into running ones. Each repeat spans `count` neighbouring threads, of which this is
// number `place`. `carry` holds what came before, and then what comes before the next call. With `Exclusive`, a running
// state stops short of its own element.
template <int Repeat, int Tile, bool Exclusive = false, class States, class State>
__device__ __forceinline__ void scan_row(States &array, State &carry, void *shared, int count, int place) {
  State *const states = flattened(array), *const totals = (State *)shared + (threadIdx.x - place) / 32 * Repeat;
  const int lanes = min(count, 32), lane = place % 32, warps = count / 32, warp = place / 32;
  State before[Repeat], total[Repeat];
#pragma unroll
  for (int r = 0; r < Repeat; r++) {
#pragma unroll
    for (int i = r * Tile + 1; i < (r + 1) * Tile; i++) states[i] = merged(states[i - 1], states[i]);
    total[r] = scan_lanes(states[r * Tile + Tile - 1], lanes, lane);
    if (count == 1) continue;
    const State below = state_below(total[r], 1);
    if (lane) before[r] = below;
    total[r] = state_in_lane(total[r], lanes - 1, lanes);
    if (warps > 1 && lane == 0) totals[warp * Repeat + r] = total[r];
  }
  if (warps > 1) __syncthreads();
#pragma unroll
  for (int r = 0; r < Repeat; r++) {
    if (warps > 1) {
      const State running = scan_lanes(lane < warps ? totals[lane * Repeat + r] : State(), warps, lane);
      const State below = state_in_lane(running, max(warp - 1, 0), 32);
      if (warp) before[r] = merged(below, before[r]);
      total[r] = state_in_lane(running, warps - 1, 32);
    }
    const State start = merged(carry, before[r]);
#pragma unroll
    for (int i = Tile - 1; i >= 0; i--)
      states[r * Tile + i] = i < Exclusive ? start : merged(start, states[r * Tile + i - Exclusive]);
    carry.merge(total[r]);
  }
  if (warps > 1) __syncthreads();
}

// Sends the total of a block's scan to the whole cluster.
template <class State> __device__ __forceinline__ void broadcast_total(State total, void *shared, long long &mbarrier) {
  if ((int)threadIdx.x < cluster_size())
    store_remote(((RemoteSlot<State> *)shared)[cluster_rank()], total, mbarrier, threadIdx.x);
  expect_bytes(mbarrier, cluster_size() * sizeof(RemoteSlot<State>));
}

// Puts the totals of the cluster's earlier blocks before each of `Count` running states.
template <int Count, class States> __device__ __forceinline__ void add_earlier_totals(States &array, void *shared) {
  auto *const states = flattened(array);
  using State = decltype(merged(*states, *states));
  const int lane = threadIdx.x % 32;
  const State own = lane < cluster_rank() ? ((RemoteSlot<State> *)shared)[lane].value : State();
  const State before = state_in_lane(scan_lanes(own, 16, lane), 15, 32);
#pragma unroll
  for (int i = 0; i < Count; i++) states[i] = merged(before, states[i]);
}
