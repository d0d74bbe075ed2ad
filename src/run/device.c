// The driver is loaded on demand, so that fusec builds and starts without CUDA.
#include "run/device.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Each entry is a field, the driver's symbol and its parameters. Each function gives 0 on success.
#define DRIVER_FUNCTIONS(F)                                                                                            \
  F(init, cuInit, unsigned flags)                                                                                      \
  F(error_text, cuGetErrorString, int status, const char **text)                                                       \
  F(get_device, cuDeviceGet, int *device, int ordinal)                                                                 \
  F(get_name, cuDeviceGetName, char *name, int length, int device)                                                     \
  F(get_attribute, cuDeviceGetAttribute, int *value, int attribute, int device)                                        \
  F(retain_context, cuDevicePrimaryCtxRetain, void **context, int device)                                              \
  F(set_context, cuCtxSetCurrent, void *context)                                                                       \
  F(allocate, cuMemAlloc_v2, char **memory, size_t bytes)                                                              \
  F(release, cuMemFree_v2, void *memory)                                                                               \
  F(copy, cuMemcpy, void *to, const void *from, size_t bytes)                                                          \
  F(enqueue_copy, cuMemcpyDtoDAsync_v2, void *to, const void *from, size_t bytes, void *stream)                        \
  F(fill, cuMemsetD8_v2, void *memory, unsigned char byte, size_t bytes)                                               \
  F(create_stream, cuStreamCreate, void **stream, unsigned flags)                                                      \
  F(wait, cuStreamSynchronize, void *stream)                                                                           \
  F(begin_capture, cuStreamBeginCapture_v2, void *stream, int mode)                                                    \
  F(end_capture, cuStreamEndCapture, void *stream, void **graph)                                                       \
  F(instantiate, cuGraphInstantiateWithFlags, void **executable, void *graph, unsigned long long flags)                \
  F(launch_graph, cuGraphLaunch, void *executable, void *stream)                                                       \
  F(destroy_executable, cuGraphExecDestroy, void *executable)                                                          \
  F(destroy_graph, cuGraphDestroy, void *graph)                                                                        \
  F(create_event, cuEventCreate, void **event, unsigned flags)                                                         \
  F(record_event, cuEventRecord, void *event, void *stream)                                                            \
  F(elapsed, cuEventElapsedTime, float *milliseconds, void *start, void *stop)                                         \
  F(destroy_event, cuEventDestroy_v2, void *event)

struct Driver {
#define DECLARE(field, symbol, ...) int (*field)(__VA_ARGS__); // NOLINT(bugprone-macro-parentheses)
  DRIVER_FUNCTIONS(DECLARE)
#undef DECLARE
};

enum { ATTRIBUTE_L2_BYTES = 38, ATTRIBUTE_MAJOR = 75, ATTRIBUTE_MINOR = 76 };
enum { ALIGNMENT = 256, WARM_UPS = 3, SAMPLES = 11 };

static const Driver *load_driver(Arena *arena) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return NULL;
  Driver *driver = NEW(arena, Driver);
  bool is_whole = true;
#define LOAD(field, symbol, ...) is_whole &= (driver->field = dlsym(library, #symbol)) != NULL;
  DRIVER_FUNCTIONS(LOAD)
#undef LOAD
  return is_whole ? driver : NULL;
}

static const char *error_text(const Driver *driver, int status) {
  const char *text = NULL;
  return driver->error_text(status, &text) ? "unknown error" : text;
}

static void check(const Device *device, int status) {
  if (status) FAIL(device->env, "the GPU reports: %s", error_text(device->driver, status));
}

Device emulator_device(Env env) { return (Device){.env = env, .name = "the emulator"}; }

// The driver's threads inherit the mask, and so leave signals to this one, which can hold them off.
static sigset_t hold_signals(void) {
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, &previous);
  return previous;
}

static int identify(const Driver *driver, int *handle, int *capability) {
  int status, major, minor;
  if ((status = driver->init(0)) || (status = driver->get_device(handle, 0)) ||
      (status = driver->get_attribute(&major, ATTRIBUTE_MAJOR, *handle)) ||
      (status = driver->get_attribute(&minor, ATTRIBUTE_MINOR, *handle)))
    return status;
  *capability = 10 * major + minor;
  return 0;
}

int gpu_capability(Arena *arena) {
  const Driver *driver = load_driver(arena);
  int handle, capability = 0;
  sigset_t previous = hold_signals();
  if (driver) identify(driver, &handle, &capability);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  return capability;
}

static int start_gpu(Device *gpu) {
  enum { NAME_BYTES = 256 };
  const Driver *driver = gpu->driver;
  char *name = arena_alloc(gpu->env.arena, NAME_BYTES);
  int status, handle, cache_bytes;
  void *context;
  if ((status = identify(driver, &handle, &gpu->arch)) || (status = driver->get_name(name, NAME_BYTES, handle)) ||
      (status = driver->get_attribute(&cache_bytes, ATTRIBUTE_L2_BYTES, handle)) ||
      (status = driver->retain_context(&context, handle)) || (status = driver->set_context(context)))
    return status;
  gpu->name = name;
  gpu->cache_bytes = (size_t)cache_bytes;
  return driver->create_stream(&gpu->stream, 0);
}

const char *open_gpu(Env env, Device *device) {
  Device gpu = {.env = env, .driver = load_driver(env.arena)};
  if (!gpu.driver) return "NVIDIA's driver (libcuda.so.1) is missing or too old";
  sigset_t previous = hold_signals();
  int status = start_gpu(&gpu);
  pthread_sigmask(SIG_SETMASK, &previous, NULL);
  if (status) return error_text(gpu.driver, status);
  if (gpu.arch < 80) return arena_printf(env.arena, "%s is sm_%d, older than sm_80", gpu.name, gpu.arch);
  *device = gpu;
  return NULL;
}

char *device_allocate(const Device *device, size_t bytes) {
  char *memory;
  if (device->driver) {
    int status = device->driver->allocate(&memory, bytes ? bytes : 1);
    if (status)
      FAIL(device->env, "cannot allocate %zu bytes on the GPU: %s", bytes, error_text(device->driver, status));
    return memory;
  }
  memory = arena_alloc(device->env.arena, bytes + ALIGNMENT);
  return memory + -(uintptr_t)memory % ALIGNMENT;
}

void device_free(const Device *device, void *memory) {
  if (device->driver) check(device, device->driver->release(memory));
}

void device_copy(const Device *device, void *to, const void *from, size_t bytes) {
  if (!device->driver)
    memcpy(to, from, bytes);
  else if (bytes)
    check(device, device->driver->copy(to, from, bytes));
}

void device_fill(const Device *device, void *memory, unsigned char byte, size_t bytes) {
  if (!device->driver)
    memset(memory, byte, bytes);
  else if (bytes)
    check(device, device->driver->fill(memory, byte, bytes));
}

void device_wait(const Device *device) {
  if (device->driver) check(device, device->driver->wait(device->stream));
}

static int compare_floats(const void *a, const void *b) {
  float first = *(const float *)a, second = *(const float *)b;
  return (first > second) - (first < second);
}

// Everything is enqueued before the first wait, so that the GPU never idles between two events.
static double median_microseconds(const Device *device, int (*enqueue)(const Device *, void *), void *context) {
  const Driver *driver = device->driver;
  void *events[SAMPLES + 1];
  float milliseconds[SAMPLES];
  for (int i = 0; i <= SAMPLES; i++) check(device, driver->create_event(&events[i], 0));
  for (int i = 1 - WARM_UPS; i <= SAMPLES; i++) {
    check(device, enqueue(device, context));
    if (i >= 0) check(device, driver->record_event(events[i], device->stream));
  }
  device_wait(device);
  for (int i = 0; i < SAMPLES; i++) check(device, driver->elapsed(&milliseconds[i], events[i], events[i + 1]));
  for (int i = 0; i <= SAMPLES; i++) check(device, driver->destroy_event(events[i]));
  qsort(milliseconds, SAMPLES, sizeof *milliseconds, compare_floats);
  return 1000.0 * milliseconds[SAMPLES / 2];
}

static int enqueue_graph(const Device *device, void *executable) {
  return device->driver->launch_graph(executable, device->stream);
}

double time_as_graph(const Device *device, void (*enqueue)(const void *context), const void *context) {
  const Driver *driver = device->driver;
  void *graph, *executable;
  check(device, driver->begin_capture(device->stream, 0));
  enqueue(context);
  check(device, driver->end_capture(device->stream, &graph));
  check(device, driver->instantiate(&executable, graph, 0));
  double microseconds = median_microseconds(device, enqueue_graph, executable);
  check(device, driver->destroy_executable(executable));
  check(device, driver->destroy_graph(graph));
  return microseconds;
}

enum { COPY_BYTES = 1 << 29 };

static int enqueue_copy(const Device *device, void *memory) {
  return device->driver->enqueue_copy((char *)memory + COPY_BYTES, memory, COPY_BYTES, device->stream);
}

double copy_rate(const Device *device) {
  char *memory = device_allocate(device, 2 * (size_t)COPY_BYTES);
  double microseconds = median_microseconds(device, enqueue_copy, memory);
  device_free(device, memory);
  return 2.0 * COPY_BYTES / microseconds;
}
