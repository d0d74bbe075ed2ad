// Finds the states that only collect results: each step writes a slice of its own, as in `y[:, t] = h`.
//
// Each element then has one step that may write it, and its last value is what that step gives it. That holds also
// where a step reads elements that no earlier one has written, or the slices of the last few steps, as in `y[:, t -
// 1]`.
#pragma once

#include "ir/graph.h"
#include "passes/facts.h"

// Step t writes along `dimension` from `start + stride * t`, and less far than the stride's magnitude.
typedef struct {
  int dimension;
  Expr *start, *stride;
  bool falls;     // the stride is negative
  int look_back;  // how many earlier steps' slices are read
  Tensor *latest; // once it is lifted: NULL, or the recurrence that holds the slice of the step before
} Collection;

// Maps each such state of a loop's body to its Collection. False if another state is written at a place that moves,
// since a kernel that carried all of that state would do far more work than the steps ask for.
bool find_collections(const TensorList *body, Facts *in_step, Map *collections);
Expr *step_that_writes(const Collection *collection, Expr *index);
