// Rules for `a // b` and `a % b` on indices. Both floor, and both give 0 for a divisor of 0.
#include <stddef.h>

#include "passes/rules/rules.h"

static bool is_quotient(const Expr *e) { return e->op == OP_FLOOR_DIV; }

static Expr *trivial_division(Knowledge *k, Expr *e) {
  Expr *a = e->args[0], *b = e->args[1];
  if (expr_is(b, 1) && is_quotient(e)) return a;
  return expr_is(a, 0) || expr_is(b, 0) || expr_is(b, 1) ? expr_index(k->pool, 0) : NULL;
}

static Expr *negative_divisor(Knowledge *k, Expr *e) {
  Interval range = interval_of(k, e->args[1]);
  if (range.high > 0 || term_coefficient(term_at(e->args[1], 0)) > 0 || expr_is(e->args[1], INT64_MIN)) return NULL;
  Expr *flipped = expr_binary(e->op, poly_negate(e->args[0]), poly_negate(e->args[1]));
  return is_quotient(e) ? flipped : expr_unary(OP_NEG, flipped);
}

// (q * b + r) // b is q + r // b, and (q * b + r) % b is r % b.
static Expr *take_out_multiples(Knowledge *k, Expr *e) {
  Expr *b = e->args[1], *rest;
  Expr *quotient = split_multiples(k, e->args[0], b, &rest);
  if (expr_is(quotient, 0)) return NULL;
  if (!is_quotient(e)) return expr_mod(rest, b);
  if (quotient == e || !prove_nonzero(k, b)) return NULL;
  return expr_add(quotient, expr_div(rest, b));
}

static Expr *constant_quotient(Knowledge *k, Expr *e) {
  int64_t quotient;
  if (!has_constant_quotient(k, e->args[0], e->args[1], &quotient)) return NULL;
  return is_quotient(e) ? expr_index(k->pool, quotient) : poly_sub(e->args[0], poly_scale(e->args[1], quotient));
}

// (x % m + y) % b is (x + y) % b when b divides m.
static Expr *drop_inner_remainder(Knowledge *k, Expr *e) {
  Expr *a = e->args[0], *b = e->args[1];
  Atoms atoms = poly_atoms(a);
  for (int i = 0; i < atoms.count; i++) {
    Expr *inner = atoms.items[i], *rest;
    if (inner->op != OP_MOD) continue;
    split_multiples(k, inner->args[1], b, &rest);
    if (expr_is(rest, 0) && (inner->args[1] == b || prove_nonzero(k, inner->args[1])))
      return expr_mod(poly_replace(a, inner, inner->args[0]), b);
  }
  return NULL;
}

static Expr *reduce_coefficients(Knowledge *k, Expr *e) {
  Expr *a = e->args[0], *b = e->args[1];
  if (!expr_is_const(b) || b->integer < 1) return NULL;
  Expr *reduced = expr_index(k->pool, 0);
  for (int i = 0; i < term_count(a); i++)
    reduced = poly_add(reduced, term_with_coefficient(term_at(a, i), term_coefficient(term_at(a, i)) % b->integer));
  return expr_mod(reduced, b);
}

// (x // c + n) // b is (x + n * c) // (c * b). An exact quotient by a size stays whole, as the extent that it is.
static Expr *merge_quotients(Knowledge *k, Expr *e) {
  Expr *inner = poly_without_constant(e->args[0]), *b = e->args[1];
  if (!is_quotient(inner) || !prove_nonnegative(k, b)) return NULL;
  Expr *c = inner->args[1], *divisor = poly_mul(c, b);
  int64_t n = poly_constant(e->args[0]);
  if (expr_is_const(c) && expr_is_const(b) ? !expr_is_const(divisor) : is_exact_quotient(k, inner)) return NULL;
  if (n && (!expr_is_const(c) || is_exact_quotient(k, inner))) return NULL;
  return expr_div(poly_add(inner->args[0], poly_scale(c, n)), divisor);
}

// x % (b * n) // b is x // b % n, the one form that a digit has.
static Expr *quotient_of_remainder(Knowledge *k, Expr *e) {
  Expr *inner = e->args[0], *b = e->args[1], *rest;
  if (inner->op != OP_MOD) return NULL;
  Expr *n = split_multiples(k, inner->args[1], b, &rest);
  return expr_is(rest, 0) && prove_nonnegative(k, n) ? expr_mod(expr_div(inner->args[0], b), n) : NULL;
}

bool split_digits(Knowledge *k, Expr *p, Expr *factor, Expr **high, Expr **low) {
  int64_t carry;
  *high = split_multiples(k, p, factor, low);
  if (!has_constant_quotient(k, *low, factor, &carry)) return false;
  *high = poly_offset(*high, carry);
  *low = poly_sub(*low, poly_scale(factor, carry));
  return true;
}

// With 0 <= r < g and y > 0, (g * x + r) // (g * y) is x // y, and (g * x + r) % (g * y) is g * (x % y) + r.
static Expr *cancel_factor(Knowledge *k, Expr *e, Expr *g) {
  Expr *x, *r, *rest;
  Expr *y = split_multiples(k, e->args[1], g, &rest);
  if (!expr_is(rest, 0) || expr_is(y, 1)) return NULL;
  x = split_multiples(k, e->args[0], g, &r);
  if (expr_is(r, 0) && !is_quotient(e)) return expr_mul(g, expr_mod(x, y));
  if (expr_is(r, 0)) return prove_nonzero(k, g) ? expr_div(x, y) : NULL;
  if (!split_digits(k, e->args[0], g, &x, &r)) return NULL;
  if (is_quotient(e)) return prove_nonnegative(k, y) ? expr_div(x, y) : NULL;
  return prove_positive(k, y) ? expr_add(expr_mul(g, expr_mod(x, y)), r) : NULL;
}

static Expr *cancel_term_factors(Knowledge *k, Expr *e, Expr *a, Expr *b) {
  Expr *common = poly_common_factor(b), *tried = NULL;
  for (int i = 0; i < term_count(a); i++) {
    Expr *g = term_gcd(term_at(a, i), common);
    if (expr_is_const(term_at(a, i)) || expr_is(g, 1) || g == tried) continue;
    Expr *result = cancel_factor(k, e, normalize_multiples(k, g));
    if (result) return result;
    tried = g;
  }
  return NULL;
}

// A factor that is itself a sum, such as an extent n + 1, shows as the cofactor of an atom.
static Expr *cancel_sum_factors(Knowledge *k, Expr *e) {
  Atoms atoms = poly_atoms(e->args[0]);
  for (int i = 0; i < atoms.count; i++) {
    Expr *g = poly_cofactor(e->args[0], atoms.items[i]);
    Expr *result = g->op == OP_ADD ? cancel_factor(k, e, g) : NULL;
    if (result) return result;
  }
  return NULL;
}

static Expr *cancel_common_factor(Knowledge *k, Expr *e) {
  Expr *a = e->args[0], *b = e->args[1];
  Expr *result = cancel_term_factors(k, e, a, b);
  if (!result && b->op == OP_ADD) result = cancel_sum_factors(k, e);
  if (result || expr_is_const(b) || !k->multiples.count) return result;
  return cancel_term_factors(k, e, expand_multiples(k, a, b), expand_multiples(k, b, a));
}

// An index that counts down, as a flip's does, divides as one that counts up: a // b is -1 - (-1 - a) // b.
static Expr *reflect_dividend(Knowledge *k, Expr *e) {
  Expr *a = e->args[0], *b = e->args[1], *terms = poly_without_constant(a);
  if (expr_is_const(a) || (!is_quotient(e) && e->on_host)) return NULL;
  for (int i = 0; i < term_count(terms); i++)
    if (term_coefficient(term_at(terms, i)) > 0 || term_coefficient(term_at(terms, i)) == INT64_MIN) return NULL;
  if (!prove_positive(k, b)) return NULL;
  Expr *last = poly_offset(b, -1);
  Expr *reflected = expr_binary(e->op, poly_offset(poly_negate(a), -1), b);
  return expr_sub(is_quotient(e) ? expr_index(k->pool, -1) : last, reflected);
}

static Expr *floor_truncated_remainder(Knowledge *k, Expr *e) {
  return prove_nonnegative(k, e->args[0]) && prove_nonnegative(k, e->args[1]) ? expr_op(OP_MOD, 2, e->args) : NULL;
}

#define ON_DIVISIONS (ON(FLOOR_DIV) | ON(MOD))

const Rule division_rules[] = {
    {"trivial_division", ON_DIVISIONS, INDICES, trivial_division},
    {"negative_divisor", ON_DIVISIONS, INDICES, negative_divisor},
    {"take_out_multiples", ON_DIVISIONS, INDICES, take_out_multiples},
    {"constant_quotient", ON_DIVISIONS, INDICES, constant_quotient},
    {"drop_inner_remainder", ON(MOD), INDICES, drop_inner_remainder},
    {"merge_quotients", ON(FLOOR_DIV), INDICES, merge_quotients},
    {"quotient_of_remainder", ON(FLOOR_DIV), INDICES, quotient_of_remainder},
    {"cancel_common_factor", ON_DIVISIONS, INDICES, cancel_common_factor},
    {"reduce_coefficients", ON(MOD), INDICES, reduce_coefficients},
    {"reflect_dividend", ON_DIVISIONS, INDICES, reflect_dividend},
    {"floor_truncated_remainder", ON(FMOD), INDICES, floor_truncated_remainder},
    {0},
};
