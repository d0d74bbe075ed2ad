// What operations mean on constants.
#pragma once

#include "ir/expr.h"

// The constant that one operation gives on constant operands. NULL when an operand is not a constant, when the
// operation needs a device, or when an index would not fit in 64 bits.
Expr *fold_constants(Expr *e);
// The constant that `e` is when `values` maps its variables to constants, or NULL. The map also memoises the walk.
Expr *evaluate(Expr *e, Map *values);

// As the IR's `//` and `%`: they floor, and a divisor of 0 gives 0. INT64_MIN // -1 wraps.
int64_t floor_divide(int64_t a, int64_t b);
int64_t floor_modulo(int64_t a, int64_t b);
// The least and the greatest value of an integer or boolean type.
int64_t type_lowest(Type type);
int64_t type_highest(Type type);

// To a float type, as `.to()` does.
double round_to(long double value, Type storage);
// Between a float type narrower than f32 and its encoding. The value is one of that type, and not NaN.
uint64_t narrow_float_bits(double value, Type storage);
double narrow_float_value(uint64_t bits, Type storage);
