// Device memory for Rust, from CUDA's runtime or from the emulator's.
#include <cuda_runtime_api.h>

int device_allocate(void **memory, size_t bytes) { return cudaMalloc(memory, bytes); }
int device_free(void *memory) { return cudaFree(memory); }
int device_copy(void *to, const void *from, size_t bytes) { return cudaMemcpy(to, from, bytes, cudaMemcpyDefault); }
