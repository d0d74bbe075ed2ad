// Scatters whose indices may collide, in near-linear time and with the same bits on every run.
#pragma once

#include "passes/schedule/fuse/sinks.h"

// Plans the sort of the update's indices, if it needs one.
void sort_indices(Planner *planner, const Update *update);
// The updated tensor's element at its own axes, where it pays to write each element once. Otherwise NULL.
Expr *element_after_scatter(Planner *planner, const Tensor *updated);
// Whether that element takes a loop over its run.
bool combines_runs(const Tensor *updated);
// Makes the sink, which stores the update's values at its targets, store each target's final value instead.
void resolve_collisions(Planner *planner, const Tensor *updated, Sink *sink);

// after_scatters.c: has the sinks of outputs compute such elements, where nothing else needs them.
void fuse_after_scatters(Planner *planner);
