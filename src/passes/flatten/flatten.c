#include "passes/flatten/flatten.h"

#include "ir/evaluate.h"

Expr *comparison_gap(const Expr *comparison) {
  return poly_offset(poly_sub(comparison->args[1], comparison->args[0]), comparison->op == OP_LT ? -1 : 0);
}

Expr *reduce_gap(Expr *gap) {
  int64_t content = poly_content(gap);
  if (content < 2) return gap;
  Expr *rest;
  Expr *reduced = poly_divide(gap, expr_index(gap->pool, content), &rest);
  return expr_is_const(rest) ? reduced : gap;
}

// `gap == added - subtracted + constant`, and neither side has a negative coefficient.
typedef struct {
  Expr *added, *subtracted, *constant;
} Sides;

static Sides sides_of(Expr *gap) {
  Expr *zero = expr_index(gap->pool, 0), *terms = poly_without_constant(gap);
  Sides sides = {zero, zero, expr_index(gap->pool, poly_constant(gap))};
  for (int i = 0; i < term_count(terms); i++) {
    Expr *term = term_at(terms, i);
    if (term_coefficient(term) > 0)
      sides.added = poly_add(sides.added, term);
    else
      sides.subtracted = poly_sub(sides.subtracted, term);
  }
  return sides;
}

// Of `<` and `<=`, takes the one that needs no constant, or else the one with the even constant.
static Expr *at_least_zero(Expr *gap) {
  Sides sides = sides_of(reduce_gap(gap));
  int64_t constant = sides.constant->integer;
  bool stands_alone = expr_is(sides.added, 0) || expr_is(sides.subtracted, 0);
  bool is_strict = stands_alone ? constant % 2 && constant < INT64_MAX : constant < 0;
  Expr *offset = poly_offset(sides.constant, is_strict);
  bool goes_right = expr_is(sides.added, 0) || (constant > 0 && !stands_alone);
  return expr_binary(is_strict ? OP_LT : OP_LE, goes_right ? sides.subtracted : poly_sub(sides.subtracted, offset),
                     goes_right ? poly_add(sides.added, offset) : sides.added);
}

static Expr *equals_zero(Op op, Expr *gap) {
  if (floor_modulo(poly_constant(gap), poly_content(gap))) return expr_bool(gap->pool, op == OP_NE);
  gap = reduce_gap(gap);
  Sides sides = sides_of(term_coefficient(term_at(gap, 0)) < 0 ? poly_negate(gap) : gap);
  return expr_binary(op, sides.added, poly_sub(sides.subtracted, sides.constant));
}

Expr *compare_gap(Op op, Expr *gap) {
  bool is_order = op == OP_LT || op == OP_LE;
  if (expr_is_const(gap)) return expr_bool(gap->pool, is_order ? gap->integer >= 0 : !gap->integer == (op == OP_EQ));
  return is_order ? at_least_zero(gap) : equals_zero(op, gap);
}

// Constants last: `min(n, 4)`.
static bool precedes(const Expr *a, const Expr *b) {
  return expr_is_const(a) != expr_is_const(b) ? expr_is_const(b) : expr_compare(a, b) < 0;
}

static int insert_operand(const Expr *e, Expr **operands, int count, Expr *operand) {
  if (count && expr_is_const(operand) && expr_is_const(operands[count - 1])) {
    operands[count - 1] = fold_constants(expr_binary(e->op, operands[count - 1], operand));
    return count;
  }
  for (int i = 0; i < count; i++)
    if (operands[i] == operand) return count;
  int at = count;
  for (; at > 0 && precedes(operand, operands[at - 1]); at--) operands[at] = operands[at - 1];
  operands[at] = operand;
  return count + 1;
}

// `min`, `max`, `and` and `or` are functions of the set of their operands.
static Expr *flatten_set(Expr *e) {
  Expr *operands[MAX_TERMS];
  int count = 0;
  for (int i = 0; i < e->count; i++) {
    Expr *arg = e->args[i];
    int parts = arg->op == e->op ? arg->count : 1;
    if (count + parts > MAX_TERMS) return e;
    for (int j = 0; j < parts; j++) count = insert_operand(e, operands, count, arg->op == e->op ? arg->args[j] : arg);
  }
  if (e->type == TYPE_BOOL && count > 1 && expr_is_const(operands[count - 1])) {
    if (expr_is(operands[count - 1], e->op == OP_OR)) return operands[count - 1];
    count--;
  }
  return count == 1 ? operands[0] : expr_rebuild(e, count, operands);
}

static Expr *push_negation(Expr *e) {
  Expr *a = e->args[0];
  switch (a->op) {
  case OP_NOT: return a->args[0];
  case OP_EQ:
  case OP_NE: return expr_op(a->op == OP_EQ ? OP_NE : OP_EQ, 2, a->args);
  case OP_LT:
  case OP_LE:
    return type_is_float(a->args[0]->type) ? e : expr_binary(a->op == OP_LT ? OP_LE : OP_LT, a->args[1], a->args[0]);
  case OP_AND:
  case OP_OR: {
    Expr **negated = NEW_ARRAY(pool_arena(e->pool), Expr *, a->count);
    for (int i = 0; i < a->count; i++) negated[i] = expr_unary(OP_NOT, a->args[i]);
    return expr_op(a->op == OP_AND ? OP_OR : OP_AND, a->count, negated);
  }
  default: return e;
  }
}

static Expr *flatten_boolean(Expr *e) {
  switch (e->op) {
  case OP_AND:
  case OP_OR: return flatten_set(e);
  case OP_MIN:
  case OP_BIT_AND: return expr_op(OP_AND, e->count, e->args);
  case OP_MAX:
  case OP_BIT_OR: return expr_op(OP_OR, e->count, e->args);
  case OP_BIT_NOT: return expr_unary(OP_NOT, e->args[0]);
  case OP_NOT: return push_negation(e);
  default: return is_index_comparison(e) ? compare_gap(e->op, comparison_gap(e)) : e;
  }
}

static Expr *flatten_product(Expr *e) {
  Expr *product = e->args[0];
  for (int i = 1; i < e->count; i++) product = poly_mul(product, e->args[i]);
  return product;
}

// Powers, shifts and masks by a constant are products, quotients and remainders.
static Expr *flatten_by_constant(Expr *e) {
  Expr *a = e->args[0], *b = e->args[1];
  if (e->op == OP_BIT_AND && expr_is_const(a)) a = e->args[1], b = e->args[0];
  if (!expr_is_const(b) || b->integer < 0 || b->integer == INT64_MAX) return e;
  int64_t n = b->integer;
  if (e->op == OP_BIT_AND) return n & (n + 1) ? e : expr_with_int(OP_MOD, a, n + 1);
  if (e->op != OP_POW)
    return n > 62 ? e : expr_with_int(e->op == OP_SHIFT_LEFT ? OP_MUL : OP_FLOOR_DIV, a, (int64_t)1 << n);
  if (n > MAX_DEGREE) return e;
  Expr *power = expr_index(e->pool, 1);
  while (n--) power = poly_mul(power, a);
  return power;
}

static Expr *flatten_index(Expr *e) {
  switch (e->op) {
  case OP_ADD: return poly_sum(e->pool, e->count, e->args);
  case OP_SUB: return poly_sub(e->args[0], e->args[1]);
  case OP_NEG: return poly_negate(e->args[0]);
  case OP_BIT_NOT: return poly_offset(poly_negate(e->args[0]), -1);
  case OP_MUL: return flatten_product(e);
  case OP_MIN:
  case OP_MAX: return flatten_set(e);
  case OP_POW:
  case OP_SHIFT_LEFT:
  case OP_SHIFT_RIGHT:
  case OP_BIT_AND: return flatten_by_constant(e);
  default: return e;
  }
}

Expr *flatten_operation(Expr *e) {
  Expr *constant = fold_constants(e);
  if (constant) return constant;
  return e->type == TYPE_INDEX ? flatten_index(e) : e->type == TYPE_BOOL ? flatten_boolean(e) : e;
}
