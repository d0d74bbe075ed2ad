// Calls the launchers of `caller.fus`, rightly and wrongly.
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernel.h"

#define EXPECT(condition) expect(condition, __LINE__, #condition)
#define REFUSES(fusion, call, text) EXPECT(is_refusal(fusion##_##call, fusion##_error, text))

static void expect(bool holds, int line, const char *text) {
  if (holds) return;
  printf("line %d: %s\n", line, text);
  exit(1);
}

static bool is_refusal(int status, const char *(*explain)(int), const char *text) {
  if (status < 0 && strstr(explain(status), text)) return true;
  printf("status %d: %s\n", status, explain(status));
  return false;
}

static const float x[8] = {1, 2, 3, 4, 5, 6, 7, 8};

static void check_sizes(void) {
  int64_t shape[2];
  EXPECT(scale_query(2, 4, shape, NULL) == 0 && shape[0] == 2 && shape[1] == 4);
  EXPECT(scale_query(2, 4, NULL, NULL) == 0);
  REFUSES(scale, query(-1, 4, shape, NULL), "M >= 0 does not hold");
  REFUSES(scale, query(2, 67, shape, NULL), "caller.fus:2: N % 4 == 0 does not hold");
  REFUSES(scale, query(2, 68, shape, NULL), "caller.fus:2: N <= 64 does not hold");
  REFUSES(scale, query(INT64_MAX / 8, 4, shape, NULL), "overflows");
  EXPECT(spread_query(1000, shape, NULL) == 0 && shape[1] == 1000000);
  REFUSES(spread, query(INT64_MAX, shape, NULL), "overflows");
  EXPECT(spread_query(-2, shape, NULL) < 0);
  EXPECT(strcmp(scale_error(-999), "unknown status") == 0 && *scale_error(0) && *scale_error(1));
}

static void check_pointers(void) {
  float y[8] = {0};
  REFUSES(scale, launch(NULL, 2, y, 2, 4, NULL, NULL), "x is null");
  REFUSES(scale, launch(x, 2, (char *)y + 2, 1, 4, NULL, NULL), "y is null, or not aligned");
  REFUSES(scale, launch(x, 2, y, 1, 6, NULL, NULL), "N % 4 == 0");
  REFUSES(scale, run(NULL), "args is null");
  REFUSES(window, launch(x, NULL, 0, 8, y, 8, NULL, NULL), "strides of x");
  REFUSES(window, launch(x, (int64_t[]){INT64_MIN}, 0, 8, y, 8, NULL, NULL), "strides of x");
  EXPECT(y[0] == 0 && y[1] == 0);
  EXPECT(scale_launch(NULL, 2, NULL, 0, 4, NULL, NULL) == 0);
}

static void check_extreme_bounds(void) {
  float y[8] = {0};
  int64_t length;
  EXPECT(window_query(8, INT64_MAX, -INT64_MAX, &length, NULL) == 0 && length == 0);
  EXPECT(window_query(8, INT64_MIN, INT64_MAX, &length, NULL) == 0 && length == 8);
  EXPECT(window_launch(x + 7, (int64_t[]){-1}, -INT64_MAX, INT64_MAX, y, 8, NULL, NULL) == 0 && y[0] == 8 && y[7] == 1);
}

static void check_workspace(void) {
  enum { COUNT = 1 << 22 };
  size_t bytes;
  EXPECT(total_query(COUNT, NULL, &bytes) == 0 && bytes > 0);
  float *values = calloc(COUNT, sizeof(float)), sum = 0;
  char *memory = malloc(bytes + 512), *workspace = memory + 256 - (uintptr_t)memory % 256;
  values[5] = values[COUNT - 1] = 3;
  REFUSES(total, launch(values, &sum, COUNT, NULL, NULL), "workspace is null");
  REFUSES(total, launch(values, &sum, COUNT, workspace + 16, NULL), "not aligned to 256");
  total_args args = {.x = values, .y = &sum, .N = COUNT, .workspace = workspace, .workspace_bytes = bytes - 1};
  REFUSES(total, run(&args), "workspace is smaller");
  args.workspace_bytes = bytes;
  EXPECT(sum == 0 && total_init() == 0 && total_run(&args) == 0 && sum == 6);
  free(values);
  free(memory);
}

static void *scale_often(void *factor) {
  for (int i = 0; i < 20; i++) {
    float y[8];
    EXPECT(scale_run(&(scale_args){.x = x, .by = *(float *)factor, .y = y, .M = 2, .N = 4}) == 0);
    EXPECT(y[7] == 8 * *(float *)factor);
  }
  return NULL;
}

// These race to make the first launch.
static void check_threads(void) {
  pthread_t threads[8];
  for (int i = 0; i < 8; i++) EXPECT(pthread_create(&threads[i], NULL, scale_often, (void *)&x[i]) == 0);
  for (int i = 0; i < 8; i++) pthread_join(threads[i], NULL);
}

int main(void) {
  check_threads();
  check_sizes();
  check_pointers();
  check_extreme_bounds();
  check_workspace();
  return 0;
}
