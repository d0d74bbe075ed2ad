// Reads indices, and comparisons of them, as linear in one variable.
#pragma once

#include "frontend/fold.h"

// `factor * variable + rest`, where the factor is known on the host.
typedef struct {
  Expr *factor, *rest;
} Linear;

// `low <= variable < high`. One of them is NULL, unless the condition is an equality.
typedef struct {
  Expr *low, *high;
} Bounds;

bool has_variable(Expr *e, const Expr *variable);
bool is_linear(Expr *e, const Expr *variable, Linear *form);
// What the condition says, if it says no more than that; otherwise both are NULL.
Bounds bounds_in(Expr *condition, const Expr *variable);
