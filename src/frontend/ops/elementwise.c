// Elementwise functions and conversions. On numbers they give numbers, which the host computes.
#include <math.h>
#include <string.h>

#include "frontend/aliases.h"
#include "frontend/narrow.h"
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
  // The magnitude of the lowest integer is not one of its type.
  bool may_overflow = call->variant == OP_ABS && !type_is_float(operands.type);
  return (may_overflow ? elementwise_result : bounded_result)(c, &operands, fold_unary(call->variant, x));
}

static const Value *run_rounding(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 1, call->args, AS_GIVEN);
  if (!type_is_float(operands.type)) return call->args[0];
  return bounded_result(c, &operands, fold_unary(call->variant, operands.x[0]));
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
  return on_host ? number_value(c, body) : within_range_of(c, make_map(c, &shape, body), 2, (const Value *[]){a, b});
}

const Value *select_values(Context *c, const Value *condition, const Value *if_true, const Value *if_false) {
  Type type = common_type(c, 3, (const Value *[]){condition, if_true, if_false});
  return select_in_type(c, condition, if_true, if_false, type);
}

static bool is_mask(const Value *value) {
  return (value->kind == VALUE_TENSOR || value->kind == VALUE_NUMBER) && type_of(value) == TYPE_BOOL;
}

static const Value *run_where(Context *c, const Call *call) {
  if (!call->args[1] || !call->args[2])
    fail(c, "'where' needs two values to choose from, since a shape cannot depend on data; or use nonzero_static");
  // PyTorch's method is `x.where(condition, other)`.
  bool is_method_order = call->is_method ? is_mask(call->args[1]) : !is_mask(call->args[0]) && is_mask(call->args[1]);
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

// PyTorch gives the tensor itself where it has that type already.
static const Value *cast(Context *c, const Call *call, Type target) {
  const Value *input = as_operand(c, call->args[0], "what is converted"), *result = converted(c, input, target);
  if (!input->alias) return result;
  if (input->storage == target) return input;
  if (nominal_type(input) != target) return new_object(c, result, input->alias->may_be_permuted);
  if (type_of(input) == target) return as_view_of(c, input, result, (View){.kind = VIEW_SAME});
  return view_or_copy(c, input, result, call->name);
}

static Type type_named_by(Context *c, const Value *target) {
  return target->kind == VALUE_TENSOR ? stored_type(target) : as_type(c, target, "the target of 'to'");
}

static const Value *run_type_as(Context *c, const Call *call) { return cast(c, call, type_named_by(c, call->args[1])); }

// A tensor's `.device` is None.
static bool is_device(const Value *value) {
  if (value->kind != VALUE_STRING) return is_none(value);
  return strcmp(value->string, "cpu") == 0 || strncmp(value->string, "cuda", strlen("cuda")) == 0;
}

// By position: a device, a type or both; then `non_blocking` and `copy`.
static const Value *run_to(Context *c, const Call *call) {
  ValueList given = call->args[1] ? as_one_or_many(c, call->args[1]) : (ValueList){0};
  int next = given.count && is_device(given.items[0]);
  const Value *target = next < given.count ? given.items[next] : call->args[2];
  if (given.count > next + 3 || (next < given.count && call->args[2])) fail(c, "'to' takes one type");
  bool copies = as_flag(c, given.count == next + 3 ? given.items[next + 2] : call->args[3], false, "copy");
  const Value *result = is_none(target) ? input_of(c, call) : cast(c, call, type_named_by(c, target));
  return copies && result->alias ? new_object(c, result, result->alias->may_be_permuted) : result;
}

static const Value *run_cast(Context *c, const Call *call) { return cast(c, call, call->variant); }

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
    {"abs", "input", run_signed, OP_ABS, COMPUTES},
    {"sign", "input", run_signed, OP_SIGN, COMPUTES},
    {"exp", "input", run_float_function, OP_EXP, COMPUTES},
    {"exp2", "input", run_float_function, OP_EXP2, COMPUTES},
    {"expm1", "input", run_float_function, OP_EXPM1, COMPUTES},
    {"log", "input", run_float_function, OP_LOG, COMPUTES},
    {"log2", "input", run_float_function, OP_LOG2, COMPUTES},
    {"log1p", "input", run_float_function, OP_LOG1P, COMPUTES},
    {"sqrt", "input", run_float_function, OP_SQRT, COMPUTES},
    {"rsqrt", "input", run_float_function, OP_RSQRT, COMPUTES},
    {"sin", "input", run_float_function, OP_SIN, COMPUTES},
    {"cos", "input", run_float_function, OP_COS, COMPUTES},
    {"tan", "input", run_float_function, OP_TAN, COMPUTES},
    {"tanh", "input", run_float_function, OP_TANH, COMPUTES},
    {"erf", "input", run_float_function, OP_ERF, COMPUTES},
    {"erfc", "input", run_float_function, OP_ERFC, COMPUTES},
    {"lgamma", "input", run_float_function, OP_LGAMMA, COMPUTES},
    {"sigmoid", "input", run_float_function, OP_SIGMOID, COMPUTES},
    {"atan2", "input other", run_atan2, 0, COMPUTES},
    {"reciprocal", "input", run_reciprocal, 0, COMPUTES},
    {"square", "input", run_square, 0, COMPUTES},
    {"floor", "input", run_rounding, OP_FLOOR, COMPUTES},
    {"ceil", "input", run_rounding, OP_CEIL, COMPUTES},
    {"trunc", "input", run_rounding, OP_TRUNC, COMPUTES},
    {"round", "input decimals?", run_round, OP_ROUND, COMPUTES},
    {"isnan", "input", run_classify, OP_IS_NAN, COMPUTES},
    {"isinf", "input", run_classify, OP_IS_INF, COMPUTES},
    {"isfinite", "input", run_isfinite, 0, COMPUTES},
    {"where", "condition input? other?", run_where, 0, COMPUTES},
    {"masked_fill", "input mask value", run_masked_fill, 0, COMPUTES},
    {"clamp", "input min? max?", run_clamp, 0, COMPUTES},
    {"clip", "input min? max?", run_clamp, 0, COMPUTES},
    {"clamp_min", "input min", run_clamp_side, OP_MAX, COMPUTES},
    {"clamp_max", "input max", run_clamp_side, OP_MIN, COMPUTES},
    {"to", "input *target? dtype? copy?", run_to, 0, ALIASES},
    {"type_as", "input other", run_type_as, 0, ALIASES},
    {"float", "input", run_python_cast, TYPE_F32, ALIASES},
    {"int", "input", run_python_cast, TYPE_I32, ALIASES},
    {"bool", "input", run_python_cast, TYPE_BOOL, ALIASES},
    {"double", "input", run_cast, TYPE_F64, ALIASES},
    {"half", "input", run_cast, TYPE_F16, ALIASES},
    {"bfloat16", "input", run_cast, TYPE_BF16, ALIASES},
    {"long", "input", run_cast, TYPE_I64, ALIASES},
    {0},
};
