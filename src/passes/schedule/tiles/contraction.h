// Restates products and their consumers over the axes of a tile program.
//
// A root is written out down to its reads of the products, and each distinct read becomes a product of its own. So
//
//   p = linear(x, w);  y = silu(p[:, 0::2]) * p[:, 1::2]
//
// is two products, of the even and the odd rows of w. The root's axes are split into digits until no index divides
// one. A digit that only the left operands use is part of the row, one that only the right ones use is part of the
// column, and the others are batches.
#pragma once

#include "passes/schedule/tiles/consumers.h"

// A tensor's element at `index`. For a reduction, that is one of its terms.
typedef struct {
  Tensor *tensor;
  Expr *index[MAX_AXES], *value;
  bool reduces_rows, reduces_columns;
  Expr *position; // of the term in the reduction's inner axes
} Root;

// Its expressions still read tensors.
typedef struct {
  const ProductSource *source; // the first
  CounterList batch;
  Counter row, column;
  Facts *facts; // which know those to be in range
  FactorList products;
  Chain *chain;
  Expr *fold;
  VEC(Root) roots;
  Counter group; // its variable is NULL where the rows have no groups
  Tensor *group_ends;
} Contraction;

typedef VEC(Contraction) Contractions;

// Roots that need the same products share one. There are none if a root cannot be restated, or if sums would be
// computed twice.
Contractions contractions_of(Planner *planner, const Consumers *consumers);
// For a tensor that gives each row the first group that ends after it: the tensor of the ends. Otherwise NULL.
Tensor *ends_of_groups(Planner *planner, const Tensor *tensor);
