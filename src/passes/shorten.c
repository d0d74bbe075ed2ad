// The form of an expression that people read: polynomials are factored again, and conditions weighed together.
#include "passes/flatten/polynomial.h"
#include "passes/simplify.h"

// Larger expressions are left as the simplifier gives them.
enum { MAX_OPERATORS = 100 };

// As printed, up to just past MAX_OPERATORS.
static int count_operators(const Expr *e) {
  if (!e->count) return 0;
  int total = e->count > 1 ? e->count - 1 : 1;
  bool has_added_term = false;
  for (int i = 0; e->op == OP_ADD && i < e->count; i++) has_added_term |= term_coefficient(e->args[i]) > 0;
  for (int i = 0; i < e->count && total <= MAX_OPERATORS; i++) {
    const Expr *arg = e->args[i];
    total += count_operators(arg) - (has_added_term && arg->op == OP_MUL && expr_is(arg->args[0], -1));
  }
  return total;
}

static Expr *shorter(Expr *a, Expr *b) { return count_operators(b) < count_operators(a) ? b : a; }

// Takes out the common factor, a sum or a term, that saves the most operators.
static Expr *factor_sum(Expr *p) {
  Atoms atoms = poly_atoms(p);
  Expr *best = p, *best_parts[3] = {0};
  for (int i = 0; i <= 2 * atoms.count; i++) {
    Expr *factor = i == 2 * atoms.count ? expr_index(p->pool, poly_content(p)) : atoms.items[i / 2], *rest;
    if (i % 2) factor = poly_cofactor(p, factor);
    Expr *others = poly_divide(p, factor, &rest);
    if (term_count(others) < 2 || term_count(rest) > term_count(p) - 2 || expr_is(factor, 1) || expr_is(factor, -1))
      continue;
    Expr *product = expr_mul(factor, others), *candidate = expr_is(rest, 0) ? product : expr_add(product, rest);
    if (count_operators(candidate) >= count_operators(best)) continue;
    best = candidate;
    best_parts[0] = factor;
    best_parts[1] = others;
    best_parts[2] = rest;
  }
  if (best == p) return p;
  Expr *product = expr_mul(factor_sum(best_parts[0]), factor_sum(best_parts[1])), *rest = best_parts[2];
  if (expr_is(rest, 0)) return product;
  rest = factor_sum(rest);
  Expr **terms = NEW_ARRAY(pool_arena(p->pool), Expr *, term_count(rest) + 1);
  terms[0] = product;
  for (int i = 0; i < term_count(rest); i++) terms[i + 1] = term_at(rest, i);
  return expr_op(OP_ADD, term_count(rest) + 1, terms);
}

// Simplifies each operand of `and` or `or` in the one case in which it matters, where the others leave it open.
static Expr *weigh_together(Facts *facts, Expr *e) {
  Expr **args = arena_copy(pool_arena(e->pool), e->args, sizeof(Expr *) * (size_t)e->count);
  for (int i = e->count - 1; i >= 0; i--) {
    Facts *given = facts_copy(facts);
    for (int j = 0; j < e->count; j++)
      if (j != i) facts_assume(given, e->op == OP_AND ? args[j] : expr_unary(OP_NOT, args[j]));
    if (facts_are_contradictory(given)) return expr_bool(e->pool, e->op == OP_OR);
    args[i] = shorter(args[i], simplify_expr(given, args[i]));
  }
  return simplify_expr(facts, expr_rebuild(e, e->count, args));
}

// x // n + q is (x + q * n) // n, which is shorter where it cancels a constant that the simplifier took out.
static Expr *fold_constant_into_quotient(Expr *e) {
  Expr *quotient = poly_without_constant(e);
  if (quotient->op != OP_FLOOR_DIV || !expr_is_const(quotient->args[1]) || expr_is(quotient->args[1], 0)) return e;
  Expr *divisor = quotient->args[1];
  return shorter(e, expr_div(poly_add(quotient->args[0], poly_scale(divisor, poly_constant(e))), divisor));
}

static Expr *factored(Facts *facts, Expr *e) {
  if (e->op == OP_AND || e->op == OP_OR) e = weigh_together(facts, e);
  if (e->op == OP_ADD && e->type == TYPE_INDEX) e = fold_constant_into_quotient(e);
  if (!e->count) return e;
  Expr **args = NEW_ARRAY(pool_arena(e->pool), Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = factored(facts, e->args[i]);
  e = expr_rebuild(e, e->count, args);
  return e->op == OP_ADD && e->type == TYPE_INDEX ? factor_sum(e) : e;
}

Expr *shortest_form(Facts *facts, Expr *e) {
  Expr *simple = simplify_expr(facts, e);
  if (count_operators(simple) <= MAX_OPERATORS) simple = shorter(simple, factored(facts, simple));
  return shorter(simple, e);
}
