// Elementwise functions and conversions. On numbers they give numbers, which the host computes.
#include <math.h>

#include "frontend/ops/builtin.h"

static const Value *run_float_function(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 1, call->args, AS_FLOAT);
  return elementwise_result(c, &operands, fold_unary(call->variant, operands.x[0]));
}

static const Value *run_atan2(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 2, call->args, AS_FLOAT);
  return elementwise_result(c, &operands, fold_binary(OP_ATAN2, operands.x[0], operands.x[1]));
}

static const Value *run_reciprocal(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 1, call->args, AS_FLOAT);
  return elementwise_result(c, &operands, fold_binary(OP_DIV, expr_real(c->pool, operands.type, 1), operands.x[0]));
}

static const Value *run_square(Context *c, const Call *call) {
  return arithmetic(c, OP_MUL, call->args[0], call->args[0]);
}

static const Value *run_signed(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 1, call->args, AS_GIVEN);
  if (operands.type == TYPE_BOOL) return call->args[0];
  Expr *x = operands.x[0];
  // Spelled with min and max, which the prover understands.
  if (operands.type == TYPE_INDEX && call->variant == OP_ABS)
    return number_value(c, greatest(x, fold_unary(OP_NEG, x)));
  if (operands.type == TYPE_INDEX) return number_value(c, fold_with_int(OP_MIN, fold_with_int(OP_MAX, x, -1), 1));
  return elementwise_result(c, &operands, fold_unary(call->variant, x));
}

static const Value *run_rounding(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 1, call->args, AS_GIVEN);
  if (!type_is_float(operands.type)) return call->args[0];
  return elementwise_result(c, &operands, fold_unary(call->variant, operands.x[0]));
}

static const Value *run_round(Context *c, const Call *call) {
  int64_t decimals = call->args[1] ? as_constant_integer(c, call->args[1], "decimals") : 0;
  if (!decimals) return run_rounding(c, call);
  Operands operands = combine_operands(c, 1, call->args, AS_FLOAT);
  Expr *scale = expr_real(c->pool, operands.type, pow(10, fabs((double)decimals)));
  Expr *rounded = fold_unary(OP_ROUND, fold_binary(decimals > 0 ? OP_MUL : OP_DIV, operands.x[0], scale));
  return elementwise_result(c, &operands, fold_binary(decimals > 0 ? OP_DIV : OP_MUL, rounded, scale));
}

static const Value *run_classify(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 1, call->args, AS_GIVEN);
  Expr *x = operands.x[0];
  return elementwise_result(c, &operands,
                            type_is_float(x->type) ? fold_unary(call->variant, x) : expr_bool(c->pool, false));
}

static const Value *run_isfinite(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 1, call->args, AS_GIVEN);
  Expr *x = operands.x[0], *finite = expr_bool(c->pool, true);
  if (type_is_float(x->type)) finite = less(fold_unary(OP_ABS, x), expr_real(c->pool, x->type, INFINITY));
  return elementwise_result(c, &operands, finite);
}

static const Value *as_mask(Context *c, const Value *value, const char *what) {
  if (type_of(as_operand(c, value, what)) != TYPE_BOOL) fail_kind(c, value, what, "boolean");
  return value;
}

static const Value *select_in_type(Context *c, const Value *condition, const Value *a, const Value *b, Type type) {
  Shape shape = shape_of(condition), a_shape = shape_of(a), b_shape = shape_of(b);
  shape = broadcast_shapes(c, &shape, &a_shape);
  shape = broadcast_shapes(c, &shape, &b_shape);
  Expr *if_true = broadcast_element(c, a, &shape, type), *if_false = broadcast_element(c, b, &shape, type);
  Expr *body = choose(broadcast_element(c, condition, &shape, TYPE_BOOL), if_true, if_false);
  bool on_host = condition->kind == VALUE_NUMBER && a->kind == VALUE_NUMBER && b->kind == VALUE_NUMBER;
  return on_host ? number_value(c, body) : make_map(c, &shape, body);
}

const Value *select_values(Context *c, const Value *condition, const Value *if_true, const Value *if_false) {
  Type type = common_type(c, 3, (const Value *[]){condition, if_true, if_false});
  return select_in_type(c, condition, if_true, if_false, type);
}

static bool is_mask(const Value *value) {
  return (value->kind == VALUE_TENSOR || value->kind == VALUE_NUMBER) && type_of(value) == TYPE_BOOL;
}

static const Value *run_where(Context *c, const Call *call) {
  // PyTorch's method is `x.where(condition, other)`.
  bool is_method_order = !is_mask(call->args[0]) && is_mask(call->args[1]);
  const Value *condition = as_mask(c, call->args[is_method_order], "the condition of 'where'");
  return select_values(c, condition, call->args[!is_method_order], call->args[2]);
}

static const Value *run_masked_fill(Context *c, const Call *call) {
  const Value *input = input_of(c, call), *mask = as_mask(c, call->args[1], "the mask");
  const Value *fill = as_operand(c, call->args[2], "the value");
  return select_in_type(c, mask, fill, input, type_of(input));
}

static const Value *run_clamp(Context *c, const Call *call) {
  const Value *result = call->args[0], *low = call->args[1], *high = call->args[2];
  if (!low && !high) fail(c, "'%s' needs 'min' or 'max'", call->name);
  if (low) result = arithmetic(c, OP_MAX, result, low);
  return high ? arithmetic(c, OP_MIN, result, high) : result;
}

static const Value *run_clamp_side(Context *c, const Call *call) {
  return arithmetic(c, call->variant, call->args[0], call->args[1]);
}

static const Value *run_to(Context *c, const Call *call) {
  const Value *input = as_operand(c, call->args[0], "what is converted"), *target = call->args[1];
  return converted(c, input,
                   target->kind == VALUE_TENSOR ? stored_type(target) : as_type(c, target, "the target of 'to'"));
}

static const Value *run_cast(Context *c, const Call *call) {
  return converted(c, as_operand(c, call->args[0], "what is converted"), call->variant);
}

static const Value *parse_special_float(Context *c, const Value *text) {
  static const double values[] = {INFINITY, -INFINITY, NAN};
  int choice = as_choice(c, text, "the string given to 'float'", (const char *[]){"inf", "-inf", "nan", NULL});
  return number_value(c, expr_real(c->pool, TYPE_F64, values[choice]));
}

// On a number, `float`, `int` and `bool` are Python's, and give a number.
static const Value *run_python_cast(Context *c, const Call *call) {
  const Value *input = call->args[0];
  if (input->kind == VALUE_STRING && call->variant == TYPE_F32) return parse_special_float(c, input);
  if (input->kind != VALUE_NUMBER) return run_cast(c, call);
  Type weak = call->variant == TYPE_F32 ? TYPE_F64 : call->variant == TYPE_I32 ? TYPE_INDEX : TYPE_BOOL;
  return number_value(c, element_as(c, input, NULL, weak));
}

const Builtin elementwise_builtins[] = {
    {"abs", "input", run_signed, OP_ABS},
    {"sign", "input", run_signed, OP_SIGN},
    {"exp", "input", run_float_function, OP_EXP},
    {"exp2", "input", run_float_function, OP_EXP2},
    {"expm1", "input", run_float_function, OP_EXPM1},
    {"log", "input", run_float_function, OP_LOG},
    {"log2", "input", run_float_function, OP_LOG2},
    {"log1p", "input", run_float_function, OP_LOG1P},
    {"sqrt", "input", run_float_function, OP_SQRT},
    {"rsqrt", "input", run_float_function, OP_RSQRT},
    {"sin", "input", run_float_function, OP_SIN},
    {"cos", "input", run_float_function, OP_COS},
    {"tan", "input", run_float_function, OP_TAN},
    {"tanh", "input", run_float_function, OP_TANH},
    {"erf", "input", run_float_function, OP_ERF},
    {"sigmoid", "input", run_float_function, OP_SIGMOID},
    {"atan2", "input other", run_atan2, 0},
    {"reciprocal", "input", run_reciprocal, 0},
    {"square", "input", run_square, 0},
    {"floor", "input", run_rounding, OP_FLOOR},
    {"ceil", "input", run_rounding, OP_CEIL},
    {"trunc", "input", run_rounding, OP_TRUNC},
    {"round", "input decimals?", run_round, OP_ROUND},
    {"isnan", "input", run_classify, OP_IS_NAN},
    {"isinf", "input", run_classify, OP_IS_INF},
    {"isfinite", "input", run_isfinite, 0},
    {"where", "condition input other", run_where, 0},
    {"masked_fill", "input mask value", run_masked_fill, 0},
    {"clamp", "input min? max?", run_clamp, 0},
    {"clip", "input min? max?", run_clamp, 0},
    {"clamp_min", "input min", run_clamp_side, OP_MAX},
    {"clamp_max", "input max", run_clamp_side, OP_MIN},
    {"to", "input dtype", run_to, 0},
    {"type_as", "input other", run_to, 0},
    {"float", "input", run_python_cast, TYPE_F32},
    {"int", "input", run_python_cast, TYPE_I32},
    {"bool", "input", run_python_cast, TYPE_BOOL},
    {"double", "input", run_cast, TYPE_F64},
    {"half", "input", run_cast, TYPE_F16},
    {"bfloat16", "input", run_cast, TYPE_BF16},
    {"long", "input", run_cast, TYPE_I64},
    {0},
};
