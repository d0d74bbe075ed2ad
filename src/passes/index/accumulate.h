// Adds a thread's elements to the states of reductions.
#pragma once

#include "passes/index/nests.h"

// Whether it adds elements to an online state, which takes a vector at a time.
bool is_online(const Task *task);
// The current elements, within all of the reduction's loops.
void add_elements(Lowering *lowering, Expr *reduce, const Held *states);
// All elements along the `inner` loops, which are not open. False where that saves nothing over adding them one by one.
bool add_vector(Lowering *lowering, const Task *task, VarSet inner);
