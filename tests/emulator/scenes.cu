// Small kernels, some right and some with a planted fault. `scenes NAME` runs one, prints its output, and exits with 1
// if the launch failed. The test puts the device helpers in front of this text.
#include <math.h>
#include <pthread.h>

namespace {

__global__ void warp_operations(int *out) {
  const int lane = threadIdx.x;
  out[lane] = __shfl_xor_sync(~0u, lane, 5);
  out[32 + lane] = (int)__shfl_up_sync(~0u, (float)lane, 3, 8);
  out[64 + lane] = (int)__shfl_down_sync(~0u, (double)lane, 3, 16);
  out[96 + lane] = (int)(__shfl_sync(~0u, (long long)lane << 40, 6, 4) >> 40);
  out[128 + lane] = (int)__ballot_sync(lane < 16 ? 0xffffu : 0xffff0000u, lane % 3 == 0);
  if (lane >= 20) return;
  out[160 + lane] = __shfl_down_sync(~0u, lane, 2);
}

// Every thread gets the sum of the cluster's thread numbers, in each of four rounds.
__global__ void cluster_sum(int *out) {
  SHARED(long long[2], mbarriers);
  SHARED(RemoteSlot<int>[2][32], of_warp);
  init_mbarriers(mbarriers);
  int own = blockIdx.x * blockDim.x + threadIdx.x, sum = 0;
  for (int bit = 16; bit; bit /= 2) own += __shfl_xor_sync(~0u, own, bit);
  await_mbarrier_init();
  const int lane = threadIdx.x % 32, warps = cluster_size() * blockDim.x / 32;
  for (int round = 0; round < 4; round++) {
    RemoteSlot<int> *const slots = of_warp[round % 2];
    if (lane < cluster_size())
      store_remote(slots[(cluster_rank() * blockDim.x + threadIdx.x) / 32], own + round, mbarriers[round % 2], lane);
    expect_bytes(mbarriers[round % 2], warps * sizeof(int));
    await_mbarrier(mbarriers[round % 2], round / 2);
    for (int warp = 0; warp < warps; warp++) sum += slots[warp].value - round;
    __syncwarp();
  }
  out[blockIdx.x] = sum / 4;
}

__global__ void visit(int *out) { out[1 + atomicAdd(out, 1)] = blockIdx.x * blockDim.x + threadIdx.x; }

__global__ void stale_shared(int *out) {
  SHARED(int, value);
  out[blockIdx.x] = value;
  value = 7;
}

__global__ void missing_barrier(int *out) {
  SHARED(int, value);
  if (threadIdx.x == 0) value = 7;
  if (threadIdx.x == 32) *out = value;
}

__global__ void early_exit(int *out) {
  if (threadIdx.x % 2) return;
  atomicAdd(out, 1);
  __syncthreads();
  out[1] = *out;
}

__global__ void divergent_barrier(int *out) {
  if (threadIdx.x < 32) {
    __syncthreads();
    *out = 1;
  } else {
    __syncthreads();
  }
}

__global__ void partial_shuffle(int *out) {
  if (threadIdx.x < 16) *out = __shfl_xor_sync(~0u, 1, 1);
  __syncthreads();
}

__global__ void mixed_operations(int *out) {
  *out = threadIdx.x < 16 ? __shfl_xor_sync(~0u, 1, 1) : __any_sync(~0u, 1);
}

__global__ void outside_mask(int *out) { *out = __shfl_xor_sync(1, 1, 1); }
__global__ void misaligned(int *out) { fusec_emulator::check_alignment(out + 1, 16); }
__global__ void wait_only(int *) { await_mbarrier_init(); }
__global__ void nothing(int *) {}

__global__ void arrive_twice(int *) {
  fusec_emulator::cluster_arrive();
  fusec_emulator::cluster_arrive();
}

template <bool Before, bool After, int Step = 1, int Bytes = 4> __global__ void remote_write(int *out) {
  SHARED(long long[2], mbarriers);
  SHARED(RemoteSlot<int>, slot);
  init_mbarriers(mbarriers);
  if (Before) await_mbarrier_init();
  if (threadIdx.x == 0) store_remote(slot, 7, mbarriers[0], cluster_rank() ^ Step);
  expect_bytes(mbarriers[0], Bytes);
  if (After) await_mbarrier(mbarriers[0], 0);
  *out = slot.value;
}

__global__ void late_wait(int *out) {
  atomicAdd(out, 1);
  wait_for_predecessor();
}

__global__ void timely_wait(int *out) {
  wait_for_predecessor();
  atomicAdd(out, 1);
}

template <int Count> __global__ void write_shared(int *out) {
  SHARED(int[Count], values);
  int *volatile escaped = values;
  escaped[threadIdx.x] = 1;
  *out = values[0];
}

__global__ void write_dynamic(int *out) { *out = dynamic_shared()[65535] = 1; }

__global__ void write_local(int *out) {
  int values[4] = {};
  __syncthreads();
  int *volatile escaped = values;
  escaped[threadIdx.x] = 1;
  *out = values[0];
}

struct Scene {
  const char *name;
  void (*kernel)(int *);
  dim3 grid = 1, block = 1;
  unsigned cluster = 1;
  bool opts_in = false, is_dependent = false;
  int shared_bytes = 0;
};

const Scene scenes[] = {
    {"warp_operations", warp_operations, 1, 32},
    {"cluster_sum", cluster_sum, 32, 64, 16, true},
    {"visit", visit, 6, 4},
    {"stale_shared", stale_shared, 2},
    {"missing_barrier", missing_barrier, 1, 64},
    {"early_exit", early_exit, 1, 70},
    {"remote_write", remote_write<true, true>, 2, 2, 2},
    {"timely_wait", timely_wait, 3, 1, 1, false, true},
    {"dynamic_shared", write_dynamic, 1, 1, 1, true, false, 65536},
    {"divergent_barrier", divergent_barrier, 1, 64},
    {"partial_shuffle", partial_shuffle, 1, 32},
    {"mixed_operations", mixed_operations, 1, 32},
    {"outside_mask", outside_mask, 1, 2},
    {"misaligned", misaligned},
    {"wait_only", wait_only},
    {"arrive_twice", arrive_twice},
    {"remote_before_start", remote_write<false, true>, 2, 1, 2},
    {"remote_after_exit", remote_write<true, false>, 2, 2, 2},
    {"remote_outside", remote_write<true, true, 2>, 2, 2, 2},
    {"lost_remote_store", remote_write<true, true, 1, 8>, 2, 2, 2},
    {"remote_store_without_cluster", remote_write<true, true, 0>, 1, 2},
    {"late_wait", late_wait, 1, 1, 1, false, true},
    {"no_wait", nothing, 1, 1, 1, false, true},
    {"empty_grid", nothing, 0},
    {"tall_grid", nothing, {1, 65536}},
    {"large_block", nothing, 1, {32, 33}},
    {"large_cluster", nothing, 16, 1, 16},
    {"ragged_cluster", nothing, 3, 1, 2},
    {"large_static", write_shared<12289>},
    {"large_dynamic", write_dynamic, 1, 1, 1, false, false, 65536},
    {"past_shared", write_shared<4>, 1, 5},
    {"past_local", write_local, 1, 5},
};

struct Run {
  const Scene *scene;
  alignas(16) int out[192];
  cudaError_t status;
};

void *launch(void *argument) {
  Run &run = *(Run *)argument;
  const Scene &scene = *run.scene;
  if (scene.opts_in) {
    cudaFuncSetAttribute(scene.kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1);
    cudaFuncSetAttribute(scene.kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, scene.shared_bytes);
  }
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeClusterDimension;
  attributes[0].val.clusterDim = {scene.cluster, 1, 1};
  attributes[1].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[1].val.programmaticStreamSerializationAllowed = scene.is_dependent;
  const cudaLaunchConfig_t config = {scene.grid, scene.block, (size_t)scene.shared_bytes, nullptr, attributes, 2};
  run.status = cudaLaunchKernelEx(&config, scene.kernel, run.out);
  return nullptr;
}

} // namespace

// The scenes run all at once, each on a host thread of its own, and each prints a line.
int main(int count, char **names) {
  static Run runs[8];
  pthread_t threads[8];
  for (int i = 1; i < count; i++) {
    for (const Scene &scene : scenes)
      if (!strcmp(scene.name, names[i])) runs[i].scene = &scene;
    pthread_create(&threads[i], nullptr, launch, &runs[i]);
  }
  bool failed = false;
  for (int i = 1; i < count; i++) {
    pthread_join(threads[i], nullptr);
    for (int value : runs[i].out) printf("%d ", value);
    printf("\n");
    failed |= runs[i].status != cudaSuccess;
  }
  return failed;
}
