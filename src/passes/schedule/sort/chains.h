// Reductions that one thread makes in order, over a span that comes from data.
#pragma once

#include "passes/schedule/fuse/sinks.h"

// Where a condition holds, the links from `start` to below `end`.
typedef struct {
  Expr *condition, *start, *end;
  int at_once; // the items that a thread loads before it combines any
} Span;

// Adds the reduction with the rank, extents, type and combiner of `shape`. `item` is over its axes and then the link,
// which stays below `links`.
Tensor *add_chain(Planner *planner, Tensor shape, Expr *item, Expr *links, Span span);
