// What is known about integers, and the prover that reasons from it. "Unknown" is always a safe answer.
#pragma once

#include "ir/expr.h"

typedef struct Facts Facts;

// INT64_MIN and INT64_MAX stand for no bound.
typedef struct {
  int64_t low, high;
} Interval;

// Knows only what a variable's kind says: sizes and addresses are not negative.
Facts *facts_new(Pool *pool);
// Cheap. What the copy assumes later does not reach the original, nor the reverse.
Facts *facts_copy(Facts *facts);
Pool *facts_pool(const Facts *facts);
// Any boolean. An equality makes `simplify_expr` replace one side by the other, a constant if there is one.
void facts_assume(Facts *facts, Expr *condition);
// Whether the assumptions were found to exclude each other.
bool facts_are_contradictory(const Facts *facts);

// These take expressions in any form.
bool prove(Facts *facts, Expr *condition);
Interval facts_interval(Facts *facts, Expr *e);
// The largest constant known to divide `e`; 0 when `e` is 0.
int64_t facts_divisor(Facts *facts, Expr *e);
// `a // b`, simplified, when `a` is proved to be that times `b`; otherwise NULL.
Expr *exact_quotient(Facts *facts, Expr *a, Expr *b);
