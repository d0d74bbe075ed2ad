// Which loop, and which recurrence, each tensor belongs to.
#pragma once

#include "ir/graph.h"

// From each tensor that changes from step to step to the counter of the innermost loop that it changes in.
Map find_counters(const Graph *graph);
// Whether the loop of `inner`, which may be NULL, is that of `counter` or lies in it.
bool lies_in(const Graph *graph, const Expr *inner, const Expr *counter);
// The innermost counter that the tensor's own extents and expressions mention, or NULL.
Expr *mentioned_counter(const Tensor *tensor, bool only_extents);
// Fills in each tensor's `cycle`.
void mark_cycles(const Graph *graph);
