#include "frontend/gradients/linear.h"

bool has_variable(Expr *e, const Expr *variable) {
  if (e->on_host) return false;
  ExprList parts = expr_parts(e);
  return expr_list_find(&parts, variable) >= 0;
}

bool is_linear(Expr *e, const Expr *variable, Linear *form) {
  Expr *zero = expr_index(e->pool, 0);
  Linear a, b;
  if (e == variable || !has_variable(e, variable)) {
    *form = e == variable ? (Linear){expr_index(e->pool, 1), zero} : (Linear){zero, e};
    return true;
  }
  if (e->op == OP_NEG) return is_linear(expr_sub(zero, e->args[0]), variable, form);
  if (e->op != OP_ADD && e->op != OP_SUB && e->op != OP_MUL) return false;
  if (e->count != 2 || !is_linear(e->args[0], variable, &a) || !is_linear(e->args[1], variable, &b)) return false;
  if (e->op != OP_MUL) {
    *form = (Linear){fold_binary(e->op, a.factor, b.factor), fold_binary(e->op, a.rest, b.rest)};
    return true;
  }
  Expr *scale = e->args[!e->args[0]->on_host];
  Linear scaled = e->args[0]->on_host ? b : a;
  *form = (Linear){times(scaled.factor, scale), times(scaled.rest, scale)};
  return scale->on_host;
}

Bounds bounds_in(Expr *condition, const Expr *variable) {
  bool is_negated = condition->op == OP_NOT;
  Expr *test = is_negated ? condition->args[0] : condition;
  Linear form;
  if (test->op < OP_LT || test->op > OP_EQ || (test->op == OP_EQ && is_negated) || test->args[0]->type != TYPE_INDEX)
    return (Bounds){0};
  if (!is_linear(expr_sub(test->args[0], test->args[1]), variable, &form)) return (Bounds){0};
  bool rises = expr_is(form.factor, 1);
  if (!rises && !expr_is(form.factor, -1)) return (Bounds){0};
  Expr *root = !rises                                                                ? form.rest
               : test->args[0] == variable && !has_variable(test->args[1], variable) ? test->args[1]
                                                                                     : fold_unary(OP_NEG, form.rest);
  if (test->op == OP_EQ) return (Bounds){root, offset_by(root, 1)};
  bool is_strict = (test->op == OP_LT) != is_negated;
  return rises != is_negated ? (Bounds){NULL, offset_by(root, !is_strict)} : (Bounds){offset_by(root, is_strict), NULL};
}
