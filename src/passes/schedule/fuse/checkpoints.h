// In a chain such as `y = y / y.sum(k % 2)`, each reduction would compute all earlier steps again, so the code would
// grow as the square of the chain. Storing `y` every few steps keeps it linear.
#pragma once

#include "passes/schedule/planner.h"

// The most reductions on a path from the inputs to a tensor of the graph, itself included.
int chained_reductions(Planner *planner, const Tensor *tensor);
// Whether it had better be stored, by a sink that has inlined so many reductions on the way to it.
bool is_checkpoint(Planner *planner, const Tensor *tensor, int later_reductions);
