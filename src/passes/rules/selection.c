// Rules for `where(c, a, b)`. None moves an operation into a branch.
#include <stddef.h>

#include "passes/rules/rules.h"

static Expr *equal_branches(Knowledge *k, Expr *e) {
  (void)k;
  return e->args[1] == e->args[2] ? e->args[1] : NULL;
}

static Expr *swap_branches(Knowledge *k, Expr *e) {
  (void)k;
  Expr *condition = e->args[0];
  if (condition->op != OP_NOT && condition->op != OP_NE) return NULL;
  return expr_select(expr_unary(OP_NOT, condition), e->args[2], e->args[1]);
}

static Expr *boolean_selection(Knowledge *k, Expr *e) {
  (void)k;
  Expr *condition = e->args[0], *a = e->args[1], *b = e->args[2];
  if (e->type != TYPE_BOOL) return NULL;
  if (expr_is_const(a)) return a->integer ? expr_or(condition, b) : expr_and(expr_unary(OP_NOT, condition), b);
  if (expr_is_const(b)) return b->integer ? expr_or(expr_unary(OP_NOT, condition), a) : expr_and(condition, a);
  return NULL;
}

static Expr *branch_given(Knowledge *k, Expr *known, Expr *branch) {
  if (branch->op != OP_SELECT) return branch;
  if (implies(k, known, branch->args[0])) return branch->args[1];
  return implies(k, known, simplified(k, expr_unary(OP_NOT, branch->args[0]))) ? branch->args[2] : branch;
}

static Expr *nested_selection(Knowledge *k, Expr *e) {
  Expr *condition = e->args[0], *a = branch_given(k, condition, e->args[1]), *b = e->args[2];
  if (b->op == OP_SELECT) b = branch_given(k, simplified(k, expr_unary(OP_NOT, condition)), b);
  return expr_select(condition, a, b);
}

// Where the condition is that the branches are equal, or which of them is larger, no selection is needed.
static Expr *selection_by_difference(Knowledge *k, Expr *e) {
  Expr *condition = e->args[0], *a = e->args[1], *b = e->args[2];
  if (!is_index_comparison(condition)) return NULL;
  Expr *gap = comparison_gap(condition), *difference = poly_sub(a, b);
  if (condition->op == OP_EQ) {
    Expr *rest;
    split_multiples(k, difference, gap, &rest);
    return expr_is(rest, 0) ? b : NULL;
  }
  if (condition->op == OP_NE) return NULL;
  Expr *above = poly_sub(difference, gap), *below = poly_sub(poly_negate(difference), gap);
  if (expr_is(above, 0) || expr_is(above, 1)) return expr_max(a, b);
  return expr_is(below, 0) || expr_is(below, 1) ? expr_min(a, b) : NULL;
}

const Rule selection_rules[] = {
    {"equal_branches", ON(SELECT), ANY_TYPE, equal_branches},
    {"swap_branches", ON(SELECT), ANY_TYPE, swap_branches},
    {"boolean_selection", ON(SELECT), VALUES, boolean_selection},
    {"nested_selection", ON(SELECT), ANY_TYPE, nested_selection},
    {"selection_by_difference", ON(SELECT), INDICES, selection_by_difference},
    {0},
};
