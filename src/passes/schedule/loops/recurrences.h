// What the rewrites of recurrences build their tensors with.
#pragma once

#include "passes/schedule/fuse/tasks.h"

static inline Expr *steps_of(const Tensor *recurrence) { return expr_with_int(OP_SUB, recurrence->extents[0], 1); }
// At these leading indices, and then at the axes from `first_axis` on.
Expr *read_at(Planner *planner, Tensor *tensor, int count, Expr *const *leading, int first_axis);
// A map with these leading extents, and then the state's own.
Tensor like_state(const Tensor *state, const char *name, int count, Expr *const *leading, Expr *body);
// It is in no list of tensors until the graph is rewritten.
Tensor *new_tensor(Planner *planner, Tensor tensor);
// In the loop of `state`. The caller gives it its `next`.
Tensor *add_recurrence(Planner *planner, const Tensor *state, Tensor recurrence);
Tensor *add_stored(Planner *planner, Tensor tensor);
// Whether the tensor is what the state is after its last step.
bool is_last_of(Planner *planner, const Tensor *state, const Tensor *tensor);
// Notes in `given` that `body` is the state before each step, and `last` the one after all, over the axes from 0.
void replace_state(Planner *planner, const Graph *graph, Map *given, const Tensor *state, Expr *body, Expr *last);
