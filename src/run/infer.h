// Works sizes out from the extents of arrays.
#pragma once

#include "ir/graph.h"

typedef struct {
  Expr *extent;
  int64_t value;
} Equation;

typedef VEC(Equation) EquationList;

// Adds to `values` each variable that a `--bind` or an equation decides. It checks nothing.
void infer_sizes(const Graph *graph, EquationList equations, Map *values);
