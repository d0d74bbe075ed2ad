// The runtime's calls, for C and C++. Device memory is host memory, and all work is done when its call returns.
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

#if !defined(__cplusplus) && __STDC_VERSION__ < 201112L
void *aligned_alloc(size_t alignment, size_t bytes);
#endif

typedef enum cudaError {
  cudaSuccess = 0,
  cudaErrorInvalidValue = 1,
  cudaErrorMemoryAllocation = 2,
  cudaErrorInvalidConfiguration = 9,
  cudaErrorInvalidDevice = 101,
  cudaErrorNoKernelImageForDevice = 209,
  cudaErrorIllegalAddress = 700,
  cudaErrorMisalignedAddress = 716,
  cudaErrorLaunchFailure = 719,
  cudaErrorNotSupported = 801,
  cudaErrorInvalidClusterSize = 912,
  cudaErrorUnknown = 999,
} cudaError_t;

typedef struct CUstream_st *cudaStream_t;

enum { cudaStreamDefault = 0, cudaStreamNonBlocking = 1 };

enum cudaMemcpyKind {
  cudaMemcpyHostToHost,
  cudaMemcpyHostToDevice,
  cudaMemcpyDeviceToHost,
  cudaMemcpyDeviceToDevice,
  cudaMemcpyDefault,
};

enum cudaDeviceAttr {
  cudaDevAttrMultiProcessorCount = 16,
  cudaDevAttrComputeCapabilityMajor = 75,
  cudaDevAttrComputeCapabilityMinor = 76,
  cudaDevAttrMaxSharedMemoryPerBlockOptin = 97,
};

static inline int fusec_emulator_setting(const char *name, int otherwise) {
  const char *value = getenv(name);
  return value && *value ? (int)strtol(value, NULL, 10) : otherwise;
}

// 90 for sm_90.
static inline int fusec_emulator_arch(void) { return fusec_emulator_setting("FUSEC_EMULATOR_ARCH", 90); }

// The most shared memory that a block can opt in to.
static inline int fusec_emulator_shared_limit(void) {
  const int arch = fusec_emulator_arch();
  return 1024 * (arch == 80 || arch == 87 ? 163 : arch >= 90 && arch < 120 ? 227 : 99);
}

static inline const char *cudaGetErrorString(cudaError_t error) {
  switch (error) {
  case cudaSuccess: return "no error";
  case cudaErrorInvalidValue: return "invalid argument";
  case cudaErrorMemoryAllocation: return "out of memory";
  case cudaErrorInvalidConfiguration: return "invalid launch configuration";
  case cudaErrorInvalidDevice: return "invalid device";
  case cudaErrorNoKernelImageForDevice: return "no kernel for this device";
  case cudaErrorIllegalAddress: return "illegal address";
  case cudaErrorMisalignedAddress: return "misaligned address";
  case cudaErrorLaunchFailure: return "launch failure";
  case cudaErrorNotSupported: return "operation not supported";
  case cudaErrorInvalidClusterSize: return "invalid cluster size";
  default: return "unknown error";
  }
}

static inline cudaError_t cudaGetDeviceCount(int *count) {
  *count = 1;
  return cudaSuccess;
}

// A failure is reported only by the call that meets it.
static inline cudaError_t cudaGetLastError(void) { return cudaSuccess; }

static inline cudaError_t cudaGetDevice(int *device) {
  *device = 0;
  return cudaSuccess;
}

static inline cudaError_t cudaSetDevice(int device) { return device ? cudaErrorInvalidDevice : cudaSuccess; }

static inline cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int device) {
  if (device) return cudaErrorInvalidDevice;
  switch (attribute) {
  case cudaDevAttrMultiProcessorCount: *value = fusec_emulator_setting("FUSEC_EMULATOR_SM_COUNT", 132); break;
  case cudaDevAttrComputeCapabilityMajor: *value = fusec_emulator_arch() / 10; break;
  case cudaDevAttrComputeCapabilityMinor: *value = fusec_emulator_arch() % 10; break;
  case cudaDevAttrMaxSharedMemoryPerBlockOptin: *value = fusec_emulator_shared_limit(); break;
  default: return cudaErrorInvalidValue;
  }
  return cudaSuccess;
}

// New memory is filled with 0xff, which is NaN in every float type.
static inline cudaError_t cudaMalloc(void **pointer, size_t bytes) {
  const size_t padded = (bytes + 255) / 256 * 256;
  *pointer = bytes && padded ? aligned_alloc(256, padded) : NULL;
  if (*pointer) memset(*pointer, 0xff, padded);
  return *pointer || !bytes ? cudaSuccess : cudaErrorMemoryAllocation;
}

static inline cudaError_t cudaFree(void *pointer) {
  free(pointer);
  return cudaSuccess;
}

static inline cudaError_t cudaMemcpy(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind) {
  if (kind > cudaMemcpyDefault || (bytes && (!to || !from))) return cudaErrorInvalidValue;
  if (bytes) memcpy(to, from, bytes);
  return cudaSuccess;
}

static inline cudaError_t cudaMemset(void *to, int byte, size_t bytes) {
  if (bytes && !to) return cudaErrorInvalidValue;
  if (bytes) memset(to, byte, bytes);
  return cudaSuccess;
}

#ifdef __cplusplus
#define FUSEC_EMULATOR_STREAM cudaStream_t stream [[maybe_unused]] = nullptr
template <class T> cudaError_t cudaMalloc(T **pointer, size_t bytes) { return cudaMalloc((void **)pointer, bytes); }
#else
#define FUSEC_EMULATOR_STREAM cudaStream_t stream __attribute__((unused))
#endif

static inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, enum cudaMemcpyKind kind,
                                          FUSEC_EMULATOR_STREAM) {
  return cudaMemcpy(to, from, bytes, kind);
}

static inline cudaError_t cudaMemsetAsync(void *to, int byte, size_t bytes, FUSEC_EMULATOR_STREAM) {
  return cudaMemset(to, byte, bytes);
}

static inline cudaError_t cudaStreamCreate(cudaStream_t *stream) {
  *stream = (cudaStream_t)malloc(1);
  return *stream ? cudaSuccess : cudaErrorMemoryAllocation;
}

static inline cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags) {
  return flags > cudaStreamNonBlocking ? cudaErrorInvalidValue : cudaStreamCreate(stream);
}

static inline cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cudaFree(stream); }
static inline cudaError_t cudaStreamSynchronize(FUSEC_EMULATOR_STREAM) { return cudaSuccess; }
static inline cudaError_t cudaDeviceSynchronize(void) { return cudaSuccess; }
