// The variables of tile programs, and graph expressions written out over them. Nothing here changes the plan.
#pragma once

#include "ir/tiles.h"
#include "passes/schedule/fuse/tasks.h"

typedef enum {
  ROLE_ROW,
  ROLE_COLUMN,
  ROLE_WALK,
  ROLE_REPEAT,
  ROLE_PART,
  ROLE_GROUP,
  ROLE_BATCH,
  ROLE_DEPTH,
  ROLE_DIGIT,
  ROLE_TILE,
  ROLE_FIRST,
  ROLE_END,
  ROLE_LOCAL,
  ROLE_LINE,
  ROLE_PLACE,
  // Values, not indices.
  ROLE_SUM,
  ROLE_SCORE,
  ROLE_STATE,
  ROLE_PEAK,
  ROLE_WEIGHT,
  ROLE_TOTAL,
} VariableRole;

// The same variable for the same arguments, so that equal work gives equal expressions.
Expr *index_variable(const Planner *planner, VariableRole role, int number);
Expr *value_variable(const Planner *planner, VariableRole role, int number, Type type);
// `facts`, and that the counter is in range.
Facts *facts_with(Facts *facts, Counter counter);
Expr *replaced_in(Expr *e, Expr *old, Expr *replacement);

// `e` with the elementwise tensors inlined that are not stored, nor keys of `kept`, which may be NULL. NULL if those
// are too many.
Expr *expanded(Planner *planner, Facts *facts, Expr *e, const Map *kept);
// The distinct reads in `e`.
ExprList reads_of(Expr *e);
// About how many instructions one element takes.
int instructions_in(Expr *e);
// A guess at an extent. One that has no bound is taken to be large.
double typical(Planner *planner, Expr *extent);
