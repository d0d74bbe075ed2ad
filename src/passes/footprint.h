// A box around the elements that an access may touch. It shows cheaply that `cache[3, ...]` misses `cache[4, ...]`.
#pragma once

#include "ir/graph.h"
#include "passes/facts.h"

typedef struct {
  int rank;
  Interval along[MAX_RANK];
} Footprint;

// `facts` know the range of each axis in the indices.
Footprint footprint_of(Facts *facts, int rank, Expr *const *indices);
// What an update writes. `memo` serves one set of facts.
const Footprint *written_footprint(Facts *facts, const Tensor *updated, Map *memo);
bool are_disjoint(const Footprint *a, const Footprint *b);
