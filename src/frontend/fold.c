#include "frontend/fold.h"

#include "ir/evaluate.h"

static Expr *folded(Expr *e) {
  Expr *constant = fold_constants(e);
  return constant ? constant : e;
}

Expr *fold_unary(Op op, Expr *a) { return folded(expr_unary(op, a)); }
Expr *convert(Expr *a, Type storage) { return a->type == storage ? a : folded(expr_convert(a, storage)); }
Expr *fold_with_int(Op op, Expr *a, int64_t b) { return fold_binary(op, a, expr_integer(a->pool, a->type, b)); }

Expr *choose(Expr *condition, Expr *if_true, Expr *if_false) {
  if (expr_is_const(condition)) return condition->integer ? if_true : if_false;
  return if_true == if_false ? if_true : expr_select(condition, if_true, if_false);
}

static Expr *sum_identity(Expr *a, Expr *b) {
  if (expr_is(a, 0) || expr_is(b, 0)) return expr_is(a, 0) ? b : a;
  if (b->op == OP_SUB && b->args[1] == a) return b->args[0];
  if (a->op == OP_SUB && a->args[1] == b) return a->args[0];
  if (a->op != OP_ADD || !expr_is_const(b) || !expr_is_const(a->args[1])) return NULL;
  Expr *constant = fold_constants(expr_add(a->args[1], b));
  return constant ? plus(a->args[0], constant) : NULL;
}

static Expr *difference_identity(Expr *a, Expr *b) {
  if (a == b) return expr_index(a->pool, 0);
  if (a->op == OP_ADD && (a->args[0] == b || a->args[1] == b)) return a->args[a->args[0] == b];
  return expr_is_const(b) && b->integer != INT64_MIN ? offset_by(a, -b->integer) : NULL;
}

static Expr *index_identity(Op op, Expr *a, Expr *b) {
  switch (op) {
  case OP_ADD: return sum_identity(a, b);
  case OP_SUB: return difference_identity(a, b);
  case OP_MUL: return expr_is(a, 0) || expr_is(b, 1) ? a : expr_is(b, 0) || expr_is(a, 1) ? b : NULL;
  case OP_FLOOR_DIV: return expr_is(a, 0) ? a : expr_is_const(b) ? visible_quotient(a, b) : NULL;
  case OP_MOD: return expr_is(a, 0) || (expr_is_const(b) && visible_quotient(a, b)) ? expr_index(a->pool, 0) : NULL;
  case OP_MIN:
  case OP_MAX: return a == b ? a : NULL;
  case OP_LT:
  case OP_NE: return a == b ? expr_bool(a->pool, false) : NULL;
  case OP_LE:
  case OP_EQ: return a == b ? expr_bool(a->pool, true) : NULL;
  default: return NULL;
  }
}

Expr *fold_binary(Op op, Expr *a, Expr *b) {
  if (expr_is_const(a) && expr_is_const(b)) return folded(expr_binary(op, a, b));
  if (op == OP_AND || op == OP_OR) {
    bool decisive = op == OP_OR;
    if (expr_is_const(a)) return expr_is(a, decisive) ? a : b;
    if (expr_is_const(b)) return expr_is(b, decisive) ? b : a;
  }
  Expr *simpler = a->type == TYPE_INDEX ? index_identity(op, a, b) : NULL;
  return simpler ? simpler : expr_binary(op, a, b);
}

Expr *product_of(Pool *pool, int count, Expr *const *factors) {
  Expr *product = expr_index(pool, 1);
  for (int i = 0; i < count; i++) product = times(product, factors[i]);
  return product;
}

// Bounds on the search, since a product is a DAG that may be far larger as a tree.
enum { MAX_FACTORS = 64, MAX_FACTOR_DEPTH = 20 };

typedef struct {
  int64_t coefficient;
  int count;
  Expr *atoms[MAX_FACTORS];
  int visits;
} Factors;

static bool add_factors(Factors *factors, Expr *e, int depth) {
  if (++factors->visits > MAX_FACTORS) return false;
  if (expr_is_const(e)) return !__builtin_mul_overflow(factors->coefficient, e->integer, &factors->coefficient);
  if (e->op == OP_MUL && depth < MAX_FACTOR_DEPTH)
    return add_factors(factors, e->args[0], depth + 1) && add_factors(factors, e->args[1], depth + 1);
  factors->atoms[factors->count++] = e;
  return true;
}

static bool factorise(Factors *factors, int count, Expr *const *terms) {
  factors->coefficient = 1;
  factors->count = factors->visits = 0;
  for (int i = 0; i < count; i++)
    if (!add_factors(factors, terms[i], 0)) return false;
  return true;
}

static bool remove_atoms(Factors *factors, const Factors *removed) {
  for (int i = 0; i < removed->count; i++) {
    int at = 0;
    while (at < factors->count && factors->atoms[at] != removed->atoms[i]) at++;
    if (at == factors->count) return false;
    for (factors->count--; at < factors->count; at++) factors->atoms[at] = factors->atoms[at + 1];
  }
  return true;
}

Expr *visible_quotient(Expr *a, Expr *b) {
  if (expr_is(b, 1)) return a;
  Factors above, below;
  if (!factorise(&above, 1, &a) || !factorise(&below, 1, &b)) return NULL;
  if (below.coefficient <= 0 || above.coefficient % below.coefficient || !remove_atoms(&above, &below)) return NULL;
  return times(expr_index(a->pool, above.coefficient / below.coefficient),
               product_of(a->pool, above.count, above.atoms));
}

bool same_product(int a_count, Expr *const *a, int b_count, Expr *const *b) {
  if (a_count == 1 && b_count == 1 && a[0] == b[0]) return true;
  Factors left, right;
  return factorise(&left, a_count, a) && factorise(&right, b_count, b) && left.coefficient == right.coefficient &&
         left.count == right.count && remove_atoms(&left, &right);
}
