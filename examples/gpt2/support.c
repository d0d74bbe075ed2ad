#include "support.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

void fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("gpt2: error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(EXIT_FAILURE);
}

void check_fusion(int status, const char *(*explain)(int)) {
  if (status) fail("%s", explain(status));
}

void check_cuda(cudaError_t status) {
  if (status != cudaSuccess) fail("%s", cudaGetErrorString(status));
}

File map_file(const char *path) {
  struct stat status;
  int descriptor = open(path, O_RDONLY);
  if (descriptor < 0 || fstat(descriptor, &status)) fail("cannot read %s: %s", path, strerror(errno));
  if (!S_ISREG(status.st_mode)) fail("%s is not a file", path);
  if (!status.st_size) fail("%s is empty", path);
  File file = {mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0), (size_t)status.st_size};
  if (file.bytes == MAP_FAILED) fail("cannot read %s: %s", path, strerror(errno));
  close(descriptor);
  return file;
}

int64_t parse_number(const char *text, const char *what, int64_t least, int64_t limit) {
  char *end;
  int64_t value = strtoll(text, &end, 10);
  if (end == text || *end || value < least || value >= limit)
    fail("%s must be a number from %" PRId64 " to %" PRId64 ", not '%s'", what, least, limit - 1, text);
  return value;
}

double seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

void *host_array(int64_t count, size_t size) {
  void *array = calloc((size_t)count, size);
  if (!array) fail("out of memory");
  return array;
}

void *allocate(cudaStream_t stream, int64_t count, size_t size) {
  void *memory;
  check_cuda(cudaMalloc(&memory, (size_t)count * size));
  check_cuda(cudaMemsetAsync(memory, 0, (size_t)count * size, stream));
  return memory;
}

void upload(cudaStream_t stream, void *to, const void *from, size_t bytes) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, stream));
  check_cuda(cudaStreamSynchronize(stream));
}

void download(cudaStream_t stream, void *to, const void *from, size_t bytes) {
  check_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToHost, stream));
  check_cuda(cudaStreamSynchronize(stream));
}
