// Times the host side of `_launch` against bare calls of cudaLaunchKernelEx with the same kernels and arguments.
//
//     make launch-overhead
//     nvcc -arch=sm_90 -O3 -Ibuild/launch_overhead bench/launch_overhead/main.cu -o build/launch_overhead/main
//     build/launch_overhead/main
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <functional>
#include <vector>

#include "kernel.h"

static bool is_recording;
static std::vector<std::function<cudaError_t()>> bare_launches;

// Stands between the generated launcher and CUDA, to learn what a bare launch must pass.
template <class Kernel, class... Args>
cudaError_t observed_launch(const cudaLaunchConfig_t *config, Kernel *kernel, Args... args) {
  if (is_recording) {
    std::vector<cudaLaunchAttribute> attributes(config->attrs, config->attrs + config->numAttrs);
    bare_launches.push_back([=, copy = *config]() mutable {
      copy.attrs = attributes.data();
      return cudaLaunchKernelEx(&copy, kernel, args...);
    });
  }
  return cudaLaunchKernelEx(config, kernel, args...);
}

#define cudaLaunchKernelEx observed_launch
#include "kernel.cu"
#undef cudaLaunchKernelEx

static void check(int status) {
  if (!status) return;
  fprintf(stderr, "%s\n", add_rms_norm_error(status));
  exit(1);
}

// A batch is too short to fill the driver's queue, so the GPU's time does not count.
template <class Launch> double microseconds_per_call(Launch launch) {
  const int calls = 200;
  check(cudaDeviceSynchronize());
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < calls; i++) launch();
  return std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count() / calls;
}

static double median(std::vector<double> times) {
  std::sort(times.begin(), times.end());
  return times[times.size() / 2];
}

static void *allocate(size_t bytes) {
  void *memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  check(cudaMemset(memory, 0, bytes));
  return memory;
}

// Gives the overhead, in microseconds.
static double measure(int64_t rows, int64_t columns, cudaStream_t stream) {
  size_t workspace_bytes;
  check(add_rms_norm_query(rows, columns, nullptr, &workspace_bytes));
  const size_t bytes = 2 * rows * columns;
  void *x = allocate(bytes), *residual = allocate(bytes), *w = allocate(bytes), *y = allocate(bytes);
  void *workspace = allocate(workspace_bytes + 1);
  const auto generated = [&] {
    check(add_rms_norm_launch(x, residual, w, 1e-6f, y, rows, columns, workspace, stream));
  };
  const auto bare = [] {
    for (auto &launch : bare_launches) check(launch());
  };
  bare_launches.clear();
  is_recording = true;
  generated();
  is_recording = false;

  std::vector<double> generated_times, bare_times;
  for (int batch = 0; batch < 201; batch++) {
    generated_times.push_back(microseconds_per_call(generated));
    bare_times.push_back(microseconds_per_call(bare));
  }
  const double overhead = median(generated_times) - median(bare_times);
  printf("%lld x %lld: _launch %.3f us, bare %.3f us, overhead %.3f us\n", (long long)rows, (long long)columns,
         median(generated_times), median(bare_times), overhead);
  for (void *memory : {x, residual, w, y, workspace}) check(cudaFree(memory));
  return overhead;
}

int main() {
  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  double worst = 0;
  for (int64_t columns : {128, 4096, 4099, 131072}) worst = std::max(worst, measure(4, columns, stream));
  return worst > 1;
}
