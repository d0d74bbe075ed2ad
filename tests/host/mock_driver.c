// The part of the driver API that `examples/manifest_host` calls, against the real header. It reports each launch.
#include <cuda.h>
#include <string.h>

typedef void Observer(const char *kernel, unsigned blocks, unsigned threads, unsigned cluster, unsigned is_dependent,
                      void *stream, void **args);

static Observer *observer;
static char kernel_name[256];
static int allows_large_clusters, largest_cluster = 16;

void observe(Observer *function) { observer = function; }

CUresult cuModuleLoadData(CUmodule *module, const void *image) {
  *module = (CUmodule)kernel_name;
  return memcmp(image, "\177ELF", 4) != 0 ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

CUresult cuModuleGetFunction(CUfunction *function, CUmodule module, const char *name) {
  *function = (CUfunction)strncpy((char *)module, name, sizeof kernel_name - 1);
  allows_large_clusters = 0;
  return CUDA_SUCCESS;
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  allows_large_clusters = function && attribute == CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED && value;
  return CUDA_SUCCESS;
}

void limit_clusters(int blocks) { largest_cluster = blocks; }

CUresult cuOccupancyMaxPotentialClusterSize(int *size, CUfunction function, const CUlaunchConfig *config) {
  *size = allows_large_clusters ? largest_cluster : 8;
  return function && config->blockDimX ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernelEx(const CUlaunchConfig *config, CUfunction function, void **args, void **extra) {
  unsigned cluster = 1, is_dependent = 0;
  for (unsigned i = 0; i < config->numAttrs; i++) {
    const CUlaunchAttribute *attribute = &config->attrs[i];
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION) cluster = attribute->value.clusterDim.x;
    if (attribute->id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION)
      is_dependent = attribute->value.programmaticStreamSerializationAllowed;
  }
  if (extra || (cluster > 8 && (!allows_large_clusters || cluster > (unsigned)largest_cluster)))
    return CUDA_ERROR_INVALID_VALUE;
  observer((const char *)function, config->gridDimX, config->blockDimX, cluster, is_dependent, config->hStream, args);
  return CUDA_SUCCESS;
}
