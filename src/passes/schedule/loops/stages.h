// Splits a graph whose loops the launcher repeats into graphs without loops, which are planned one after another.
#pragma once

#include "passes/schedule/planner.h"

typedef struct {
  Graph *graph;            // NULL where a loop starts or ends
  const CountedLoop *loop; // that starts here, or NULL
} LaunchStage;

typedef struct {
  VEC(LaunchStage) stages;
  VEC(Param *) temporaries; // the tensors that they hand to each other, whose addresses are VAR_DERIVED
} LaunchStages;

LaunchStages split_into_stages(const Graph *graph, Facts *facts);
