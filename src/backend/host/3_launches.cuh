// Checking arguments, loading kernels and launching them.

// Whether no dimension is negative, and the tensor's bytes can be counted.
inline bool is_shape(Sizes shape, Size bytes) {
  for (Size extent : shape) {
    if (extent.value < 0 || extent.value > INT64_MAX) return false;
    bytes = bytes * extent;
  }
  return holds(bytes <= INT64_MAX);
}

inline bool is_empty(Sizes shape) {
  for (Size extent : shape)
    if (extent.value == 0) return true;
  return false;
}

inline bool points_to(Size address, Sizes shape, int alignment) {
  return (address.value != 0 && (address.value & (alignment - 1)) == 0) || is_empty(shape);
}

// Whether the strides are given, and the distance between any two elements can be counted in bytes.
static bool are_strides(const int64_t *strides, Sizes shape, int element_bytes) {
  if (!strides) return false;
  Size reach = 0;
  for (Size extent : shape) reach = reach + magnitude(*strides++) * (extent - 1);
  return holds(reach * element_bytes <= INT64_MAX) || is_empty(shape);
}

inline void report_shape(int64_t *out, Sizes shape) {
  if (!out) return;
  for (Size extent : shape) *out++ = (int64_t)extent.value;
}

// One value for each device, shared by all threads.
template <class T> struct PerDevice {
  std::atomic<T> slots[256];
  int find(std::atomic<T> *&slot) {
    int device;
    if (int status = cudaGetDevice(&device)) return status;
    if (device >= int(sizeof slots / sizeof *slots)) return cudaErrorInvalidDevice;
    slot = &slots[device];
    return 0;
  }
};

// For each device on which a fusion is ready, the architecture that its kernels there were compiled for.
struct ReadyDevices : PerDevice<int> {
  int add_current(int arch) {
    std::atomic<int> *slot;
    if (int status = find(slot)) return status;
    *slot = arch;
    return 0;
  }
  int prepare_current(int (*init)(), int &arch) {
    std::atomic<int> *slot;
    if (int status = find(slot)) return status;
    if (int status = *slot ? 0 : init()) return status;
    arch = *slot;
    return 0;
  }
};

// Asking for a kernel's attributes loads it.
template <class Kernel> int load_kernel(Kernel *kernel, int &arch) {
  cudaFuncAttributes attributes;
  if (int status = cudaFuncGetAttributes(&attributes, kernel)) return status;
  arch = attributes.ptxVersion;
  return 0;
}

// Where the device refuses, `has_room` says no.
template <class Kernel> void allow_large_clusters(Kernel *kernel) {
  if (cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1)) cudaGetLastError();
}

template <class Kernel> int allow_shared_bytes(Kernel *kernel, int bytes) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

struct Grid {
  Size blocks, threads, cluster = 1;
  bool is_dependent = false; // it may start before the previous kernel ends, and waits for that one itself
  int shared_bytes = 0;
};

// Clusters of more than 8 blocks fit only some GPUs, and only some green contexts of those, so each launch asks.
template <class Kernel> bool has_room(Kernel *kernel, Grid grid, void *stream) {
  if (grid.cluster.value <= 8) return true;
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3((unsigned)grid.cluster.value);
  config.blockDim = dim3((unsigned)grid.threads.value);
  config.stream = (cudaStream_t)stream;
  int largest = 0;
  if (cudaOccupancyMaxPotentialClusterSize(&largest, kernel, &config)) cudaGetLastError();
  return grid.cluster.value <= largest;
}

inline int64_t plain(Size argument) { return (int64_t)argument.value; }
template <class T> T plain(T argument) { return argument; }

template <class... Params, class... Arguments>
int launch(void (*kernel)(Params...), Grid grid, void *stream, Arguments... arguments) {
  if (grid.blocks.value <= 0) return 0;
  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {};
  config.gridDim = dim3((unsigned)grid.blocks.value);
  config.blockDim = dim3((unsigned)grid.threads.value);
  config.stream = (cudaStream_t)stream;
  config.dynamicSmemBytes = grid.shared_bytes;
  config.attrs = attributes;
  if (grid.cluster.value > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {(unsigned)grid.cluster.value, 1, 1};
  }
  if (grid.is_dependent) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  return cudaLaunchKernelEx(&config, kernel, (Params)plain(arguments)...);
}

// For a function so long that optimising it would take minutes.
#ifdef __clang__
#define UNOPTIMIZED __attribute__((optnone))
#else
#define UNOPTIMIZED __attribute__((optimize("O0")))
#endif
