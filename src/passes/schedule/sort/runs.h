// The indices of a scatter, sorted, so that those with one target form a run.
//
// The axes of an update's domain are of three kinds. Indices that differ in its key axes alone may collide; together
// these axes number the *slots*. The keys may depend on some others, the *batch*, and each of those rows is sorted on
// its own. The rest only widen a slot to a row of values.
//
// Expressions here are over the domain's axes, except that `along` counts something else and the other key axes are 0.
#pragma once

#include "passes/schedule/fuse/sinks.h"

typedef struct SortedKeys SortedKeys;

typedef struct {
  const Update *update;
  int along;          // the last of the key axes
  unsigned batch;     // a bit for each axis
  Expr *slots, *keys; // their numbers. An index that is out of range has the key `keys`.
  SortedKeys *sorted;
} Runs;

// Sorted positions.
typedef struct {
  Expr *start, *end;
} Run;

// Scatters with the same indices share their tasks.
Runs runs_of(Planner *planner, const Update *update);
Expr *key_at(Planner *planner, const Runs *runs, Expr *position);
// `e` at the slot that has this sorted position.
Expr *at_sorted_slot(Planner *planner, const Runs *runs, Expr *e, Expr *position);
// Each of these has a table of its own, so a scatter should use only one.
Run run_of_key(Planner *planner, const Runs *runs, Expr *key);
Run run_around(Planner *planner, const Runs *runs, Expr *position);
// The length of that run, which needs no sorting.
Expr *count_of_key(Planner *planner, const Runs *runs, Expr *key);
