// Stands in for libcuda.so.1 in tests of `fusec bench` and `fusec tune`. Memory is the host's. Work takes the time
// that it declares, on a clock that nothing else moves.
#include <stdlib.h>
#include <string.h>

enum { INVALID_VALUE = 1, L2_BYTES = 1 << 20, BYTES_PER_MICROSECOND = 2000000 };

static double now, *capture; // in microseconds
static int graphs;

void fake_gpu_work(double microseconds) { *(capture ? capture : &now) += microseconds; }
int fake_gpu_graphs(void) { return graphs; }

static int release(void *memory) {
  free(memory);
  return 0;
}

int cuInit(unsigned flags) { return *getenv("FAKE_GPU_ARCH") ? 0 : INVALID_VALUE; }
int cuGetExportTable(const void **table, const void *id) { return INVALID_VALUE; } // NVRTC asks for its cache
int cuGetErrorString(int status, const char **text) { return *text = "no device", 0; }
int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, 0; }
int cuDeviceGetName(char *name, int length, int device) { return strncpy(name, "Fake GPU", length), 0; }
int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &now, 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuStreamCreate(void **stream, unsigned flags) { return *stream = &now, 0; }
int cuStreamSynchronize(void *stream) { return capture ? INVALID_VALUE : 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  int arch = atoi(getenv("FAKE_GPU_ARCH"));
  *value = attribute == 75 ? arch / 10 : attribute == 76 ? arch % 10 : L2_BYTES;
  return 0;
}

int cuMemAlloc_v2(void **memory, size_t bytes) { return !bytes || capture || posix_memalign(memory, 256, bytes); }
int cuMemFree_v2(void *memory) { return release(memory); }
int cuMemcpy(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int cuMemsetD8_v2(void *memory, unsigned char byte, size_t bytes) { return memset(memory, byte, bytes), 0; }

int cuMemcpyDtoDAsync_v2(void *to, const void *from, size_t bytes, void *stream) {
  fake_gpu_work(2.0 * (double)bytes / BYTES_PER_MICROSECOND);
  return 0;
}

int cuStreamBeginCapture_v2(void *stream, int mode) { return !(capture = calloc(1, sizeof *capture)); }
int cuStreamEndCapture(void *stream, double **graph) { return *graph = capture, capture = NULL, graphs++, 0; }
int cuGraphInstantiateWithFlags(void **executable, void *graph, long long flags) { return *executable = graph, 0; }
int cuGraphLaunch(const double *executable, void *stream) { return now += *executable, 0; }
int cuGraphExecDestroy(void *executable) { return 0; }
int cuGraphDestroy(void *graph) { return release(graph); }

int cuEventCreate(double **event, unsigned flags) { return !(*event = malloc(sizeof **event)); }
int cuEventRecord(double *event, void *stream) { return *event = now, 0; }
int cuEventElapsedTime(float *time, const double *start, const double *stop) {
  return *time = (*stop - *start) / 1e3, 0;
}
int cuEventDestroy_v2(void *event) { return release(event); }
