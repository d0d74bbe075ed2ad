// Calls the launcher that fusec generates from model.fus, and checks its results against plain C.
#include "kernel.h"

#include <cuda_runtime_api.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { M = 8, N = 1000 };
static const float eps = 1e-6f;

typedef struct {
  float x[M][N], residual[M][N], w[N], y[M][N];
} Tensors;

// A launcher's positive statuses are CUDA's, so one function explains both.
static void check(int status) {
  if (status == 0) return;
  fprintf(stderr, "error: %s\n", add_rms_norm_error(status));
  exit(EXIT_FAILURE);
}

static void fill(Tensors *tensors) {
  for (int column = 0; column < N; column++) {
    tensors->w[column] = 1 + (float)column / N;
    for (int row = 0; row < M; row++) {
      tensors->x[row][column] = sinf((float)(row * N + column));
      tensors->residual[row][column] = cosf((float)(row - column));
    }
  }
}

static void run(const Tensors *before, Tensors *after) {
  size_t workspace_bytes;
  check(add_rms_norm_query(M, N, NULL, &workspace_bytes));

  Tensors *device;
  void *workspace = NULL;
  check(cudaMalloc((void **)&device, sizeof *device));
  if (workspace_bytes > 0) check(cudaMalloc(&workspace, workspace_bytes));

  check(cudaMemcpy(device, before, sizeof *device, cudaMemcpyHostToDevice));
  check(add_rms_norm_launch(device->x, device->residual, device->w, eps, device->y, M, N, workspace, NULL));
  check(cudaMemcpy(after, device, sizeof *device, cudaMemcpyDeviceToHost));

  check(cudaFree(workspace));
  check(cudaFree(device));
}

static int count_wrong(const Tensors *before, const Tensors *after, int row) {
  double sums[N], squares = 0;
  for (int column = 0; column < N; column++) {
    sums[column] = before->residual[row][column] + before->x[row][column];
    squares += sums[column] * sums[column];
  }
  int wrong = 0;
  for (int column = 0; column < N; column++) {
    double y = sums[column] / sqrt(squares / N + eps) * before->w[column];
    wrong += !(after->residual[row][column] == sums[column] && fabs(after->y[row][column] - y) < 1e-5);
  }
  return wrong;
}

int main(void) {
  static Tensors before, after;
  fill(&before);
  run(&before, &after);
  int wrong = 0;
  for (int row = 0; row < M; row++) wrong += count_wrong(&before, &after, row);
  printf("add_rms_norm: %d of %d results are right\n", M * N - wrong, M * N);
  return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
