// Computes a product in the same pass as the row reductions that its left operand depends on.
//
//   m = max(s);  y = (exp(s - m) / sum(exp(s - m))) @ v
//
// A term may depend on such results through factors that are common to its row, which move out of the sum, and through
// a shift in an exponent. Any shift can be traded for the logit's own maximum, p:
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
