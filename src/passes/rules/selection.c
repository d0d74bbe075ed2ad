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

static bool is_nonnegative_when_zero(Knowledge *k, Expr *p, Expr *gap) {
  return prove_nonnegative(k, p) || prove_at_most(k, gap, p) || prove_nonnegative(k, poly_add(p, gap));
}

// where(n == 1, 0, i) is i when 0 <= i < n: the index of a doubtful broadcast, along the extent that it has.
static Expr *branches_meet(Knowledge *k, Expr *e) {
  Expr *condition = e->args[0], *rest;
  if (!is_index_comparison(condition) || condition->op != OP_EQ) return NULL;
  Expr *gap = comparison_gap(condition), *difference = poly_sub(e->args[1], e->args[2]);
  split_multiples(k, difference, gap, &rest);
  if (expr_is(rest, 0)) return e->args[2];
  if (difference->on_host) return NULL;
  return is_nonnegative_when_zero(k, difference, gap) && is_nonnegative_when_zero(k, poly_negate(difference), gap)
             ? e->args[2]
             : NULL;
}

// where(a < b, a, b) is min(a, b).
static Expr *selection_as_extremum(Knowledge *k, Expr *e) {
  (void)k;
  Expr *condition = e->args[0], *a = e->args[1], *b = e->args[2];
  if (!is_index_comparison(condition) || condition->op > OP_LE) return NULL;
  Expr *gap = comparison_gap(condition), *difference = poly_sub(a, b);
  Expr *above = poly_sub(difference, gap), *below = poly_sub(poly_negate(difference), gap);
  if (expr_is(above, 0) || expr_is(above, 1)) return expr_max(a, b);
  return expr_is(below, 0) || expr_is(below, 1) ? expr_min(a, b) : NULL;
}

const Rule selection_rules[] = {
    {"equal_branches", ON(SELECT), ANY_TYPE, equal_branches},
    {"swap_branches", ON(SELECT), ANY_TYPE, swap_branches},
    {"boolean_selection", ON(SELECT), VALUES, boolean_selection},
    {"nested_selection", ON(SELECT), ANY_TYPE, nested_selection},
    {"branches_meet", ON(SELECT), INDICES, branches_meet},
    {"selection_as_extremum", ON(SELECT), INDICES, selection_as_extremum},
    {0},
};
