#include "backend/device_expr.h"

#include <assert.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "ir/evaluate.h"

// How tightly printed code binds. Shifts and bitwise operators share a level, and parenthesise any other operator.
typedef enum { CONDITIONAL, LOGICAL, BITWISE, COMPARISON, SUM, PRODUCT, UNARY, PRIMARY } Level;

typedef struct {
  const char *text;
  Level level;
} Code;

typedef struct {
  const Speller *speller;
  Arena *arena;
} Printer;

#define CODE(printer, level, ...) ((Code){arena_printf((printer)->arena, __VA_ARGS__), level})

// The function that computes an operation, where no operator does.
typedef struct {
  const char *integer, *f32, *f64;
} Functions;

static const Functions functions[OP_COUNT] = {
    [OP_ADD] = {"wrapping_add", NULL, NULL},
    [OP_MUL] = {"wrapping_mul", "mul", "mul"},
    [OP_MIN] = {"min", "minimum", "minimum"},
    [OP_MAX] = {"max", "maximum", "maximum"},
    [OP_SUB] = {"wrapping_sub", NULL, NULL},
    [OP_NEG] = {"wrapping_neg", NULL, NULL},
    [OP_ABS] = {"wrapping_abs", "fabsf", "fabs"},
    [OP_SIGN] = {"signum", "signum", "signum"},
    [OP_FLOOR_DIV] = {"floor_div", "float_floor_div", "float_floor_div"},
    [OP_MOD] = {"floor_mod", "float_floor_mod", "float_floor_mod"},
    [OP_FMOD] = {"truncated_mod", "fmodf", "fmod"},
    [OP_POW] = {"wrapping_pow", "any_power", "pow"},
    [OP_IS_NAN] = {"is_nan", "is_nan", "is_nan"},
    [OP_IS_INF] = {NULL, "is_inf", "is_inf"},
    [OP_SHIFT_LEFT] = {"shift_left", NULL, NULL},
    [OP_SHIFT_RIGHT] = {"shift_right", NULL, NULL},
    [OP_PHILOX] = {"philox", NULL, NULL},
    [OP_DIV] = {NULL, "divide", NULL},
    [OP_FAST_POW] = {NULL, "fast_power", NULL},
    [OP_FAST_DIV] = {NULL, "fast_divide", NULL},
    [OP_FMA] = {NULL, "fmaf", "fma"},
    [OP_EXP] = {NULL, "exponential", "exp"},
    [OP_EXP2] = {NULL, "power_of_two", "exp2"},
    [OP_FAST_EXP2] = {NULL, "ex2", NULL},
    [OP_EXPM1] = {NULL, "exponential_minus_one", "expm1"},
    [OP_LOG] = {NULL, "logarithm", "log"},
    [OP_LOG2] = {NULL, "binary_logarithm", "log2"},
    [OP_LOG1P] = {NULL, "logarithm_of_one_plus", "log1p"},
    [OP_SQRT] = {NULL, "square_root", "sqrt"},
    [OP_RSQRT] = {NULL, "inverse_sqrt", "inverse_sqrt_f64"},
    [OP_SIN] = {NULL, "sine", "sin"},
    [OP_COS] = {NULL, "cosine", "cos"},
    [OP_TAN] = {NULL, "tangent", "tan"},
    [OP_TANH] = {NULL, "hyperbolic_tangent", "tanh"},
    [OP_ERF] = {NULL, "error_function", "erf"},
    [OP_ERFC] = {NULL, "erfcf", "erfc"},
    [OP_LGAMMA] = {NULL, "lgammaf", "lgamma"},
    [OP_SIGMOID] = {NULL, "sigmoid", "sigmoid_f64"},
    [OP_ATAN2] = {NULL, "atan2f", "atan2"},
    [OP_FLOOR] = {NULL, "floorf", "floor"},
    [OP_CEIL] = {NULL, "ceilf", "ceil"},
    [OP_ROUND] = {NULL, "rintf", "rint"},
    [OP_TRUNC] = {NULL, "truncf", "trunc"},
    [OP_BIASED] = {NULL, "biased_float", NULL},
    [OP_QUOTIENT] = {"magic_div", NULL, NULL},
    [OP_PLAIN_DIV] = {"unsigned_div", NULL, NULL},
    [OP_PLAIN_MOD] = {"unsigned_mod", NULL, NULL},
    [OP_OPAQUE] = {"opaque", NULL, NULL},
};

static const struct {
  const char *name;
  int64_t lowest, highest; // of an integer type that is only stored
} types[TYPE_COUNT] = {
    [TYPE_BOOL] = {.name = "bool"},
    [TYPE_INDEX] = {.name = "long long"},
    [TYPE_INDEX32] = {.name = "int"},
    [TYPE_I32] = {.name = "int"},
    [TYPE_I64] = {.name = "long long"},
    [TYPE_F32] = {.name = "float"},
    [TYPE_F64] = {.name = "double"},
    [TYPE_I8] = {"signed char", INT8_MIN, INT8_MAX},
    [TYPE_U8] = {"unsigned char", 0, UINT8_MAX},
    [TYPE_I16] = {"short", INT16_MIN, INT16_MAX},
    [TYPE_U16] = {"unsigned short", 0, UINT16_MAX},
    [TYPE_U32] = {"unsigned", 0, UINT32_MAX},
    [TYPE_F16] = {.name = "f16"},
    [TYPE_BF16] = {.name = "bf16"},
    [TYPE_F8E4M3] = {.name = "f8e4m3"},
    [TYPE_F8E5M2] = {.name = "f8e5m2"},
};

const char *device_type(Type type) { return types[type].name; }

void reserve_device_functions(Names *names) {
  for (int op = 0; op < OP_COUNT; op++) {
    const char *spellings[] = {functions[op].integer, functions[op].f32, functions[op].f64};
    for (int i = 0; i < COUNT_OF(spellings); i++)
      if (spellings[i]) reserve_name(names, spellings[i]);
  }
}

static bool same_in_c(Type a, Type b) { return !strcmp(device_type(a), device_type(b)); }

static Code print(const Printer *p, const Expr *e);

static const char *spelling(const Printer *p, const Expr *e) { return p->speller->spell(p->speller->context, e); }

static const char *at_least(const Printer *p, Level level, Code code) {
  return code.level >= level ? code.text : arena_printf(p->arena, "(%s)", code.text);
}

static Code cast(const Printer *p, Type type, Code code) {
  return CODE(p, UNARY, "(%s)%s", device_type(type), at_least(p, UNARY, code));
}

static Code prefix(const Printer *p, const char *symbol, Code code) {
  return CODE(p, UNARY, "%s%s", symbol, at_least(p, *code.text == '-' ? PRIMARY : UNARY, code));
}

// Parenthesises by precedence, and wherever a compiler would suggest it.
static Code infix(const Printer *p, Level level, Code left, const char *symbol, Code right) {
  Level right_level = level == BITWISE ? UNARY : level == LOGICAL ? COMPARISON : (Level)(level + 1);
  Level left_level = level >= SUM ? level : right_level;
  return CODE(p, level, "%s %s %s", at_least(p, left_level, left), symbol, at_least(p, right_level, right));
}

static Code call(const Printer *p, const char *function, Code argument) {
  return CODE(p, PRIMARY, "%s(%s)", function, argument.text);
}

// Constants

static Code integer_literal(const Printer *p, int64_t value, bool wide) {
  const char *suffix = wide ? "LL" : "";
  // The lowest value's magnitude is a literal of a wider type, or of none.
  if (value == INT64_MIN || value == INT32_MIN) return CODE(p, SUM, "%" PRId64 "%s - 1", value + 1, suffix);
  return CODE(p, value < 0 ? UNARY : PRIMARY, "%" PRId64 "%s", value, suffix);
}

static const char *shortest_digits(const Printer *p, double value, Type type) {
  if (value == trunc(value) && fabs(value) < 1e7) return arena_printf(p->arena, "%.1f", value);
  for (int digits = 1;; digits++) {
    const char *text = arena_printf(p->arena, "%.*g", digits, value);
    if ((type == TYPE_F32 ? strtof(text, NULL) : strtod(text, NULL)) != value) continue;
    return strpbrk(text, ".e") ? text : arena_printf(p->arena, "%s.0", text);
  }
}

static Code real_literal(const Printer *p, double value, Type type) {
  if (isfinite(value))
    return CODE(p, signbit(value) ? UNARY : PRIMARY, "%s%s", shortest_digits(p, value, type),
                type == TYPE_F32 ? "f" : "");
  Code code = {isnan(value) ? "not_a_number()" : value < 0 ? "-infinity()" : "infinity()", UNARY};
  return type == TYPE_F32 ? code : cast(p, type, code);
}

static Code constant(const Printer *p, const Expr *e) {
  if (type_is_float(e->type)) return real_literal(p, e->real, e->type);
  if (e->type == TYPE_BOOL) return (Code){e->integer ? "true" : "false", PRIMARY};
  return integer_literal(p, e->integer, type_bytes(e->type) == 8);
}

static bool is_integer_constant(const Expr *e) {
  return expr_is_const(e) && !type_is_float(e->type) && e->type != TYPE_BOOL;
}

// Operands

// `e` with exactly the C type of `type`.
static Code print_as(const Printer *p, const Expr *e, Type type) {
  if (same_in_c(e->type, type)) return print(p, e);
  if (is_integer_constant(e) && !type_is_float(type)) return integer_literal(p, e->integer, type_bytes(type) == 8);
  return cast(p, type, print(p, e));
}

// `e` where C converts it as needed, so that a constant needs no suffix.
static Code print_bare(const Printer *p, const Expr *e) {
  return is_integer_constant(e) ? integer_literal(p, e->integer, false) : print(p, e);
}

// Index arithmetic never overflows, so its operands may come in any order. Each sum and product starts with an
// operand of its full width.

// A product's constant factor, taken apart from the others.
static int64_t coefficient(const Printer *p, const Expr *term) {
  if (expr_is_const(term)) return term->integer;
  if (term->op != OP_MUL || spelling(p, term)) return 1;
  for (int i = 0; i < term->count; i++)
    if (expr_is_const(term->args[i])) return term->args[i]->integer;
  return 1;
}

static bool is_subtracted(const Printer *p, const Expr *term) {
  return coefficient(p, term) < 0 && coefficient(p, term) != INT64_MIN;
}

// The product with `factor` in place of its first constant.
static Code index_product(const Printer *p, const Expr *e, int64_t factor) {
  Code product = {0};
  bool replaced = false;
  for (int i = 0; i < e->count; i++) {
    if (expr_is_const(e->args[i]) && !replaced) {
      replaced = true;
    } else if (product.text) {
      product = infix(p, PRODUCT, product, "*", print_bare(p, e->args[i]));
    } else {
      product = print_as(p, e->args[i], e->type);
      if (factor == -1) product = prefix(p, "-", product);
    }
  }
  return factor == 1 || factor == -1 ? product : infix(p, PRODUCT, product, "*", integer_literal(p, factor, false));
}

static Code with_term(const Printer *p, Code sum, const Expr *term, Type type) {
  if (!sum.text) return print_as(p, term, type);
  if (!is_subtracted(p, term)) return infix(p, SUM, sum, "+", print_bare(p, term));
  int64_t factor = -coefficient(p, term);
  return infix(p, SUM, sum, "-",
               expr_is_const(term) ? integer_literal(p, factor, false) : index_product(p, term, factor));
}

// What is added comes first, then what is subtracted, and constants last unless nothing else is added.
static Code index_sum(const Printer *p, const Expr *e) {
  enum { ADDED, LEADING_CONSTANT, SUBTRACTED, CONSTANT };
  bool starts_with_constant = true;
  for (int i = 0; i < e->count; i++) starts_with_constant &= expr_is_const(e->args[i]) || is_subtracted(p, e->args[i]);
  Code sum = {0};
  for (int turn = ADDED; turn <= CONSTANT; turn++) {
    for (int i = 0; i < e->count; i++) {
      const Expr *term = e->args[i];
      int place = is_subtracted(p, term) ? SUBTRACTED : ADDED;
      if (expr_is_const(term)) place = place == ADDED && starts_with_constant ? LEADING_CONSTANT : CONSTANT;
      if (place == turn) sum = with_term(p, sum, term, e->type);
    }
  }
  return sum;
}

// Operations

static bool is_fractional_power(const Expr *e) {
  if ((e->op != OP_POW && e->op != OP_FAST_POW) || e->type != TYPE_F32 || !expr_is_const(e->args[1])) return false;
  double power = e->args[1]->real;
  return fabs(power) < 4 && power != trunc(power);
}

// The cheaper function that an f32 operation's marks allow, or NULL.
static const char *marked_function(const Expr *e) {
  bool is_rough = e->field & MARK_ROUGH, is_reduced = e->field & MARK_REDUCED_ANGLE;
  switch (e->op) {
  case OP_SIN: return is_reduced ? "rough_sine" : NULL;
  case OP_COS: return is_reduced ? "rough_cosine" : NULL;
  case OP_SQRT: return is_rough ? "rough_square_root" : NULL;
  case OP_LOG: return is_rough ? "rough_logarithm" : NULL;
  case OP_ERFC: return is_rough ? "rough_error_complement" : NULL;
  default: return NULL;
  }
}

static Code function_call(const Printer *p, const Expr *e) {
  Type type = e->type == TYPE_BOOL ? e->args[0]->type : e->type;
  const Functions *row = &functions[e->op];
  const char *name = type == TYPE_F32 ? row->f32 : type == TYPE_F64 ? row->f64 : row->integer;
  if (is_fractional_power(e)) name = "small_power";
  if (type == TYPE_F32 && marked_function(e)) name = marked_function(e);
  assert(name);
  bool has_mixed_operands = e->op == OP_PHILOX || e->op == OP_QUOTIENT || e->op == OP_BIASED;
  bool folds = e->op >= OP_ADD && e->op <= OP_MAX;
  const char *arguments = NULL;
  for (int i = 0; i < e->count; i++) {
    Code next = has_mixed_operands ? print_bare(p, e->args[i]) : print_as(p, e->args[i], type);
    if (folds && i >= 2) arguments = arena_printf(p->arena, "%s(%s)", name, arguments);
    arguments = i ? arena_printf(p->arena, "%s, %s", arguments, next.text) : next.text;
  }
  return CODE(p, PRIMARY, "%s(%s)", name, arguments);
}

static Code chain(const Printer *p, const Expr *e, Level level, const char *symbol) {
  Code code = print_as(p, e->args[0], e->type);
  for (int i = 1; i < e->count; i++) {
    if (i > 1) code.level = PRIMARY; // the same operator needs no parentheses on its left
    code = infix(p, level, code, symbol, print_bare(p, e->args[i]));
  }
  return code;
}

static Code comparison(const Printer *p, const Expr *left, const char *symbol, const Expr *right) {
  Code a = print_bare(p, left), b = print_bare(p, right);
  if (*a.text == '!') a.level = CONDITIONAL; // compilers take `!a == b` for a mistake
  return infix(p, COMPARISON, a, symbol, b);
}

// A constant reads best on the right.
static Code ordering(const Printer *p, const Expr *e, const char *symbol, const char *mirrored) {
  const Expr *a = e->args[0], *b = e->args[1];
  return expr_is_const(a) ? comparison(p, b, mirrored, a) : comparison(p, a, symbol, b);
}

static Code conditional(const Printer *p, const Expr *e) {
  return CODE(p, CONDITIONAL, "%s ? %s : %s", at_least(p, LOGICAL, print(p, e->args[0])),
              at_least(p, COMPARISON, print_as(p, e->args[1], e->type)),
              at_least(p, COMPARISON, print_as(p, e->args[2], e->type)));
}

static Code with_integer(const Printer *p, const Expr *e, const char *symbol, int64_t value) {
  return infix(p, BITWISE, print_as(p, e->args[0], e->type), symbol, integer_literal(p, value, false));
}

static Code integer_division(const Printer *p, const Expr *e) {
  int64_t divisor = is_integer_constant(e->args[1]) ? e->args[1]->integer : 0;
  if (divisor <= 0 || (divisor & (divisor - 1))) return function_call(p, e);
  if (e->op == OP_MOD || e->op == OP_PLAIN_MOD) return with_integer(p, e, "&", divisor - 1);
  return with_integer(p, e, ">>", __builtin_ctzll((uint64_t)divisor));
}

static Code right_shift(const Printer *p, const Expr *e) {
  const Expr *count = e->args[1];
  bool is_in_range = expr_is_const(count) && count->integer >= 0 && count->integer < 8L * type_bytes(e->type);
  return is_in_range ? with_integer(p, e, ">>", count->integer) : function_call(p, e);
}

static Code float_division(const Printer *p, const Expr *e) {
  if (e->type == TYPE_F64) return chain(p, e, PRODUCT, "/");
  float divisor = expr_is_const(e->args[1]) ? (float)e->args[1]->real : NAN, inverse = 1 / divisor;
  if (!isnormal(divisor) || !isnormal(inverse)) return function_call(p, e);
  const char *dividend = print(p, e->args[0]).text, *factor = real_literal(p, inverse, TYPE_F32).text;
  if (e->op == OP_FAST_DIV || (double)divisor * inverse == 1) return CODE(p, PRIMARY, "mul(%s, %s)", dividend, factor);
  return CODE(p, PRIMARY, "divide_with_inverse(%s, %s, %s)", dividend, print(p, e->args[1]).text, factor);
}

static Code shuffle(const Printer *p, const Expr *e) {
  Code code =
      CODE(p, PRIMARY, "__shfl_xor_sync(~0u, %s, %s)", print(p, e->args[0]).text, print_bare(p, e->args[1]).text);
  return e->type == TYPE_BOOL ? cast(p, TYPE_BOOL, code) : code;
}

// Conversions

typedef struct {
  int64_t low, high;
} Bounds;

// Whether a clamp's operand on this side is a whole number that lets 0 pass, which is what NaN converts to.
static bool is_whole_bound(const Expr *clamp, int side) {
  if ((clamp->op != OP_MIN && clamp->op != OP_MAX) || clamp->count != 2 || !expr_is_const(clamp->args[side]))
    return false;
  double bound = clamp->args[side]->real * (clamp->op == OP_MIN ? 1 : -1);
  return bound >= 0 && bound <= INT32_MAX && bound == trunc(bound);
}

// The operand of the rounding under some clamps, whose bounds go to `range`; or NULL.
static const Expr *before_rounding(const Printer *p, const Expr *a, Bounds *range) {
  if (a->type != TYPE_F32 || spelling(p, a)) return NULL;
  if (a->op == OP_ROUND) return a->args[0];
  for (int side = 0; side < 2; side++) {
    if (!is_whole_bound(a, side)) continue;
    int64_t bound = (int64_t)a->args[side]->real;
    if (a->op == OP_MIN && bound < range->high) range->high = bound;
    if (a->op == OP_MAX && bound > range->low) range->low = bound;
    return before_rounding(p, a->args[1 - side], range);
  }
  return NULL;
}

// Rounding and converting are one instruction, which also saturates to a byte.
static Code float_to_integer(const Printer *p, const Expr *a, Type storage) {
  bool wide = type_bytes(type_computed_as(storage)) == 8;
  const Bounds whole = {type_lowest(storage), type_highest(storage)};
  Bounds range = whole;
  const Expr *unrounded = wide ? NULL : before_rounding(p, a, &range);
  if (!unrounded) range = whole;
  Code operand = print(p, unrounded ? unrounded : a);
  bool is_clamped = range.low != whole.low || range.high != whole.high;
  if (type_bytes(storage) == 1 && a->type == TYPE_F32 && !is_clamped)
    return CODE(p, PRIMARY, "%s<%s>(%s)", unrounded ? "nearest_byte" : "to_byte", device_type(storage), operand.text);
  Code code = call(p, unrounded ? "__float2int_rn" : wide ? "to_i64" : "to_i32", operand);
  if (!types[storage].highest && !is_clamped) return code;
  return CODE(p, PRIMARY, "min(max(%s, %s), %s)", code.text, integer_literal(p, range.low, wide).text,
              integer_literal(p, range.high, wide).text);
}

static Code integer_to_integer(const Printer *p, const Expr *a, Type storage) {
  Code code = same_in_c(a->type, storage) ? print(p, a) : cast(p, storage, print(p, a));
  return types[storage].highest ? cast(p, type_computed_as(storage), code) : code;
}

static Code convert(const Printer *p, const Expr *a, Type storage) {
  if (storage == TYPE_BOOL) return infix(p, COMPARISON, print(p, a), "!=", integer_literal(p, 0, false));
  if (storage == TYPE_F32 || storage == TYPE_F64) return print_as(p, a, storage);
  if (storage == TYPE_BF16) return call(p, "round_to_bf16", print_as(p, a, TYPE_F32));
  if (type_is_float(storage))
    return CODE(p, PRIMARY, "round_to<%s>(%s)", device_type(storage), print_as(p, a, TYPE_F32).text);
  return type_is_float(a->type) ? float_to_integer(p, a, storage) : integer_to_integer(p, a, storage);
}

// The operand is a value of the storage type, so nothing is rounded.
static Code to_bits(const Printer *p, const Expr *e) {
  Code a = print(p, e->args[0]);
  switch (e->storage) {
  case TYPE_F64: return call(p, "__double_as_longlong", a);
  case TYPE_F32: return call(p, "__float_as_int", a);
  case TYPE_BF16: return CODE(p, UNARY, "(int)(__float_as_uint(%s) >> 16)", a.text);
  case TYPE_F8E5M2: return CODE(p, UNARY, "(int)(narrow<f16>(%s).bits >> 8)", a.text); // keeps infinities
  case TYPE_F16:
  case TYPE_F8E4M3: return CODE(p, UNARY, "(int)narrow<%s>(%s).bits", device_type(e->storage), a.text);
  case TYPE_I8: return with_integer(p, e, "&", UINT8_MAX);
  case TYPE_I16: return with_integer(p, e, "&", UINT16_MAX);
  default: return same_in_c(e->args[0]->type, e->type) ? a : cast(p, e->type, a);
  }
}

static Code from_bits(const Printer *p, const Expr *e) {
  if (e->storage == TYPE_F64) return call(p, "__longlong_as_double", print(p, e->args[0]));
  if (e->storage == TYPE_F32) return call(p, "__int_as_float", print(p, e->args[0]));
  if (type_bytes(e->storage) >= 4) return convert(p, e->args[0], e->storage);
  return CODE(p, PRIMARY, "unpack<%s>(%s, 0)", device_type(e->storage), print(p, e->args[0]).text);
}

// Operations by the kind of their result

static Code print_boolean(const Printer *p, const Expr *e) {
  switch (e->op) {
  case OP_AND:
  case OP_BIT_AND:
  case OP_MUL:
  case OP_MIN: return chain(p, e, LOGICAL, "&&");
  case OP_OR:
  case OP_BIT_OR:
  case OP_ADD:
  case OP_MAX: return chain(p, e, LOGICAL, "||");
  case OP_BIT_XOR:
  case OP_SUB: return comparison(p, e->args[0], "!=", e->args[1]);
  case OP_NOT:
  case OP_BIT_NOT: return prefix(p, "!", print(p, e->args[0]));
  case OP_ABS:
  case OP_SIGN: return print(p, e->args[0]);
  case OP_LT: return ordering(p, e, "<", ">");
  case OP_LE: return ordering(p, e, "<=", ">=");
  case OP_EQ: return ordering(p, e, "==", "==");
  case OP_NE: return ordering(p, e, "!=", "!=");
  default: return function_call(p, e);
  }
}

static Code print_integer(const Printer *p, const Expr *e) {
  bool wraps = !type_is_index(e->type);
  switch (e->op) {
  case OP_ADD: return wraps ? function_call(p, e) : index_sum(p, e);
  case OP_MUL: return wraps ? function_call(p, e) : index_product(p, e, coefficient(p, e));
  case OP_SUB: return wraps ? function_call(p, e) : chain(p, e, SUM, "-");
  case OP_NEG: return wraps ? function_call(p, e) : prefix(p, "-", print(p, e->args[0]));
  case OP_FLOOR_DIV:
  case OP_MOD:
  case OP_PLAIN_DIV:
  case OP_PLAIN_MOD: return integer_division(p, e);
  case OP_BIT_AND: return chain(p, e, BITWISE, "&");
  case OP_BIT_OR: return chain(p, e, BITWISE, "|");
  case OP_BIT_XOR: return chain(p, e, BITWISE, "^");
  case OP_BIT_NOT: return prefix(p, "~", print(p, e->args[0]));
  case OP_SHIFT_RIGHT: return right_shift(p, e);
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND:
  case OP_TRUNC: return print(p, e->args[0]);
  default: return function_call(p, e);
  }
}

static Code print_float(const Printer *p, const Expr *e) {
  switch (e->op) {
  case OP_ADD: return chain(p, e, SUM, "+");
  case OP_SUB: return chain(p, e, SUM, "-");
  case OP_NEG: return prefix(p, "-", print(p, e->args[0]));
  case OP_DIV:
  case OP_FAST_DIV: return float_division(p, e);
  default: return function_call(p, e);
  }
}

static Code print(const Printer *p, const Expr *e) {
  const char *name = spelling(p, e);
  if (name) return (Code){name, PRIMARY};
  switch (e->op) {
  case OP_CONST: return constant(p, e);
  case OP_SELECT: return conditional(p, e);
  case OP_SHUFFLE: return shuffle(p, e);
  case OP_CONVERT: return convert(p, e->args[0], e->storage);
  case OP_TO_BITS: return to_bits(p, e);
  case OP_FROM_BITS: return from_bits(p, e);
  default:
    return e->type == TYPE_BOOL     ? print_boolean(p, e)
           : type_is_float(e->type) ? print_float(p, e)
                                    : print_integer(p, e);
  }
}

const char *device_expr(const Speller *speller, const Expr *e) {
  return print(&(Printer){speller, pool_arena(e->pool)}, e).text;
}
