#include "ir/evaluate.h"

#include <math.h>
#include <string.h>

int64_t floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return (int64_t)(0 - (uint64_t)a);
  return a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t floor_modulo(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return 0;
  int64_t rest = a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static bool is_unsigned(Type type) { return type == TYPE_U8 || type == TYPE_U16 || type == TYPE_U32; }
static uint64_t mask_of(Type type) { return UINT64_MAX >> (64 - 8 * type_bytes(type)); }

int64_t type_highest(Type type) { return type == TYPE_BOOL ? 1 : (int64_t)(mask_of(type) >> !is_unsigned(type)); }
int64_t type_lowest(Type type) { return type == TYPE_BOOL || is_unsigned(type) ? 0 : -type_highest(type) - 1; }

static int64_t wrap(uint64_t bits, Type type) {
  if (type == TYPE_BOOL) return bits != 0;
  bits &= mask_of(type);
  return (int64_t)(bits > (uint64_t)type_highest(type) ? bits | ~mask_of(type) : bits);
}

// A float type narrower than f32.
typedef struct {
  int fraction_bits, bias;
  double largest;
  bool saturates;
} Format;

static const Format formats[TYPE_COUNT] = {
    [TYPE_F16] = {10, 15, 65504, false},
    [TYPE_BF16] = {7, 127, 0x1.fep127, false},
    [TYPE_F8E4M3] = {3, 7, 448, true},
    [TYPE_F8E5M2] = {2, 15, 57344, true},
};

static int exponent_in(const Format *format, long double value) {
  return value == 0 || ilogbl(value) < 1 - format->bias ? 1 - format->bias : ilogbl(value);
}

// A long double holds every i64 and f64, so nothing is rounded twice.
double round_to(long double value, Type storage) {
  if (storage == TYPE_F32) return (float)value;
  if (storage == TYPE_F64 || isnan(value)) return (double)value;
  const Format *format = &formats[storage];
  if (isfinite(value)) {
    int last_place = exponent_in(format, value) - format->fraction_bits;
    value = ldexpl(rintl(ldexpl(value, -last_place)), last_place);
  }
  if (fabsl(value) <= format->largest) return (double)value;
  return copysign(format->saturates ? format->largest : INFINITY, (double)value);
}

static int64_t saturate(double value, Type storage) {
  if (storage == TYPE_BOOL) return value != 0;
  if (isnan(value)) return 0;
  if (value <= (double)type_lowest(storage)) return type_lowest(storage);
  return value >= (double)type_highest(storage) ? type_highest(storage) : (int64_t)value;
}

static Expr *convert(const Expr *a, Type storage) {
  Type type = type_computed_as(storage);
  bool from_float = type_is_float(a->type);
  if (type_is_float(storage))
    return expr_real(a->pool, type, round_to(from_float ? (long double)a->real : (long double)a->integer, storage));
  return expr_integer(a->pool, type, from_float ? saturate(a->real, storage) : wrap((uint64_t)a->integer, storage));
}

uint64_t narrow_float_bits(double value, Type storage) {
  const Format *format = &formats[storage];
  uint64_t magnitudes = mask_of(storage) >> 1, sign = signbit(value) ? magnitudes + 1 : 0;
  if (isinf(value)) return sign | (magnitudes >> format->fraction_bits << format->fraction_bits);
  int exponent = exponent_in(format, value);
  uint64_t significand = (uint64_t)ldexp(fabs(value), format->fraction_bits - exponent);
  return sign | (((uint64_t)(exponent + format->bias - 1) << format->fraction_bits) + significand);
}

double narrow_float_value(uint64_t bits, Type storage) {
  const Format *format = &formats[storage];
  uint64_t magnitude = bits & (mask_of(storage) >> 1), one = (uint64_t)1 << format->fraction_bits;
  int exponent = (int)(magnitude / one);
  double value = ldexp((double)(magnitude % one + (exponent ? one : 0)),
                       (exponent ? exponent : 1) - format->bias - format->fraction_bits);
  if (value > format->largest) value = magnitude % one ? NAN : INFINITY;
  return bits == magnitude ? value : -value;
}

// The bits of a NaN are the device's to choose, so neither direction folds one.
static Expr *to_bits(const Expr *e) {
  const Expr *a = convert(e->args[0], e->storage);
  uint64_t bits = (uint64_t)a->integer;
  if (type_is_float(a->type) && isnan(a->real)) return NULL;
  if (e->storage == TYPE_F32) {
    uint32_t word;
    memcpy(&word, &(float){(float)a->real}, sizeof word);
    bits = word;
  } else if (a->type == TYPE_F32) {
    bits = narrow_float_bits(a->real, e->storage);
  }
  return expr_integer(e->pool, e->type, (int64_t)(bits & mask_of(e->storage)));
}

static Expr *from_bits(const Expr *e) {
  uint64_t bits = (uint64_t)e->args[0]->integer & mask_of(e->storage);
  if (!type_is_float(e->storage)) return expr_integer(e->pool, e->type, wrap(bits, e->storage));
  double value = e->args[0]->real;
  if (e->storage == TYPE_F32) {
    float single;
    memcpy(&single, &(uint32_t){(uint32_t)bits}, sizeof single);
    value = single;
  } else if (e->storage != TYPE_F64) {
    value = narrow_float_value(bits, e->storage);
  }
  return isnan(value) ? NULL : expr_real(e->pool, e->type, value);
}

// Each of these stores the wrapped result, and says whether it is the true one.
static bool power(int64_t base, int64_t exponent, int64_t *result) {
  *result = 1;
  if (exponent < 0) {
    *result = base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    return true;
  }
  bool overflows = false;
  for (; exponent; exponent /= 2) {
    if (exponent % 2) overflows |= __builtin_mul_overflow(*result, base, result);
    if (exponent > 1) overflows |= __builtin_mul_overflow(base, base, &base);
  }
  return !overflows;
}

static bool integer_step(Op op, Type type, int64_t a, int64_t b, int64_t *result) {
  bool shifts_all = b < 0 || b >= 8 * (int64_t)type_bytes(type);
  switch (op) {
  case OP_ADD: return !__builtin_add_overflow(a, b, result);
  case OP_SUB: return !__builtin_sub_overflow(a, b, result);
  case OP_MUL: return !__builtin_mul_overflow(a, b, result);
  case OP_NEG: return !__builtin_sub_overflow(0, a, result);
  case OP_ABS: return !__builtin_mul_overflow(a, a < 0 ? -1 : 1, result);
  case OP_ATOM: *result = a; return true;
  case OP_POW: return power(a, b, result);
  case OP_FLOOR_DIV:
  case OP_PLAIN_DIV: *result = floor_divide(a, b); return a != INT64_MIN || b != -1;
  case OP_SHIFT_LEFT: *result = shifts_all ? 0 : (int64_t)((uint64_t)a << b); return shifts_all || *result >> b == a;
  case OP_SHIFT_RIGHT: *result = a >> (shifts_all ? 63 : b); return true;
  case OP_MOD:
  case OP_PLAIN_MOD: *result = floor_modulo(a, b); return true;
  case OP_FMOD: *result = b == 0 || b == -1 ? 0 : a % b; return true;
  case OP_MIN: *result = a < b ? a : b; return true;
  case OP_MAX: *result = a > b ? a : b; return true;
  case OP_SIGN: *result = (a > 0) - (a < 0); return true;
  case OP_AND:
  case OP_BIT_AND: *result = a & b; return true;
  case OP_OR:
  case OP_BIT_OR: *result = a | b; return true;
  case OP_BIT_XOR: *result = a ^ b; return true;
  case OP_NOT: *result = !a; return true;
  case OP_BIT_NOT: *result = type == TYPE_BOOL ? !a : ~a; return true;
  default: *result = a; return true; // rounding an integer
  }
}

static Expr *fold_integers(const Expr *e) {
  int64_t result = e->args[0]->integer;
  bool is_exact = true;
  if (e->count == 1 && e->op > OP_MAX) is_exact = integer_step(e->op, e->type, result, 0, &result);
  for (int i = 1; i < e->count; i++) is_exact &= integer_step(e->op, e->type, result, e->args[i]->integer, &result);
  return is_exact || e->type != TYPE_INDEX ? expr_integer(e->pool, e->type, result) : NULL;
}

static double real_modulo(double a, double b) {
  double rest = fmod(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static double real_floor_divide(double a, double b) {
  if (b == 0) return a / b;
  double rest = fmod(a, b), quotient = round((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0));
  return quotient == 0 ? copysign(0, a / b) : quotient;
}

// `lgamma` would write to a global.
static double log_gamma(double x) { return lgamma_r(x, &(int){0}); }

static double real_step(Op op, double a, double b) {
  static double (*const functions[OP_COUNT])(double) = {
      [OP_ABS] = fabs,    [OP_EXP] = exp,    [OP_EXP2] = exp2,   [OP_FAST_EXP2] = exp2, [OP_EXPM1] = expm1,
      [OP_LOG] = log,     [OP_LOG2] = log2,  [OP_LOG1P] = log1p, [OP_SQRT] = sqrt,      [OP_SIN] = sin,
      [OP_COS] = cos,     [OP_TAN] = tan,    [OP_TANH] = tanh,   [OP_ERF] = erf,        [OP_CEIL] = ceil,
      [OP_FLOOR] = floor, [OP_ROUND] = rint, [OP_TRUNC] = trunc, [OP_ERFC] = erfc,      [OP_LGAMMA] = log_gamma,
  };
  switch (op) {
  case OP_ADD: return a + b;
  case OP_SUB: return a - b;
  case OP_MUL: return a * b;
  case OP_DIV:
  case OP_FAST_DIV: return a / b;
  case OP_MIN: return a < b || isnan(a) ? a : b;
  case OP_MAX: return a > b || isnan(a) ? a : b;
  case OP_NEG: return -a;
  case OP_SIGN: return (a > 0) - (a < 0);
  case OP_FLOOR_DIV: return real_floor_divide(a, b);
  case OP_MOD: return real_modulo(a, b);
  case OP_FMOD: return fmod(a, b);
  case OP_POW:
  case OP_FAST_POW: return pow(a, b);
  case OP_ATAN2: return atan2(a, b);
  case OP_RSQRT: return 1 / sqrt(a);
  case OP_SIGMOID: return 1 / (1 + exp(-a));
  default: return functions[op](a);
  }
}

static Expr *fold_reals(const Expr *e) {
  double result = e->args[0]->real;
  if (e->op == OP_FMA) {
    double b = e->args[1]->real, c = e->args[2]->real;
    result = e->type == TYPE_F32 ? fmaf((float)result, (float)b, (float)c) : fma(result, b, c);
  } else {
    if (e->count == 1 && e->op > OP_MAX) result = real_step(e->op, result, 0);
    for (int i = 1; i < e->count; i++) result = round_to(real_step(e->op, result, e->args[i]->real), e->type);
  }
  // Processors disagree on the sign of a new NaN.
  return expr_real(e->pool, e->type, isnan(result) ? NAN : result);
}

static bool compare(Op op, const Expr *a, const Expr *b) {
  bool is_float = type_is_float(a->type);
  bool less = is_float ? a->real < b->real : a->integer < b->integer;
  bool equal = is_float ? a->real == b->real : a->integer == b->integer;
  return op == OP_LT ? less : op == OP_LE ? less || equal : equal == (op == OP_EQ);
}

Expr *fold_constants(Expr *e) {
  if (e->op == OP_CONST) return e;
  if (e->op == OP_VAR || e->op == OP_PHILOX || (e->op >= OP_READ && e->op <= OP_QUOTIENT)) return NULL;
  for (int i = 0; i < e->count; i++)
    if (!expr_is_const(e->args[i])) return NULL;
  const Expr *a = e->args[0];
  switch (e->op) {
  case OP_LT:
  case OP_LE:
  case OP_EQ:
  case OP_NE: return expr_bool(e->pool, compare(e->op, a, e->args[1]));
  case OP_IS_NAN: return expr_bool(e->pool, type_is_float(a->type) && isnan(a->real));
  case OP_IS_INF: return expr_bool(e->pool, type_is_float(a->type) && isinf(a->real));
  case OP_SELECT: return e->args[a->integer ? 1 : 2];
  case OP_CONVERT: return convert(a, e->storage);
  case OP_TO_BITS: return to_bits(e);
  case OP_FROM_BITS: return from_bits(e);
  default: return type_is_float(e->type) ? fold_reals(e) : fold_integers(e);
  }
}

Expr *evaluate(Expr *e, Map *values) {
  Expr *result = expr_is_const(e) ? e : map_get(values, e);
  if (result) return expr_is_const(result) ? result : NULL;
  if (!e->count) return NULL;
  Expr **args = NEW_ARRAY(values->arena, Expr *, e->count);
  int known = 0;
  while (known < e->count && (args[known] = evaluate(e->args[known], values))) known++;
  result = known == e->count ? fold_constants(expr_rebuild(e, e->count, args)) : NULL;
  map_put(values, e, result ? result : e);
  return result;
}
