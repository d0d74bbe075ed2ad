// Rules for sums and products of indices.
#include <stddef.h>

#include "passes/rules/rules.h"

static Expr *pin_constant(Knowledge *k, Expr *e) {
  if (e->type != TYPE_INDEX) return NULL;
  Interval range = interval_of(k, e);
  bool is_fixed = range.low == range.high && range.low > INT64_MIN && range.high < INT64_MAX;
  return is_fixed ? expr_index(k->pool, range.low) : NULL;
}

static Expr *replace_product(Knowledge *k, Expr *e) {
  EACH(product, k->products) {
    Expr *others = term_quotient(e, *product);
    if (others) return poly_mul(others, map_get(&k->replacements, *product));
  }
  return NULL;
}

static bool is_division(const Expr *atom) { return atom->op == OP_FLOOR_DIV || atom->op == OP_MOD; }

static int count_divisions(Expr *p) {
  Atoms atoms = poly_atoms(p);
  int count = 0;
  for (int i = 0; i < atoms.count; i++) count += is_division(atoms.items[i]);
  return count;
}

static Expr *cancel_exact_quotient(Knowledge *k, Expr *e) {
  return k->multiples.count && count_divisions(e) ? normalize_multiples(k, e) : NULL;
}

// Trading `a % b` for `a // b`, or the reverse, pays when terms cancel, or when both of them go.
static Expr *if_cheaper(Knowledge *k, Expr *e, Expr *traded, Expr *counterpart) {
  traded = normalize_multiples(k, traded);
  int saved = count_divisions(e) - count_divisions(traded);
  return saved > count_divisions(counterpart) || (saved >= 0 && term_count(traded) < term_count(e)) ? traded : NULL;
}

static Expr *expand_remainder(Knowledge *k, Expr *e) {
  Atoms atoms = poly_atoms(e);
  for (int i = 0; i < atoms.count; i++) {
    Expr *atom = atoms.items[i];
    if (atom->op != OP_MOD || !prove_nonzero(k, atom->args[1])) continue;
    Expr *a = atom->args[0], *b = atom->args[1], *quotient = simplified(k, expr_div(a, b));
    Expr *result = if_cheaper(k, e, poly_replace(e, atom, poly_sub(a, poly_mul(b, quotient))), quotient);
    if (result) return result;
  }
  return NULL;
}

static Expr *expand_quotient(Knowledge *k, Expr *e) {
  Atoms atoms = poly_atoms(e);
  for (int i = 0; i < atoms.count; i++) {
    Expr *atom = atoms.items[i], *rest;
    if (atom->op != OP_FLOOR_DIV) continue;
    Expr *a = atom->args[0], *b = atom->args[1], *cofactor = poly_cofactor(e, atom);
    Expr *times = split_multiples(k, cofactor, b, &rest);
    if (expr_is(times, 0) || (expr_is_const(cofactor) && !expr_is(rest, 0)) || !prove_nonzero(k, b)) continue;
    Expr *remainder = simplified(k, expr_mod(a, b));
    Expr *zero = poly_sub(poly_sub(a, remainder), poly_mul(b, atom));
    Expr *result = if_cheaper(k, e, poly_add(e, poly_mul(times, zero)), remainder);
    if (result) return result;
  }
  return NULL;
}

// x // a % b * a + x % a is x % (a * b).
static Expr *join_two_digits(Knowledge *k, Expr *e, Expr *high, Expr *low) {
  Expr *x = low->args[0], *a = low->args[1], *b = high->args[1], *scale = poly_cofactor(e, low);
  Expr *joined = poly_mul(scale, poly_add(poly_mul(high, a), low));
  Expr *others = normalize_multiples(k, poly_sub(e, joined));
  if (!expr_is(poly_cofactor(others, high), 0) || !prove_positive(k, a) || !prove_positive(k, b)) return NULL;
  if (simplified(k, expr_mod(expr_div(x, a), b)) != high) return NULL;
  return expr_add(others, expr_mul(scale, expr_mod(x, expr_mul(a, b))));
}

static Expr *join_digits(Knowledge *k, Expr *e) {
  Atoms atoms = poly_atoms(e);
  for (int i = 0; i < atoms.count; i++) {
    for (int j = 0; j < atoms.count; j++) {
      Expr *high = atoms.items[i], *low = atoms.items[j];
      if (i == j || high->op != OP_MOD || low->op != OP_MOD || high->newest < low->newest) continue;
      Expr *result = join_two_digits(k, e, high, low);
      if (result) return result;
    }
  }
  return NULL;
}

static bool is_pair(const Expr *atom) { return (atom->op == OP_MIN || atom->op == OP_MAX) && atom->count == 2; }

// `b` in terms of `a`, where the same comparison decides both; otherwise NULL.
static Expr *extremum_in_terms_of(Expr *a, Expr *b) {
  Expr *rest;
  Expr *ratio = poly_divide(poly_sub(b->args[0], b->args[1]), poly_sub(a->args[0], a->args[1]), &rest);
  if (!expr_is(rest, 0) || !expr_is_const(ratio)) return NULL;
  bool picks_alike = (ratio->integer > 0) == (a->op == b->op);
  return poly_add(b->args[!picks_alike],
                  poly_mul(ratio, picks_alike ? poly_sub(a, a->args[0]) : poly_sub(a->args[0], a)));
}

// min(n, 3) + max(n - 3, 0) is n: the two pieces of a split.
static Expr *pair_extrema(Knowledge *k, Expr *e) {
  (void)k;
  Atoms atoms = poly_atoms(e);
  for (int i = 0; i < atoms.count; i++) {
    for (int j = 0; j < atoms.count && is_pair(atoms.items[i]); j++) {
      Expr *a = atoms.items[i], *b = atoms.items[j], *value = i != j && is_pair(b) ? extremum_in_terms_of(a, b) : NULL;
      Expr *result = value ? poly_replace(e, b, value) : NULL;
      if (result && expr_is(poly_cofactor(result, a), 0)) return result;
    }
  }
  return NULL;
}

static Expr *drop_sign(Knowledge *k, Expr *e) {
  Expr *a = e->args[0];
  if (e->op == OP_ABS)
    return prove_nonnegative(k, a) ? a : prove_nonnegative(k, poly_negate(a)) ? poly_negate(a) : NULL;
  return prove_positive(k, a) ? expr_index(k->pool, 1) : prove_negative(k, a) ? expr_index(k->pool, -1) : NULL;
}

const Rule sum_rules[] = {
    {"pin_constant", ON_ANYTHING, ANY_TYPE, pin_constant},
    {"replace_product", ON(MUL), INDICES, replace_product},
    {"cancel_exact_quotient", ON(ADD) | ON(MUL), INDICES, cancel_exact_quotient},
    {"expand_remainder", ON(ADD), INDICES, expand_remainder},
    {"expand_quotient", ON(ADD) | ON(MUL), INDICES, expand_quotient},
    {"join_digits", ON(ADD), INDICES, join_digits},
    {"pair_extrema", ON(ADD), INDICES, pair_extrema},
    {"drop_sign", ON(ABS) | ON(SIGN), INDICES, drop_sign},
    {0},
};
