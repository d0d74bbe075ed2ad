// Included ahead of a generated .cu: its launches are written down, in the form of `mock_driver.c`, and not run.
#include <cstring>
#include <string>

inline thread_local std::string recorded;

template <class T> void record_argument(T argument) {
  unsigned long long bits = 0;
  std::memcpy(&bits, &argument, sizeof argument);
  recorded += " " + std::to_string(bits);
}

template <class Kernel, class... Args>
cudaError_t record_launch(const cudaLaunchConfig_t *config, Kernel *kernel, Args... args) {
  unsigned cluster = 1, is_dependent = 0;
  for (const cudaLaunchAttribute *a = config->attrs; a < config->attrs + config->numAttrs; a++) {
    if (a->id == cudaLaunchAttributeClusterDimension) cluster = a->val.clusterDim.x;
    if (a->id == cudaLaunchAttributeProgrammaticStreamSerialization)
      is_dependent = a->val.programmaticStreamSerializationAllowed;
  }
  recorded += std::to_string((size_t)kernel);
  for (unsigned number : {config->gridDim.x, config->blockDim.x, cluster, is_dependent}) record_argument(number);
  record_argument(config->stream);
  (record_argument(args), ...);
  recorded += "\n";
  return cudaSuccess;
}

extern "C" const char *take_record() {
  static thread_local std::string taken;
  taken = std::move(recorded);
  recorded.clear();
  return taken.c_str();
}

#define cudaLaunchKernelEx record_launch
