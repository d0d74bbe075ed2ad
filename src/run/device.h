// Where kernels run: the first GPU, through CUDA's driver, or the emulator, in the host's memory.
#pragma once

#include <stdbool.h>

#include "run/env.h"

typedef struct Driver Driver;

typedef struct {
  Env env;
  const Driver *driver; // NULL for the emulator
  const char *name;
  int arch;           // of a GPU
  size_t cache_bytes; // of L2
  void *stream;
} Device;

Device emulator_device(Env env);
// That of the first GPU, as 90 for 9.0, or 0 without one.
int gpu_capability(Arena *arena);
// Gives NULL, or why there is no GPU to use.
const char *open_gpu(Env env, Device *device);

// Aligned to 256 bytes.
char *device_allocate(const Device *device, size_t bytes);
void device_free(const Device *device, void *memory);
// Each of these follows the work in the stream. A copy goes either way.
void device_copy(const Device *device, void *to, const void *from, size_t bytes);
void device_fill(const Device *device, void *memory, unsigned char byte, size_t bytes);
void device_wait(const Device *device);

// On a GPU only. The median time, in microseconds, of a CUDA graph of what `enqueue` puts into the stream.
double time_as_graph(const Device *device, void (*enqueue)(const void *context), const void *context);
// On a GPU only. Bytes read and written per microsecond by a large copy.
double copy_rate(const Device *device);
