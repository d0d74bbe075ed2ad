#include "passes/schedule/rewrite/separation.h"

#include <math.h>

#include "ir/evaluate.h"
#include "passes/schedule/rewrite/reads.h"

enum { MOST_PRODUCTS = 6, HIGHEST_POWER = 8, MOST_STEPS = 400 };

typedef struct {
  const Row *row;
  Arena *arena;
  int steps;
} Separator;

static bool varies(const Separator *s, Expr *e) { return s->row->varies(s->row->context, e); }
static bool needs_results(const Separator *s, Expr *e) { return s->row->needs_results(s->row->context, e); }
static Expr *like(const Expr *e, double value) { return expr_real(e->pool, e->type, value); }
static bool is_number(const Expr *e, double value) {
  return expr_is_const(e) && type_is_float(e->type) && e->real == value;
}
static bool is_division(const Expr *e) { return e->op == OP_DIV || e->op == OP_FAST_DIV; }
static Expr *both(Expr *a, Expr *b) { return a && b && a != b ? expr_and(a, b) : a ? a : b; }

static Expr *folded(Op op, Expr *a, Expr *b) {
  Expr *e = expr_binary(op, a, b), *constant = fold_constants(e);
  return constant ? constant : e;
}

static Expr *without_fma(Expr *e) {
  return e->op == OP_FMA ? expr_add(expr_mul(e->args[0], e->args[1]), e->args[2]) : e;
}

// Fills in x, k and c, if `e` is k * x + c. Its c is NULL where it has none.
static bool as_affine(Separator *s, Expr *e, Dependence *affine) {
  if (++s->steps > MOST_STEPS || !varies(s, e)) return false;
  *affine = (Dependence){.of = e, .value = e};
  if (!needs_results(s, e)) return true;
  e = without_fma(e);
  bool adds = e->op == OP_ADD || e->op == OP_SUB;
  if (e->op != OP_NEG && e->op != OP_MUL && !adds && !is_division(e)) return false;
  int side = e->count == 2 && !varies(s, e->args[0]);
  Expr *other = e->op == OP_NEG ? like(e, -1) : e->args[1 - side], *operands[2];
  if (varies(s, other) || (side && is_division(e)) || !as_affine(s, e->args[side], affine)) return false;
  operands[side] = affine->value;
  operands[1 - side] = other;
  affine->value = expr_rebuild(e, e->count, operands);
  Expr *slope = affine->slope ? affine->slope : like(e, 1);
  if (!adds) {
    Op op = e->op == OP_NEG ? OP_MUL : e->op;
    affine->slope = affine->slope || op != OP_MUL ? folded(op, slope, other) : other;
    if (affine->offset) affine->offset = expr_binary(op, affine->offset, other);
    return true;
  }
  if (e->op == OP_SUB && side) affine->slope = folded(OP_MUL, slope, like(e, -1));
  operands[side] = affine->offset;
  affine->offset = affine->offset             ? expr_rebuild(e, 2, operands)
                   : e->op == OP_SUB && !side ? expr_unary(OP_NEG, other)
                                              : other;
  return true;
}

static SeparateProducts only(const Separator *s, SeparateProduct product) {
  SeparateProducts products = {0};
  PUSH(s->arena, &products, product);
  return products;
}

static Multipliers multiplied(Multipliers a, Multipliers b) {
  return (Multipliers){times(a.factor, b.factor), times(a.coefficient, b.coefficient)};
}

static bool is_conditional(const SeparateProduct *p) { return p->mask || p->condition; }

static bool add_weight(SeparateProduct *p, Dependence weight) {
  for (Dependence *known = p->weights; known < p->weights + p->weight_count; known++) {
    if (known->of != weight.of || is_exponential(known) != is_exponential(&weight)) continue;
    Expr *one = like(weight.of, 1);
    known->slope = is_exponential(known)
                       ? folded(OP_ADD, known->slope ? known->slope : one, weight.slope ? weight.slope : one)
                       : times(known->slope, weight.slope);
    if (is_exponential(known)) known->offset = expr_add(known->offset, weight.offset);
    known->value = expr_mul(known->value, weight.value);
    known->power += weight.power;
    return known->power <= HIGHEST_POWER;
  }
  if (p->weight_count == MOST_FACTORS) return false;
  p->weights[p->weight_count++] = weight;
  return true;
}

static bool multiply(SeparateProduct *p, const SeparateProduct *by) {
  // A deviation that the mask does not cover may be infinite there, which makes the product NaN.
  if ((p->deviation_count && by->mask && by->mask != p->mask) ||
      (by->deviation_count && p->mask && by->mask != p->mask))
    return false;
  if (p->deviation_count + by->deviation_count > MOST_FACTORS ||
      (p->guarded && by->guarded && p->guarded != by->guarded) || (p->logged && by->logged && p->logged != by->logged))
    return false;
  for (int i = 0; i < by->weight_count; i++)
    if (!add_weight(p, by->weights[i])) return false;
  for (int i = 0; i < by->deviation_count; i++) p->deviations[p->deviation_count++] = by->deviations[i];
  p->mask = both(p->mask, by->mask);
  p->condition = both(p->condition, by->condition);
  p->inside = multiplied(p->inside, by->inside);
  p->outside = multiplied(p->outside, by->outside);
  if (by->guarded) p->guarded = by->guarded;
  if (by->logged) p->logged = by->logged;
  return true;
}

// Two sums are not multiplied out: the products of (a - b) * (a - b) would cancel where a is close to b.
static SeparateProducts product_of(const Separator *s, SeparateProducts a, SeparateProducts b) {
  SeparateProducts products = {0}, none = {0};
  if (a.count > 1 && b.count > 1) return none;
  EACH(left, a) {
    EACH(right, b) {
      PUSH(s->arena, &products, *left);
      if (!multiply(&products.items[products.count - 1], right)) return none;
    }
  }
  return products;
}

static SeparateProducts products_of(Separator *s, Expr *e);

static SeparateProducts sum_of(Separator *s, Expr *e) {
  SeparateProducts products = products_of(s, e->args[0]), none = {0};
  SeparateProducts more = products_of(s, e->op == OP_SUB ? expr_unary(OP_NEG, e->args[1]) : e->args[1]);
  if (!products.count || !more.count || products.count + more.count > MOST_PRODUCTS) return none;
  EACH(product, more) PUSH(s->arena, &products, *product);
  return products;
}

static SeparateProducts exponential_of(Separator *s, Expr *e) {
  Dependence weight;
  Expr *exponent = e->op == OP_EXP ? e->args[0] : expr_mul(e->args[0], like(e, M_LN2));
  if (!as_affine(s, exponent, &weight) || !weight.offset || (weight.slope && needs_results(s, weight.slope)))
    return (SeparateProducts){0};
  weight.value = expr_unary(OP_EXP, weight.value);
  return only(s, (SeparateProduct){.weights = {weight}, .weight_count = 1});
}

// Whether `e` is one exponential, times a coefficient that is not negative, as a probability is.
static bool as_probability(Separator *s, Expr *e, Dependence *weight) {
  SeparateProducts products = products_of(s, e);
  const SeparateProduct *p = products.items;
  if (products.count != 1 || p->weight_count != 1 || !is_exponential(p->weights) || p->deviation_count ||
      is_conditional(p) || p->guarded || p->outside.factor)
    return false;
  *weight = p->weights[0];
  return !p->outside.coefficient || is_never_negative(p->outside.coefficient);
}

// The one value that the condition compares with 0 or tests for being infinite; NULL if it does anything else.
static Expr *value_tested(Expr *condition) {
  if (condition->op == OP_IS_INF) return condition->args[0];
  if (condition->op >= OP_LT && condition->op <= OP_NE)
    return is_number(condition->args[0], 0)   ? condition->args[1]
           : is_number(condition->args[1], 0) ? condition->args[0]
                                              : NULL;
  if (condition->op < OP_AND || condition->op > OP_NOT) return NULL;
  Expr *value = value_tested(condition->args[0]);
  for (int i = 1; i < condition->count; i++)
    if (value_tested(condition->args[i]) != value) return NULL;
  return value;
}

// The branch that a selection takes where the value that it tests is this.
static Expr *branch_at(const Separator *s, Expr *select, double value) {
  Expr *tested = value_tested(select->args[0]);
  Map values = {.arena = s->arena};
  map_put(&values, tested, like(tested, value));
  return select->args[expr_is(evaluate(select->args[0], &values), true) ? 1 : 2];
}

// `xlogy` takes the logarithm of 1 in place of that of a probability of 0.
static SeparateProducts logarithm_of(Separator *s, Expr *e) {
  Expr *p = e->args[0], *tested = p->op == OP_SELECT ? value_tested(p->args[0]) : NULL;
  bool is_guarded = tested && is_number(branch_at(s, p, 0), 1) && branch_at(s, p, 1) == tested;
  Dependence weight;
  if (!as_probability(s, is_guarded ? tested : p, &weight)) return (SeparateProducts){0};
  return only(s, (SeparateProduct){.deviations = {{.of = weight.of, .value = e, .slope = weight.slope}},
                                   .deviation_count = 1,
                                   .guarded = is_guarded ? weight.of : NULL,
                                   .logged = weight.of});
}

static SeparateProducts selection_of(Separator *s, Expr *e) {
  SeparateProducts none = {0};
  Expr *tested = value_tested(e->args[0]);
  Dependence weight = {0};
  bool is_by_weight = varies(s, e->args[0]) && needs_results(s, e->args[0]);
  if (is_by_weight && (!tested || !as_probability(s, tested, &weight))) return none;
  if (is_by_weight && branch_at(s, e, 0) == branch_at(s, e, 1) && branch_at(s, e, NAN) == branch_at(s, e, 1))
    return products_of(s, branch_at(s, e, 1));
  int kept = is_number(e->args[2], 0) ? 1 : 2;
  if (!is_number(e->args[3 - kept], 0) || (is_by_weight && branch_at(s, e, 1) != e->args[kept])) return none;
  Expr *condition = kept == 1 ? e->args[0] : expr_unary(OP_NOT, e->args[0]);
  SeparateProducts products = products_of(s, e->args[kept]);
  EACH(p, products) {
    if (is_by_weight && (branch_at(s, e, 0) == e->args[kept] || (p->guarded && p->guarded != weight.of))) return none;
    if (is_by_weight) p->guarded = weight.of;
    Expr **conditions = needs_results(s, condition) ? &p->condition : &p->mask;
    *conditions = both(condition, *conditions);
    p->inside = multiplied(p->inside, p->outside);
    p->outside = (Multipliers){0};
  }
  return products;
}

static SeparateProducts power_of(Separator *s, Expr *e) {
  const Expr *exponent = e->args[1];
  if (!expr_is_const(exponent) || exponent->real < 1 || exponent->real > HIGHEST_POWER ||
      exponent->real != floor(exponent->real))
    return (SeparateProducts){0};
  SeparateProducts base = products_of(s, e->args[0]), power = base;
  for (int i = 1; i < (int)exponent->real; i++) power = product_of(s, power, base);
  return power;
}

static SeparateProducts products_of(Separator *s, Expr *e) {
  SeparateProducts none = {0};
  if (++s->steps > MOST_STEPS) return none;
  if (!needs_results(s, e)) return only(s, (SeparateProduct){.outside.factor = e});
  if (!varies(s, e)) return only(s, (SeparateProduct){.outside.coefficient = e});
  e = without_fma(e);
  Dependence affine;
  if (as_affine(s, e, &affine)) {
    affine.power = !affine.offset;
    return only(s, affine.offset ? (SeparateProduct){.deviations = {affine}, .deviation_count = 1}
                                 : (SeparateProduct){.weights = {affine}, .weight_count = 1});
  }
  switch (e->op) {
  case OP_CONVERT: return e->storage == s->row->ignored_rounding ? products_of(s, e->args[0]) : none;
  case OP_NEG:
    return product_of(s, products_of(s, e->args[0]), only(s, (SeparateProduct){.outside.coefficient = like(e, -1)}));
  case OP_ADD:
  case OP_SUB: return sum_of(s, e);
  case OP_MUL: return product_of(s, products_of(s, e->args[0]), products_of(s, e->args[1]));
  case OP_DIV:
  case OP_FAST_DIV:
    if (varies(s, e->args[1]) && needs_results(s, e->args[1])) return none;
    return product_of(s, products_of(s, e->args[0]), products_of(s, expr_binary(e->op, like(e, 1), e->args[1])));
  case OP_POW: return power_of(s, e);
  case OP_EXP:
  case OP_EXP2: return exponential_of(s, e);
  case OP_LOG: return logarithm_of(s, e);
  case OP_SELECT: return selection_of(s, e);
  default: return none;
  }
}

static bool has_exponential_of(const SeparateProduct *p, const Expr *x) {
  for (int i = 0; i < p->weight_count; i++)
    if (p->weights[i].of == x && is_exponential(&p->weights[i])) return true;
  return false;
}

SeparateProducts separate(const Row *row, Expr *term) {
  SeparateProducts products = products_of(&(Separator){row, pool_arena(term->pool), 0}, term);
  // Without a guard, the logarithm of a probability that has underflowed is -inf, and no longer its exponent.
  EACH(p, products) {
    if ((p->logged && p->logged != p->guarded) || (p->guarded && !has_exponential_of(p, p->guarded)))
      return (SeparateProducts){0};
  }
  return products;
}
