// The flat form: one spelling for what differs only by association, order or the side of a comparison.
#pragma once

#include "passes/flatten/polynomial.h"

// One step, on an operation whose operands are flat. It returns `e` itself once that is flat.
Expr *flatten_operation(Expr *e);

static inline bool is_index_comparison(const Expr *e) {
  return e->op >= OP_LT && e->op <= OP_NE && e->args[0]->type == TYPE_INDEX;
}

// The polynomial `g` for which a comparison of indices says `g >= 0`, `g == 0` or `g != 0`.
Expr *comparison_gap(const Expr *comparison);
// The flat comparison of a gap with zero. OP_LT and OP_LE both ask for `gap >= 0`.
Expr *compare_gap(Op op, Expr *gap);
// A gap that is non-negative exactly when `gap` is, and whose coefficients have no common factor.
Expr *reduce_gap(Expr *gap);
