// What `fusec run`, `bench` and `tune` start from.
#pragma once

#include "cli/options.h"
#include "run/trial.h"
#include "run/tuning.h"
#include "run/work.h"

typedef struct {
  const Options *options;
  Env env;
  Module module;
  VEC(const Graph *) fusions; // all, or the one that `--fusion` names
  Tuning tuning;
  Weights *weights; // NULL without `--weights`
  Device device;
  Target target;
  PassOptions passes;
} Workbench;

// Reads the program, opens the device, and gives the exit status of `work`, or that of an error.
int with_workbench(const Options *options, bool needs_gpu, int (*work)(const Workbench *workbench));
Problem problem_for(const Workbench *workbench, const Graph *graph);
// `softmax M=8 N=4096`
const char *problem_title(const Problem *problem);
// The files that an output must not replace.
StringList files_read(const Workbench *workbench);
