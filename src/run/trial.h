// A problem's tensors on a device, on which builds are run and timed.
#pragma once

#include "run/build.h"
#include "run/device.h"
#include "run/problem.h"

typedef struct {
  const Device *device;
  const Problem *problem;
  char *memory; // `copies` sets of the tensors, `set_bytes` apart
  size_t set_bytes;
  size_t *offsets; // of each operand in a set
  int copies;
  int launches; // in one timing
  bool stays_in_cache;
} Trial;

Trial trial_for_running(const Device *device, const Problem *problem);
// With so many copies that each has left the L2 cache when its turn comes again. A call moves `bytes`.
Trial trial_for_timing(const Device *device, const Problem *problem, double bytes);
void trial_free(const Trial *trial);

// An array for each operand that is an output, at its place among the operands.
Array *outputs_new(Arena *arena, const Problem *problem);
// Runs on the problem's own inputs. `outputs` may be NULL. Gives NULL, or the launcher's error.
const char *run_once(const Trial *trial, const Build *build, Array *outputs);
// Microseconds per call, of a build that `run_once` has accepted.
double time_build(const Trial *trial, const Build *build);
