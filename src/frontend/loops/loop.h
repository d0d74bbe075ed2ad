// Adds loops of launch-time length to the graph. ir/graph.h says what their tensors mean.
#pragma once

#include "frontend/value.h"

// Gives the loop's counter. Until it is closed, what is required must hold in each of its steps.
Expr *open_loop(Context *c, Expr *count);
void close_loop(Context *c);

// What each step starts from.
Tensor *carry_state(Context *c, Expr *counter, Tensor *initial);
// Says what a step leaves to the next, in the state's shape and type, and gives what the last one leaves.
Tensor *final_state(Context *c, Tensor *state, Tensor *next);
// What `value` is in each step, along a new first dimension.
const Value *collect_steps(Context *c, Expr *counter, const Value *value);
