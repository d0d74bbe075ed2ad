// Operators, on tensors and on numbers alike.
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

enum { MAX_EXPANDED_POWER = 8 };

Operands combine_operands(Context *c, int count, const Value *const *values, Promotion promotion) {
  Operands operands = {.on_host = true, .type = common_type(c, count, values), .count = count};
  for (int i = 0; i < count; i++) {
    operands.values[i] = values[i];
    Shape shape = shape_of(values[i]);
    operands.shape = broadcast_shapes(c, &operands.shape, &shape);
    operands.on_host &= values[i]->kind == VALUE_NUMBER;
  }
  if (promotion == AS_FLOAT && !type_is_float(operands.type)) operands.type = operands.on_host ? TYPE_F64 : TYPE_F32;
  if (promotion == AS_NUMERIC && operands.type == TYPE_BOOL) operands.type = operands.on_host ? TYPE_INDEX : TYPE_I32;
  for (int i = 0; i < count; i++) operands.x[i] = broadcast_element(c, values[i], &operands.shape, operands.type);
  return operands;
}

const Value *elementwise_result(Context *c, const Operands *operands, Expr *body) {
  if (operands->on_host) return number_value(c, body);
  return promoted_from(c, make_map(c, &operands->shape, body), operands->count, operands->values);
}

const Value *bounded_result(Context *c, const Operands *operands, Expr *body) {
  return within_range_of(c, elementwise_result(c, operands, body), operands->count, operands->values);
}

static bool is_integer_constant(const Value *value) { return is_constant(value) && (value->wide || is_integer(value)); }
static WideInteger wide_value(const Value *value) { return value->wide ? *value->wide : value->number->integer; }

static bool wide_power(WideInteger base, WideInteger exponent, WideInteger *result) {
  for (*result = 1; exponent; exponent >>= 1) {
    if (exponent & 1 && __builtin_mul_overflow(*result, base, result)) return false;
    if (exponent > 1 && __builtin_mul_overflow(base, base, &base)) return false;
  }
  return true;
}

// Integer constants are exact, so that `2**63 - 1` is what it is in Python. NULL where this does not apply.
static const Value *exact_arithmetic(Context *c, Op op, const Value *left, const Value *right) {
  if (!is_integer_constant(left) || !is_integer_constant(right)) return NULL;
  WideInteger a = wide_value(left), b = wide_value(right), result = 0;
  bool fits = false;
  switch (op) {
  case OP_ADD: fits = !__builtin_add_overflow(a, b, &result); break;
  case OP_SUB: fits = !__builtin_sub_overflow(a, b, &result); break;
  case OP_MUL: fits = !__builtin_mul_overflow(a, b, &result); break;
  case OP_POW:
  case OP_SHIFT_LEFT:
    if (b < 0) return NULL;
    fits = op == OP_POW ? wide_power(a, b, &result)
                        : wide_power(2, b, &result) && !__builtin_mul_overflow(a, result, &result);
    break;
  default: return NULL;
  }
  if (!fits) fail(c, "this integer is too large; write a float, such as 2.0 ** 200");
  return integer_value(c, result);
}

const Value *arithmetic(Context *c, Op op, const Value *a, const Value *b) {
  const Value *exact = exact_arithmetic(c, op, a, b);
  if (exact) return exact;
  bool is_extreme = op == OP_MIN || op == OP_MAX, on_host = a->kind == VALUE_NUMBER && b->kind == VALUE_NUMBER;
  Operands operands = combine_operands(c, 2, (const Value *[]){a, b}, on_host && !is_extreme ? AS_NUMERIC : AS_GIVEN);
  if (operands.type == TYPE_BOOL) {
    if (op == OP_SUB) fail(c, "boolean tensors cannot be subtracted; use '^', or convert them with .to(i32)");
    op = op == OP_ADD || op == OP_MAX ? OP_OR : OP_AND;
  }
  return (is_extreme ? bounded_result : elementwise_result)(c, &operands,
                                                            fold_binary(op, operands.x[0], operands.x[1]));
}

static const Value *run_arithmetic(Context *c, const Call *call) {
  return arithmetic(c, call->variant, call->args[0], call->args[1]);
}

static const Value *run_scaled_sum(Context *c, const Call *call) {
  const Value *other = call->args[1], *alpha = call->args[2];
  return arithmetic(c, call->variant, call->args[0], alpha ? arithmetic(c, OP_MUL, other, alpha) : other);
}

static const Value *run_negate(Context *c, const Call *call) {
  const Value *input = as_operand(c, call->args[0], "an operand");
  if (input->wide || is_integer_constant(input)) return arithmetic(c, OP_SUB, integer_value(c, 0), input);
  if (input->kind == VALUE_TENSOR && type_of(input) == TYPE_BOOL)
    fail(c, "a boolean tensor cannot be negated; use '~'");
  Operands operands = combine_operands(c, 1, call->args, AS_NUMERIC);
  return (type_is_float(operands.type) ? bounded_result : elementwise_result)(c, &operands,
                                                                              fold_unary(OP_NEG, operands.x[0]));
}

static const Value *run_positive(Context *c, const Call *call) { return as_operand(c, call->args[0], "an operand"); }

static const Value *run_true_divide(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 2, call->args, AS_FLOAT);
  return elementwise_result(c, &operands, fold_binary(OP_DIV, operands.x[0], operands.x[1]));
}

static const Value *run_integer_divide(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 2, call->args, AS_NUMERIC);
  Expr *divisor = operands.x[1];
  if (operands.type == TYPE_INDEX && expr_is(divisor, 0)) require(c, expr_bool(c->pool, false), "division by zero");
  if (operands.type == TYPE_INDEX && !expr_is_const(divisor))
    require(c, fold_with_int(OP_NE, divisor, 0), "division by zero: %s is 0", extent_text(c, divisor));
  return elementwise_result(c, &operands, fold_binary(call->variant, operands.x[0], divisor));
}

static const Value *run_divide(Context *c, const Call *call) {
  if (!call->args[2]) return run_true_divide(c, call);
  if (as_choice(c, call->args[2], "rounding_mode", (const char *[]){"trunc", "floor", NULL}))
    return run_integer_divide(c, call);
  Operands operands = combine_operands(c, 2, call->args, AS_NUMERIC);
  Expr *a = operands.x[0], *b = operands.x[1];
  if (type_is_float(operands.type))
    return elementwise_result(c, &operands, fold_unary(OP_TRUNC, fold_binary(OP_DIV, a, b)));
  // What C's remainder leaves is a multiple of the divisor.
  const Value *rest = run_integer_divide(c, &(Call){.variant = OP_FMOD, .args = call->args});
  const Value *exact[] = {arithmetic(c, OP_SUB, call->args[0], rest), call->args[1]};
  return run_integer_divide(c, &(Call){.variant = OP_FLOOR_DIV, .args = exact});
}

static Expr *repeated_product(Expr *base, int64_t exponent) {
  if (exponent < 2) return exponent ? base : expr_integer(base->pool, base->type, 1);
  Expr *half = repeated_product(base, exponent / 2), *square = times(half, half);
  return exponent % 2 ? times(square, base) : square;
}

// The exponents that need no logarithm. NULL for any other.
static Expr *cheap_power(Expr *base, Expr *exponent) {
  bool is_float = type_is_float(base->type);
  if (is_float && base == expr_real(base->pool, base->type, 2)) return fold_unary(OP_EXP2, exponent);
  if (!expr_is_const(exponent)) return NULL;
  double power = is_float ? exponent->real : (double)exponent->integer;
  if (power == 0.5 || power == -0.5) return fold_unary(power > 0 ? OP_SQRT : OP_RSQRT, base);
  if (power == -1 || power == -2)
    return fold_binary(OP_DIV, expr_real(base->pool, base->type, 1), repeated_product(base, (int64_t)-power));
  return power >= 0 && power <= MAX_EXPANDED_POWER && power == (int)power ? repeated_product(base, (int64_t)power)
                                                                          : NULL;
}

static const Value *run_power(Context *c, const Call *call) {
  const Value *base = call->args[0], *exponent = call->args[1], *exact = exact_arithmetic(c, OP_POW, base, exponent);
  if (exact) return exact;
  bool is_inverse = is_integer(exponent) && is_constant(exponent) && exponent->number->integer < 0;
  Operands operands =
      combine_operands(c, 2, call->args, is_inverse && base->kind == VALUE_NUMBER ? AS_FLOAT : AS_NUMERIC);
  if (!type_is_float(operands.type) && is_integer(exponent))
    require_nonnegative(c, exponent->number, "the exponent of an integer");
  bool is_host_float = operands.on_host && operands.type == TYPE_F64;
  Expr *cheap = is_host_float ? NULL : cheap_power(operands.x[0], operands.x[1]);
  return elementwise_result(c, &operands, cheap ? cheap : fold_binary(OP_POW, operands.x[0], operands.x[1]));
}

static void refuse_floats(Context *c, const Call *call, const Operands *operands) {
  if (!type_is_float(operands->type)) return;
  bool is_logic = call->variant == OP_BIT_AND || call->variant == OP_BIT_OR;
  fail(c, "'%s' needs integers or booleans, not floats%s", call->name,
       is_logic ? "; a comparison beside it needs parentheses" : "");
}

static const Value *run_bitwise(Context *c, const Call *call) {
  const Value *masks[] = {as_mask_of(c, call->args[0], call->args[1]), as_mask_of(c, call->args[1], call->args[0])};
  Operands operands = combine_operands(c, 2, masks, AS_GIVEN);
  refuse_floats(c, call, &operands);
  Op op = call->variant;
  if (operands.type == TYPE_BOOL) op = op == OP_BIT_AND ? OP_AND : op == OP_BIT_OR ? OP_OR : OP_NE;
  Expr *a = operands.x[0], *b = operands.x[1];
  // The prover understands a size's low bits as a remainder.
  bool is_low_mask = op == OP_BIT_AND && b->type == TYPE_INDEX && expr_is_const(b) && b->integer >= 0 &&
                     b->integer < INT64_MAX && !(b->integer & (b->integer + 1));
  return bounded_result(c, &operands, is_low_mask ? modulo(a, offset_by(b, 1)) : fold_binary(op, a, b));
}

static const Value *run_invert(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 1, call->args, AS_GIVEN);
  refuse_floats(c, call, &operands);
  Expr *x = operands.x[0];
  if (operands.type == TYPE_INDEX) return number_value(c, minus(expr_index(c->pool, -1), x));
  if (operands.type == TYPE_BOOL) return elementwise_result(c, &operands, fold_unary(OP_NOT, x));
  // An unsigned type has no bits above its own to flip.
  Expr *ones = convert(expr_integer(c->pool, x->type, -1), nominal_type(call->args[0]));
  return bounded_result(c, &operands, expr_is(ones, -1) ? fold_unary(OP_BIT_NOT, x) : fold_binary(OP_BIT_XOR, x, ones));
}

static const Value *run_shift(Context *c, const Call *call) {
  const Value *exact = exact_arithmetic(c, call->variant, call->args[0], call->args[1]);
  if (exact) return exact;
  Operands operands = combine_operands(c, 2, call->args, AS_NUMERIC);
  refuse_floats(c, call, &operands);
  Expr *x = operands.x[0], *count = operands.x[1];
  if (operands.type == TYPE_INDEX && expr_is_const(count) && count->integer >= 0 && count->integer < 63)
    return number_value(
        c, fold_with_int(call->variant == OP_SHIFT_LEFT ? OP_MUL : OP_FLOOR_DIV, x, INT64_C(1) << count->integer));
  const Value *input = call->args[0], *result = elementwise_result(c, &operands, fold_binary(call->variant, x, count));
  if (input->kind != VALUE_TENSOR || nominal_type(result) == operands.type) return result;
  Value narrow = *result;
  narrow.was_shifted = call->variant == OP_SHIFT_LEFT;
  if (!narrow.was_shifted && input->was_shifted)
    fail(
        c,
        "this %s was shifted left in %s, so it keeps bits that PyTorch drops; write .to(%s) between the shifts to drop "
        "them, or .to(%s) before both",
        type_name(nominal_type(input)), type_name(operands.type), type_name(nominal_type(input)),
        type_name(operands.type));
  if (!narrow.was_shifted && is_exact_in(input, narrow.nominal)) narrow.storage = narrow.nominal;
  return value_new(c, narrow);
}

typedef enum { LESS, AT_MOST, GREATER, AT_LEAST, EQUAL, UNEQUAL } Comparison;

static bool is_operand(const Value *value) { return value->kind == VALUE_TENSOR || value->kind == VALUE_NUMBER; }

static const Value *run_comparison(Context *c, const Call *call) {
  static const Op ops[] = {OP_LT, OP_LE, OP_LT, OP_LE, OP_EQ, OP_NE};
  Comparison comparison = call->variant;
  if (comparison >= EQUAL && !(is_operand(call->args[0]) && is_operand(call->args[1]))) {
    Expr *same = values_equal(c, call->args[0], call->args[1]);
    return number_value(c, comparison == EQUAL ? same : fold_unary(OP_NOT, same));
  }
  const Value *a = call->args[0], *b = call->args[1];
  const Value *compared[] = {as_compared_with(c, a, b), as_compared_with(c, b, a)};
  Operands operands = combine_operands(c, 2, compared, comparison >= EQUAL ? AS_GIVEN : AS_NUMERIC);
  bool is_swapped = comparison == GREATER || comparison == AT_LEAST;
  return elementwise_result(c, &operands,
                            fold_binary(ops[comparison], operands.x[is_swapped], operands.x[!is_swapped]));
}

const Builtin arithmetic_builtins[] = {
    {"+", "input other", run_arithmetic, OP_ADD, COMPUTES},
    {"-", "input other", run_arithmetic, OP_SUB, COMPUTES},
    {"*", "input other", run_arithmetic, OP_MUL, COMPUTES},
    {"/", "input other", run_true_divide, 0, COMPUTES},
    {"//", "input other", run_integer_divide, OP_FLOOR_DIV, COMPUTES},
    {"%", "input other", run_integer_divide, OP_MOD, COMPUTES},
    {"**", "input exponent", run_power, 0, COMPUTES},
    {"&", "input other", run_bitwise, OP_BIT_AND, COMPUTES},
    {"|", "input other", run_bitwise, OP_BIT_OR, COMPUTES},
    {"^", "input other", run_bitwise, OP_BIT_XOR, COMPUTES},
    {"~", "input", run_invert, 0, COMPUTES},
    {"<<", "input other", run_shift, OP_SHIFT_LEFT, COMPUTES},
    {">>", "input other", run_shift, OP_SHIFT_RIGHT, COMPUTES},
    {"<", "input other", run_comparison, LESS, COMPUTES},
    {"<=", "input other", run_comparison, AT_MOST, COMPUTES},
    {">", "input other", run_comparison, GREATER, COMPUTES},
    {">=", "input other", run_comparison, AT_LEAST, COMPUTES},
    {"==", "input other", run_comparison, EQUAL, COMPUTES},
    {"!=", "input other", run_comparison, UNEQUAL, COMPUTES},
    {"neg", "input", run_negate, 0, COMPUTES},
    {"positive", "input", run_positive, 0, ALIASES},
    {"maximum", "input other", run_arithmetic, OP_MAX, COMPUTES},
    {"minimum", "input other", run_arithmetic, OP_MIN, COMPUTES},
    {"pow", "input exponent", run_power, 0, COMPUTES},
    {"fmod", "input other", run_integer_divide, OP_FMOD, COMPUTES},
    // The operators, under PyTorch's names for them.
    {"add", "input other * alpha?", run_scaled_sum, OP_ADD, COMPUTES},
    {"sub", "input other * alpha?", run_scaled_sum, OP_SUB, COMPUTES},
    {"mul", "input other", run_arithmetic, OP_MUL, COMPUTES},
    {"div", "input other * rounding_mode?", run_divide, OP_FLOOR_DIV, COMPUTES},
    {"floor_divide", "input other", run_integer_divide, OP_FLOOR_DIV, COMPUTES},
    {"remainder", "input other", run_integer_divide, OP_MOD, COMPUTES},
    {"lt", "input other", run_comparison, LESS, COMPUTES},
    {"le", "input other", run_comparison, AT_MOST, COMPUTES},
    {"gt", "input other", run_comparison, GREATER, COMPUTES},
    {"ge", "input other", run_comparison, AT_LEAST, COMPUTES},
    {"eq", "input other", run_comparison, EQUAL, COMPUTES},
    {"ne", "input other", run_comparison, UNEQUAL, COMPUTES},
    {0},
};
