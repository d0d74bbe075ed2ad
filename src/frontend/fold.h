// Builds expressions with constants and identities folded, so that shapes stay small and equal ones compare equal.
#pragma once

#include "ir/expr.h"

Expr *fold_unary(Op op, Expr *a);
Expr *fold_binary(Op op, Expr *a, Expr *b);
// `b` becomes a constant of a's type.
Expr *fold_with_int(Op op, Expr *a, int64_t b);
Expr *choose(Expr *condition, Expr *if_true, Expr *if_false);
Expr *convert(Expr *a, Type storage);

static inline Expr *plus(Expr *a, Expr *b) { return fold_binary(OP_ADD, a, b); }
static inline Expr *minus(Expr *a, Expr *b) { return fold_binary(OP_SUB, a, b); }
static inline Expr *times(Expr *a, Expr *b) { return fold_binary(OP_MUL, a, b); }
static inline Expr *quotient(Expr *a, Expr *b) { return fold_binary(OP_FLOOR_DIV, a, b); }
static inline Expr *modulo(Expr *a, Expr *b) { return fold_binary(OP_MOD, a, b); }
static inline Expr *least(Expr *a, Expr *b) { return fold_binary(OP_MIN, a, b); }
static inline Expr *greatest(Expr *a, Expr *b) { return fold_binary(OP_MAX, a, b); }
static inline Expr *less(Expr *a, Expr *b) { return fold_binary(OP_LT, a, b); }
static inline Expr *at_most(Expr *a, Expr *b) { return fold_binary(OP_LE, a, b); }
static inline Expr *equal(Expr *a, Expr *b) { return fold_binary(OP_EQ, a, b); }
static inline Expr *both(Expr *a, Expr *b) { return fold_binary(OP_AND, a, b); }
static inline Expr *either(Expr *a, Expr *b) { return fold_binary(OP_OR, a, b); }
static inline Expr *offset_by(Expr *a, int64_t b) { return fold_with_int(OP_ADD, a, b); }
static inline Expr *equals_int(Expr *a, int64_t b) { return fold_with_int(OP_EQ, a, b); }
static inline Expr *negative(Expr *a) { return fold_with_int(OP_LT, a, 0); }
static inline Expr *at_least_int(Expr *a, int64_t b) { return at_most(expr_integer(a->pool, a->type, b), a); }
// 0 <= index < extent
static inline Expr *in_range(Expr *index, Expr *extent) { return both(at_least_int(index, 0), less(index, extent)); }

Expr *product_of(Pool *pool, int count, Expr *const *factors);
// a / b, where every factor of b is visibly one of a's. Otherwise NULL.
Expr *visible_quotient(Expr *a, Expr *b);
// Whether the two products have the same factors.
bool same_product(int a_count, Expr *const *a, int b_count, Expr *const *b);
