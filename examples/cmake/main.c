// Runs two generated launchers, one after the other, and checks the result against plain C.
#include "swiglu.h"
#include "total.h"

#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 4, N = 64 };

// Stops with the text of a status, which may be CUDA's or the fusion's own.
static void check(int status, const char *(*explain)(int)) {
  if (status == 0) return;
  fprintf(stderr, "error: %s\n", explain(status));
  exit(EXIT_FAILURE);
}

static void *allocate(size_t bytes) {
  void *memory = NULL;
  if (bytes > 0) check(cudaMalloc(&memory, bytes), total_error);
  return memory;
}

static float run(float input[M][2 * N]) {
  size_t swiglu_bytes, total_bytes;
  check(swiglu_query(M, N, NULL, &swiglu_bytes), swiglu_error);
  check(total_query(M * N, NULL, &total_bytes), total_error);
  void *workspace = allocate(swiglu_bytes > total_bytes ? swiglu_bytes : total_bytes);
  void *x = allocate(sizeof(float[M][2 * N])), *y = allocate(sizeof(float[M][N])), *sum = allocate(sizeof(float));

  float result;
  check(cudaMemcpy(x, input, sizeof(float[M][2 * N]), cudaMemcpyHostToDevice), total_error);
  check(swiglu_launch(x, y, M, N, workspace, NULL), swiglu_error);
  check(total_launch(y, sum, M * N, workspace, NULL), total_error);
  check(cudaMemcpy(&result, sum, sizeof result, cudaMemcpyDeviceToHost), total_error);

  void *buffers[] = {workspace, x, y, sum};
  for (int i = 0; i < 4; i++) check(cudaFree(buffers[i]), total_error);
  return result;
}

int main(void) {
  float input[M][2 * N];
  double expected = 0;
  for (int row = 0; row < M; row++) {
    for (int column = 0; column < N; column++) {
      float gate = input[row][column] = sinf((float)(row + column));
      float value = input[row][N + column] = (float)column / N;
      expected += gate / (1 + exp(-gate)) * value;
    }
  }
  float result = run(input);
  printf("total %.3f, expected %.3f\n", result, expected);
  return fabs(result - expected) < 1e-3 ? EXIT_SUCCESS : EXIT_FAILURE;
}
