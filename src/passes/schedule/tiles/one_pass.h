// Computes a product in the same pass as the row reductions that its left operand depends on.
//
//   m = max(s);  y = (exp(s - m) / sum(exp(s - m))) @ v
//
// The terms are separated as those of a row's sums are (rewrite/separation.h). Factors that are common to the row move
// out of the sum, and any shift in an exponent is traded for the logit's own maximum, p:
//
//   sum(exp(s - shift) * v) = sum(exp(s - p) * v) * exp(p - shift)
//
// So the pass keeps each such sum for the greatest logit so far, and repairs it when that rises. The shifts and the
// factors are computed afterwards, whatever they are: a softmax's, a log-sum, or one that a sink has joined.
#pragma once

#include "passes/schedule/tiles/sources.h"

// A reduction along the walk, over the source's axes.
typedef struct {
  Expr *read, *term;
  ExprList extras; // its few elements that the walk does not reach
} RowReduction;

typedef VEC(RowReduction) RowReductions;

// Fills in the source's chain, and rewrites its left operand and its finish. False where one pass cannot do.
bool put_in_one_pass(Planner *planner, ProductSource *source, const RowReductions *reductions);
