#include "run/infer.h"

#include "ir/evaluate.h"

static Expr *only_unknown(Expr *e, const Map *values) {
  ExprList parts = {0};
  expr_collect(e, &(Map){.arena = values->arena}, &parts);
  Expr *unknown = NULL;
  EACH(part, parts) {
    if ((*part)->op != OP_VAR || map_get(values, *part)) continue;
    if (unknown || (*part)->type != TYPE_INDEX) return NULL;
    unknown = *part;
  }
  return unknown;
}

static int64_t value_with(Expr *e, const Map *values, Expr *unknown, int64_t guess) {
  Map trial = map_copy(values);
  map_put(&trial, unknown, expr_index(e->pool, guess));
  const Expr *result = evaluate(e, &trial);
  return result ? result->integer : INT64_MAX;
}

// By bisection, as extents grow with their sizes. `3 * D` decides D; `N // 2` leaves two values of N open.
static bool solve(Equation equation, Map *values) {
  Expr *unknown = only_unknown(equation.extent, values);
  if (!unknown) return false;
  int64_t low = 0, high = (int64_t)1 << 48;
  while (low < high) {
    int64_t middle = (low + high) / 2;
    if (value_with(equation.extent, values, unknown, middle) < equation.value)
      low = middle + 1;
    else
      high = middle;
  }
  // Where no value fits, the nearest lets the caller's check name the shapes.
  if (value_with(equation.extent, values, unknown, low + 1) <= value_with(equation.extent, values, unknown, low))
    return false;
  map_put(values, unknown, expr_index(unknown->pool, low));
  return true;
}

void infer_sizes(const Graph *graph, EquationList equations, Map *values) {
  EACH(requirement, graph->requirements) {
    const Expr *condition = requirement->condition;
    for (int side = 0; condition->op == OP_EQ && side < 2; side++) {
      Expr *variable = condition->args[side], *constant = condition->args[1 - side];
      if (variable->op == OP_VAR && expr_is_const(constant) && !map_get(values, variable))
        map_put(values, variable, constant);
    }
  }
  EACH(equation, equations) {
    if (equation->extent->op == OP_VAR) solve(*equation, values);
  }
  for (bool learned = true; learned;) {
    learned = false;
    EACH(equation, equations) learned |= solve(*equation, values);
  }
}
