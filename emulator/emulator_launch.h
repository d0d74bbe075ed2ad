// Launching a kernel: the hardware's limits, and the loop over the grid.
#pragma once

#include <sys/mman.h>

#include "emulator_sync.h"

enum cudaFuncAttribute {
  cudaFuncAttributeMaxDynamicSharedMemorySize = 8,
  cudaFuncAttributePreferredSharedMemoryCarveout = 9,
  cudaFuncAttributeNonPortableClusterSizeAllowed = 14,
};

struct cudaFuncAttributes {
  int maxThreadsPerBlock, maxDynamicSharedSizeBytes, nonPortableClusterSizeAllowed, ptxVersion, binaryVersion;
};

enum cudaLaunchAttributeID {
  cudaLaunchAttributeIgnore = 0,
  cudaLaunchAttributeClusterDimension = 4,
  cudaLaunchAttributeProgrammaticStreamSerialization = 6,
};

struct cudaLaunchAttribute {
  cudaLaunchAttributeID id;
  union {
    struct {
      unsigned x, y, z;
    } clusterDim;
    int programmaticStreamSerializationAllowed;
  } val;
};

struct cudaLaunchConfig_t {
  dim3 gridDim, blockDim;
  size_t dynamicSmemBytes;
  cudaStream_t stream;
  cudaLaunchAttribute *attrs;
  unsigned numAttrs;
};

typedef struct CUgraph_st *cudaGraph_t;
enum cudaStreamCaptureMode { cudaStreamCaptureModeRelaxed = 2 };

namespace fusec_emulator {

inline thread_local cudaStream_t captured_stream;
inline bool is_captured(cudaStream_t stream) { return stream && stream == captured_stream; }

// What cudaFuncSetAttribute has been told, newest first. Entries never change, so readers need no lock.
struct OptIn {
  const void *kernel;
  cudaFuncAttribute attribute;
  int value;
  OptIn *next;
};

inline OptIn *opt_ins;

inline int opted_in(const void *kernel, cudaFuncAttribute attribute) {
  for (const OptIn *entry = __atomic_load_n(&opt_ins, __ATOMIC_ACQUIRE); entry; entry = entry->next)
    if (entry->kernel == kernel && entry->attribute == attribute) return entry->value;
  return 0;
}

inline unsigned largest_cluster(const void *kernel) {
  const bool may_be_large = opted_in(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed) &&
                            fusec_emulator_setting("FUSEC_EMULATOR_CLUSTER", max_cluster) >= max_cluster;
  return may_be_large ? max_cluster : 8;
}

inline cudaError_t refuse(cudaError_t status, const char *reason) {
  fprintf(stderr, "fusec emulator: %s\n", reason);
  return status;
}

inline unsigned long long volume(dim3 size) { return (unsigned long long)size.x * size.y * size.z; }

inline bool fits(dim3 size, dim3 limit) {
  return size.x && size.y && size.z && size.x <= limit.x && size.y <= limit.y && size.z <= limit.z;
}

inline uint3 coordinates(unsigned long long position, dim3 size) {
  return {(unsigned)(position % size.x), (unsigned)(position / size.x % size.y),
          (unsigned)(position / size.x / size.y)};
}

inline cudaError_t check_limits(const cudaLaunchConfig_t &config, dim3 cluster, const void *kernel) {
  const dim3 grid = config.gridDim;
  if (!fits(grid, {0x7fffffff, 65535, 65535}))
    return refuse(cudaErrorInvalidConfiguration, "the grid is empty or too large");
  if (!fits(config.blockDim, {max_threads, max_threads, 64}) || volume(config.blockDim) > max_threads)
    return refuse(cudaErrorInvalidConfiguration, "the block is empty or too large");
  const size_t opted_bytes = (size_t)opted_in(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize);
  if (config.dynamicSmemBytes > (opted_bytes ? opted_bytes : default_shared_limit))
    return refuse(cudaErrorInvalidValue, "more shared memory than the kernel has opted in to");
  const unsigned most = largest_cluster(kernel);
  if (!fits(cluster, {most, most, most}) || volume(cluster) > most)
    return refuse(cudaErrorInvalidClusterSize, "the cluster is empty, or larger than the device and the kernel allow");
  if (grid.x % cluster.x || grid.y % cluster.y || grid.z % cluster.z)
    return refuse(cudaErrorInvalidClusterSize, "the cluster does not divide the grid");
  return cudaSuccess;
}

inline cudaError_t read_attributes(Launch &launch, const cudaLaunchConfig_t &config, dim3 &cluster) {
  for (unsigned i = 0; i < config.numAttrs; i++) {
    const cudaLaunchAttribute &attribute = config.attrs[i];
    if (attribute.id == cudaLaunchAttributeClusterDimension)
      cluster = {attribute.val.clusterDim.x, attribute.val.clusterDim.y, attribute.val.clusterDim.z};
    if (attribute.id == cudaLaunchAttributeProgrammaticStreamSerialization)
      launch.is_dependent = attribute.val.programmaticStreamSerializationAllowed;
  }
  if ((launch.is_dependent || volume(cluster) > 1) && fusec_emulator_arch() < 90)
    return refuse(cudaErrorNotSupported, "clusters and dependent launches need sm_90");
  return cudaSuccess;
}

inline cudaError_t read_order(Launch &launch) {
  const char *order = getenv("FUSEC_EMULATOR_ORDER");
  launch.random_state = (unsigned)fusec_emulator_setting("FUSEC_EMULATOR_SEED", 0);
  if (!order || !*order || !strcmp(order, "forward"))
    launch.order = Order::forward;
  else if (!strcmp(order, "reverse"))
    launch.order = Order::reverse;
  else if (!strcmp(order, "shuffled"))
    launch.order = Order::shuffled;
  else
    return refuse(cudaErrorInvalidValue, "FUSEC_EMULATOR_ORDER must be forward, reverse or shuffled");
  return cudaSuccess;
}

inline size_t thread_count(const Launch &launch) { return (size_t)launch.block_size * (size_t)launch.cluster_size; }

// Only the pages of a stack that are touched take memory.
inline bool allocate(Launch &launch) {
  const size_t count = thread_count(launch);
  launch.blocks = (Block *)calloc((size_t)launch.cluster_size, sizeof(Block));
  launch.threads = (Thread *)calloc(count, sizeof(Thread));
  launch.runnable = (Thread **)calloc(count, sizeof(Thread *));
  launch.fibers = (Fiber *)calloc(count, sizeof(Fiber));
  void *stacks =
      mmap(nullptr, count * stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
  if (stacks == MAP_FAILED) return false;
  launch.stacks = (char *)stacks;
#ifdef MADV_NOHUGEPAGE
  madvise(stacks, count * stack_bytes, MADV_NOHUGEPAGE);
#endif
  return launch.blocks && launch.threads && launch.runnable && launch.fibers;
}

inline void release(Launch &launch) {
  for (int i = 0; i < launch.fiber_count; i++) launch.fibers[i].forget_frames();
  for (int i = 0; i < launch.variable_count; i++)
    for (char *copy : launch.variables[i].copies) free(copy);
  if (launch.stacks) munmap(launch.stacks, thread_count(launch) * stack_bytes);
  for (size_t i = 0; launch.threads && i < thread_count(launch); i++) {
    free(launch.threads[i].chunks.items);
    free(launch.threads[i].products.items);
  }
  free(launch.chunks.items);
  free(launch.fibers);
  free((void *)launch.runnable);
  free(launch.threads);
  free(launch.blocks);
}

// Fills in what is the same for every cluster.
inline void place_threads(Launch &launch) {
  for (int rank = 0; rank < launch.cluster_size; rank++) {
    Block &block = launch.blocks[rank];
    block.rank = rank;
    block.threads = launch.threads + (ptrdiff_t)rank * launch.block_size;
    for (int i = 0; i < launch.block_size; i++) {
      Thread &thread = block.threads[i];
      thread.index = coordinates((unsigned)i, blockDim);
      thread.lane = i % warp_size;
      thread.block = &block;
      thread.warp = &block.warps[i / warp_size];
      thread.warp->lanes = &thread - thread.lane;
    }
  }
}

inline void run_cluster(Launch &launch, uint3 index, dim3 cluster) {
  for (int rank = 0; rank < launch.cluster_size; rank++) {
    Block &block = launch.blocks[rank];
    const uint3 inner = coordinates((unsigned)rank, cluster);
    block.index = {index.x * cluster.x + inner.x, index.y * cluster.y + inner.y, index.z * cluster.z + inner.z};
    block.live = launch.block_size;
    memset(block.at_named_barrier, 0, sizeof block.at_named_barrier);
    for (int i = 0; i < launch.variable_count; i++)
      memset(launch.variables[i].copies[rank], poison, launch.variables[i].bytes);
  }
  launch.live = (int)thread_count(launch);
  launch.phase = 0;
  launch.current = nullptr;
  wake(launch, launch.threads, launch.live, [&](Thread &thread) {
    thread.fiber = nullptr;
    thread.chunks.count = thread.products.count = launch.chunks.count = 0;
    thread.arrivals = thread.waits = 0;
    thread.follows_predecessor = !launch.is_dependent;
    thread.warp->live |= 1U << thread.lane;
    return true;
  });
  launch.host.switch_to(fiber_of(launch, take_next(launch)));
}

// A step that visits every one of `count` positions.
inline unsigned long long random_step(Launch &launch, unsigned long long count) {
  for (;;) {
    const unsigned long long step = 1 + random_below(launch, count);
    unsigned long long divisor = count, rest = step;
    while (rest) {
      const unsigned long long next = divisor % rest;
      divisor = rest;
      rest = next;
    }
    if (divisor == 1) return step;
  }
}

inline void run_grid(Launch &launch, dim3 cluster) {
  const dim3 clusters = {gridDim.x / cluster.x, gridDim.y / cluster.y, gridDim.z / cluster.z};
  const unsigned long long count = volume(clusters);
  unsigned long long position = 0, step = 1;
  if (launch.order == Order::reverse) position = step = count - 1;
  if (launch.order == Order::shuffled) {
    position = random_below(launch, count);
    step = random_step(launch, count);
  }
  place_threads(launch);
  for (unsigned long long i = 0; i < count && !launch.status; i++, position = (position + step) % count)
    run_cluster(launch, coordinates(position, clusters), cluster);
  if (!launch.status && launch.is_dependent && !launch.has_waited)
    launch.status = refuse(cudaErrorLaunchFailure, "a dependent launch never waits for its predecessor");
}

inline cudaError_t run(const cudaLaunchConfig_t &config, const void *kernel, void (*call)(const void *),
                       const void *closure) {
  Launch launch = {};
  dim3 cluster;
  if (cudaError_t status = read_order(launch)) return status;
  if (cudaError_t status = read_attributes(launch, config, cluster)) return status;
  if (cudaError_t status = check_limits(config, cluster, kernel)) return status;
  launch.call = call;
  launch.closure = closure;
  launch.block_size = (int)volume(config.blockDim);
  launch.cluster_size = (int)volume(cluster);
  launch.dynamic_bytes = config.dynamicSmemBytes;
  launch.dynamic_limit = (size_t)opted_in(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize);
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  running = &launch;
  if (allocate(launch))
    run_grid(launch, cluster);
  else
    launch.status = cudaErrorMemoryAllocation;
  running = nullptr;
  release(launch);
  return launch.status;
}

} // namespace fusec_emulator

// Enough of a capture for `_warm_up`: its work is left out, and it gives no graph.
inline cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  fusec_emulator::captured_stream = stream;
  return cudaSuccess;
}

inline cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t *graph) {
  fusec_emulator::captured_stream = nullptr;
  *graph = nullptr;
  return cudaSuccess;
}

inline cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }

template <class Kernel> cudaError_t cudaFuncSetAttribute(Kernel *kernel, cudaFuncAttribute attribute, int value) {
  using namespace fusec_emulator;
  if (attribute == cudaFuncAttributeMaxDynamicSharedMemorySize && (value < 0 || value > fusec_emulator_shared_limit()))
    return refuse(cudaErrorInvalidValue, "more shared memory than the device has");
  if (opted_in((const void *)kernel, attribute) == value) return cudaSuccess;
  OptIn *entry = (OptIn *)malloc(sizeof(OptIn));
  if (!entry) return cudaErrorMemoryAllocation;
  *entry = {(const void *)kernel, attribute, value, nullptr};
  while (!__atomic_compare_exchange_n(&opt_ins, &entry->next, entry, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED))
    continue;
  return cudaSuccess;
}

template <class Kernel> cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, Kernel *kernel) {
  using namespace fusec_emulator;
  const int opted_bytes = opted_in((const void *)kernel, cudaFuncAttributeMaxDynamicSharedMemorySize);
  attributes->maxThreadsPerBlock = max_threads;
  attributes->maxDynamicSharedSizeBytes = opted_bytes ? opted_bytes : (int)default_shared_limit;
  attributes->nonPortableClusterSizeAllowed =
      opted_in((const void *)kernel, cudaFuncAttributeNonPortableClusterSizeAllowed);
  attributes->ptxVersion = attributes->binaryVersion = fusec_emulator_arch();
  return cudaSuccess;
}

template <class Kernel>
cudaError_t cudaOccupancyMaxPotentialClusterSize(int *size, Kernel *kernel, const cudaLaunchConfig_t *) {
  *size = (int)fusec_emulator::largest_cluster((const void *)kernel);
  return cudaSuccess;
}

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               Arguments &&...arguments) {
  const auto closure = [kernel](Parameters... values) { return [=] { kernel(values...); }; }(arguments...);
  const auto call = [](const void *erased) { (*(decltype(&closure))erased)(); };
  if (fusec_emulator::is_captured(config->stream)) return cudaSuccess;
  return fusec_emulator::run(*config, (const void *)kernel, call, &closure);
}
