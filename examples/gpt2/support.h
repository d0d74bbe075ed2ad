// What both programs need of the system and the device. Any fault ends the program.
#pragma once

#include <cuda_runtime_api.h>
#include <stddef.h>
#include <stdint.h>

// CHECK(embed, query(...)) calls embed_query.
#define CHECK(fusion, call) check_fusion(fusion##_##call, fusion##_error)

typedef struct {
  const char *bytes;
  size_t size;
} File;

_Noreturn void fail(const char *format, ...) __attribute__((format(printf, 1, 2)));
void check_fusion(int status, const char *(*explain)(int));
void check_cuda(cudaError_t status);

File map_file(const char *path);
// An integer from `least` to just below `limit`.
int64_t parse_number(const char *text, const char *what, int64_t least, int64_t limit);
double seconds(void);

// Both give zeros.
void *host_array(int64_t count, size_t size);
void *allocate(cudaStream_t stream, int64_t count, size_t size);
// Both wait for the stream.
void upload(cudaStream_t stream, void *to, const void *from, size_t bytes);
void download(cudaStream_t stream, void *to, const void *from, size_t bytes);
