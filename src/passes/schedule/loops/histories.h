// Stores only every few steps of the history that a loop's gradient needs, and computes the others again.
#pragma once

#include "passes/schedule/planner.h"

// For a graph whose loops are lifted.
const Graph *with_sparse_histories(Planner *planner, const Graph *graph);
