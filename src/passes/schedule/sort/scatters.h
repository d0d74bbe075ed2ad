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

// What such an element needs where its run is long. `planner->sorts` has this for the tensor of those runs' totals, if
// the indices are one list. The expressions are over the update's domain, with a piece's number along one axis.
typedef struct {
  const Update *update;
  int along;
  Expr *is_long; // with the key along that axis instead
  Expr *pieces;  // their number
  Sink *of_pieces;
  Expr *key, *is_first, *total; // of the piece's run
} LongRuns;

// after_scatters.c: has the sinks of outputs compute such elements, where nothing else needs them.
void fuse_after_scatters(Planner *planner);
// one_pass.c: has all that reads a scatter's rows share a launch.
void share_passes_of_scatters(Planner *planner);
