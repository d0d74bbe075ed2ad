// Runs the steps of affine recurrences side by side, where one thread for each row would leave the GPU idle.
#pragma once

#include "passes/schedule/planner.h"

const Graph *with_parallel_steps(Planner *planner, const Graph *graph);
