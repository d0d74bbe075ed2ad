// Rules for tensor integers, which wrap, and for floats, whose bits must not change.
#include <math.h>
#include <stddef.h>

#include "ir/evaluate.h"
#include "ir/graph.h"
#include "passes/rules/rules.h"

static bool is_tensor_integer(Type type) { return type == TYPE_I32 || type == TYPE_I64; }

static bool is_number(const Expr *e, double value) {
  if (!expr_is_const(e)) return false;
  if (type_is_float(e->type)) return e->real == value && !signbit(e->real) == !signbit(value);
  return is_tensor_integer(e->type) && (double)e->integer == value;
}

static Expr *drop_identity(Knowledge *k, Expr *e) {
  (void)k;
  if (e->count != 2) return NULL;
  // Adding 0.0 would turn -0.0 into 0.0.
  double identity = e->op == OP_MUL || e->op == OP_DIV || e->op == OP_FAST_DIV ? 1 : e->op == OP_ADD ? -0.0 : 0.0;
  bool commutes = e->op == OP_ADD || e->op == OP_MUL || e->op == OP_BIT_OR || e->op == OP_BIT_XOR;
  if (is_number(e->args[1], identity)) return e->args[0];
  return commutes && is_number(e->args[0], identity) ? e->args[1] : NULL;
}

static Expr *integer_zero(Knowledge *k, Expr *e) {
  if (!is_tensor_integer(e->type) || e->count != 2) return NULL;
  return expr_is(e->args[0], 0) || expr_is(e->args[1], 0) ? expr_integer(k->pool, e->type, 0) : NULL;
}

static Expr *repeated_operation(Knowledge *k, Expr *e) {
  (void)k;
  Expr *a = e->args[0];
  if (e->op == OP_MIN || e->op == OP_MAX) return e->count == 2 && a == e->args[1] ? a : NULL;
  return a->op != e->op ? NULL : e->op == OP_NEG ? a->args[0] : a;
}

// The exponents that PyTorch treats in the same way.
static Expr *constant_power(Knowledge *k, Expr *e) {
  Expr *x = e->args[0], *n = e->args[1], *one = expr_integer(k->pool, e->type, 1);
  if (is_number(n, 0)) return one;
  if (is_number(n, 1)) return x;
  if (is_number(n, 2)) return expr_mul(x, x);
  if (is_number(n, 3)) return expr_mul(expr_mul(x, x), x);
  if (!type_is_float(e->type)) return NULL;
  if (is_number(n, 0.5)) return expr_unary(OP_SQRT, x);
  if (is_number(n, -0.5)) return expr_unary(OP_RSQRT, x);
  if (is_number(n, -1)) return expr_binary(OP_DIV, one, x);
  return is_number(n, -2) ? expr_binary(OP_DIV, one, expr_mul(x, x)) : NULL;
}

static Expr *divide_by_power_of_two(Knowledge *k, Expr *e) {
  enum { NORMAL_EXPONENTS = 126 };
  int exponent;
  const Expr *b = e->args[1];
  if (!expr_is_const(b) || fabs(frexp(b->real, &exponent)) != 0.5) return NULL;
  if (exponent <= -NORMAL_EXPONENTS || exponent >= NORMAL_EXPONENTS) return NULL;
  return expr_mul(e->args[0], expr_real(k->pool, e->type, 1 / b->real));
}

static bool survives_conversion(Type from, Type to) {
  if ((from == TYPE_F8E4M3 || from == TYPE_F8E5M2) && (to == TYPE_F16 || to == TYPE_BF16)) return true;
  // Converting to an f8 type saturates the infinities that f8e5m2 can hold.
  return from == to && to != TYPE_F8E5M2;
}

// Whether the value is one that `storage` holds exactly. Only a few views and selections deep, as branches may be
// shared.
static bool is_stored_as(Expr *a, Type storage, int depth) {
  switch (a->op) {
  case OP_CONST: return fold_constants(expr_convert(a, storage)) == a;
  case OP_CONVERT: return a->storage == storage || survives_conversion(a->storage, storage);
  case OP_FROM_BITS: return survives_conversion(a->storage, storage);
  case OP_READ:
    if (a->tensor->kind == TENSOR_MAP) return depth > 0 && is_stored_as(a->tensor->body, storage, depth - 1);
    return survives_conversion(read_storage(a), storage);
  case OP_SELECT:
    return depth > 0 && is_stored_as(a->args[1], storage, depth - 1) && is_stored_as(a->args[2], storage, depth - 1);
  default: return false;
  }
}

static Expr *idle_conversion(Knowledge *k, Expr *e) {
  enum { SELECTION_DEPTH = 4 };
  Expr *a = e->args[0];
  if (a->type != e->type) return NULL;
  if (e->storage == e->type || is_stored_as(a, e->storage, SELECTION_DEPTH)) return a;
  Interval range = interval_of(k, a);
  return is_tensor_integer(a->type) && range.low >= type_lowest(e->storage) && range.high <= type_highest(e->storage)
             ? a
             : NULL;
}

// The operand of a conversion that keeps every value that it can meet, or NULL.
static Expr *before_widening(Knowledge *k, const Expr *e) {
  if (e->op != OP_CONVERT) return NULL;
  Expr *a = e->args[0];
  if (type_is_float(a->type) || type_is_float(e->type)) return a->type == TYPE_F32 && e->type == TYPE_F64 ? a : NULL;
  Interval range = interval_of(k, a);
  return range.low >= type_lowest(e->storage) && range.high <= type_highest(e->storage) ? a : NULL;
}

static Expr *skip_widening(Knowledge *k, Expr *e) {
  Expr *a = before_widening(k, e->args[0]);
  return a ? expr_convert(a, e->storage) : NULL;
}

// The index that a tensor integer is, or NULL.
static Expr *as_index(Knowledge *k, Expr *a) {
  if (!is_tensor_integer(a->type)) return NULL;
  if (expr_is_const(a)) return expr_index(k->pool, a->integer);
  Expr *index = before_widening(k, a);
  return index && index->type == TYPE_INDEX ? index : NULL;
}

static bool cannot_wrap(Knowledge *k, const Expr *e, Expr **indices) {
  Interval a = interval_of(k, indices[0]), b = interval_of(k, indices[e->count - 1]);
  bool has_constant = expr_is_const(indices[e->count - 1]) && b.low >= 0;
  switch (e->op) {
  case OP_ADD:
  case OP_SUB:
  case OP_MUL: return fits_in(e->type, e->op, a, b);
  case OP_NEG:
  case OP_ABS: return a.low > type_lowest(e->type);
  case OP_FLOOR_DIV: return a.low > type_lowest(e->type) || b.low >= 0;
  case OP_SHIFT_RIGHT: return has_constant && b.low < 31;
  case OP_SHIFT_LEFT:
    return has_constant && b.low < 31 && fits_in(e->type, OP_MUL, a, (Interval){1 << b.low, 1 << b.low});
  case OP_BIT_AND: return has_constant && b.low < INT64_MAX && !(b.low & (b.low + 1));
  default: return true;
  }
}

// Arithmetic on `arange` becomes arithmetic on the index, where the prover sees it.
static Expr *lift_to_index(Knowledge *k, Expr *e) {
  Expr *indices[2];
  if (e->count != 1 && e->count != 2) return NULL;
  for (int i = 0; i < e->count; i++)
    if (!(indices[i] = as_index(k, e->args[i]))) return NULL;
  return cannot_wrap(k, e, indices) ? expr_convert(expr_op(e->op, e->count, indices), e->type) : NULL;
}

const Rule value_rules[] = {
    {"drop_identity",
     ON(ADD) | ON(SUB) | ON(MUL) | ON(DIV) | ON(FAST_DIV) | ON(BIT_OR) | ON(BIT_XOR) | ON(SHIFT_LEFT) | ON(SHIFT_RIGHT),
     VALUES, drop_identity},
    {"integer_zero", ON(MUL) | ON(BIT_AND) | ON(FLOOR_DIV) | ON(MOD), VALUES, integer_zero},
    {"repeated_operation", ON(MIN) | ON(MAX) | ON(NEG) | ON(ABS) | ON(FLOOR) | ON(CEIL) | ON(ROUND) | ON(TRUNC), VALUES,
     repeated_operation},
    {"constant_power", ON(POW), VALUES, constant_power},
    {"divide_by_power_of_two", ON(DIV) | ON(FAST_DIV), VALUES, divide_by_power_of_two},
    {"idle_conversion", ON(CONVERT), ANY_TYPE, idle_conversion},
    {"skip_widening", ON(CONVERT), ANY_TYPE, skip_widening},
    {"lift_to_index",
     ON_COMPARISONS | ON(ADD) | ON(SUB) | ON(MUL) | ON(NEG) | ON(ABS) | ON(FLOOR_DIV) | ON(MOD) | ON(MIN) | ON(MAX) |
         ON(SHIFT_LEFT) | ON(SHIFT_RIGHT) | ON(BIT_AND),
     VALUES, lift_to_index},
    {0},
};
