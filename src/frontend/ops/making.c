// Tensors that come from nothing but their index.
#include "frontend/aliases.h"
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

static const Value *filled(Context *c, const Shape *shape, const Value *fill, const Value *dtype, Type otherwise) {
  if (shape_of(as_operand(c, fill, "the fill value")).rank) fail_kind(c, fill, "the fill value", "a single value");
  Type type = dtype ? as_type(c, dtype, "dtype") : otherwise;
  return make_stored_map(c, shape, element_as(c, fill, &(Shape){0}, type), dtype ? type : NO_STORAGE);
}

static const Value *run_full(Context *c, const Call *call) {
  Shape shape = as_shape(c, call->args[0]);
  const Value *fill = as_operand(c, call->args[1], "the fill value");
  return filled(c, &shape, fill, call->args[2],
                fill->kind == VALUE_TENSOR ? type_of(fill) : default_type(type_of(fill)));
}

static const Value *filled_like(Context *c, const Value *input, const Value *fill, const Value *dtype) {
  Shape shape = shape_of(input);
  const Value *result = filled(c, &shape, fill, dtype, type_of(input));
  return dtype ? result : with_elements_of(c, result, input, fill);
}

static const Value *run_full_like(Context *c, const Call *call) {
  return filled_like(c, input_of(c, call), snapshot(c, call->args[1]), call->args[2]);
}

static const Value *run_constant(Context *c, const Call *call) {
  Shape shape = as_shape(c, call->args[0]);
  return filled(c, &shape, integer_value(c, call->variant), call->args[1], TYPE_F32);
}

static const Value *run_constant_like(Context *c, const Call *call) {
  return filled_like(c, input_of(c, call), integer_value(c, call->variant), call->args[1]);
}

static Expr *ramp_length(Context *c, Expr *start, Expr *end, Expr *step) {
  require(c, fold_with_int(OP_NE, step, 0), "the step of 'arange' cannot be zero");
  Expr *goes_down = step->type == TYPE_INDEX && is_nonnegative(c, step) ? expr_bool(c->pool, false) : negative(step);
  if (!expr_is(start, 0) || !expr_is(goes_down, false) || !is_nonnegative(c, end))
    require(c, choose(goes_down, at_most(end, start), at_most(start, end)),
            "'arange' cannot get from %s to %s in steps of %s", extent_text(c, start), extent_text(c, end),
            extent_text(c, step));
  if (step->type == TYPE_INDEX)
    return choose(goes_down, stepped_count(minus(start, end), fold_unary(OP_NEG, step)),
                  stepped_count(minus(end, start), step));
  Expr *length = fold_unary(OP_CEIL, fold_binary(OP_DIV, minus(end, start), step));
  require(c, less(length, expr_real(c->pool, TYPE_F64, 0x1p62)), "'arange' needs a finite range");
  return fold_with_int(OP_MAX, convert(length, TYPE_INDEX), 0);
}

static const Value *run_arange(Context *c, const Call *call) {
  const Value *start = call->args[0], *end = call->args[1], *step = call->args[2], *dtype = call->args[3];
  if (!start && !end) fail(c, "'arange' needs the argument 'end'");
  const Value *bounds[] = {start && end ? start : integer_value(c, 0), end ? end : start,
                           step ? step : integer_value(c, 1)};
  for (int i = 0; i < COUNT_OF(bounds); i++)
    if (bounds[i]->kind != VALUE_NUMBER) fail_kind(c, bounds[i], "a bound of 'arange'", "a number");
  Operands ramp = combine_operands(c, COUNT_OF(bounds), bounds, AS_NUMERIC);
  Type type = dtype ? as_type(c, dtype, "dtype") : default_type(ramp.type);
  // For an integer type PyTorch truncates the bounds. Only for i64 does it also count the steps from those.
  const Operands given = ramp;
  if (!type_is_float(type)) ramp.type = TYPE_INDEX;
  for (int i = 0; i < COUNT_OF(bounds); i++) ramp.x[i] = convert(ramp.x[i], ramp.type);
  Expr *const *counted = type == TYPE_I64 ? ramp.x : given.x;
  Shape shape = {1, {ramp_length(c, counted[0], counted[1], counted[2])}};
  Expr *value = plus(times(convert(expr_axis(c->pool, 0), ramp.type), ramp.x[2]), ramp.x[0]);
  return make_stored_map(c, &shape, convert(value, type), dtype ? type : NO_STORAGE);
}

static const Value *nested_tensor(Context *c, const Value *data, int depth) {
  if (data->kind != VALUE_SEQUENCE) return as_operand(c, data, "an element");
  if (depth == MAX_RANK) fail(c, "a tensor may have at most %d dimensions", MAX_RANK);
  if (!data->items.count) return make_map(c, &(Shape){1, {expr_index(c->pool, 0)}}, expr_real(c->pool, TYPE_F32, 0));
  ValueList rows = {0};
  EACH(item, data->items) append_value(c, &rows, nested_tensor(c, *item, depth + 1));
  return stacked(c, rows, 0);
}

// The numbers are rounded once, straight to `dtype`.
static const Value *numbers_as(Context *c, const Value *data, Type type, int depth) {
  if (data->kind != VALUE_SEQUENCE) return converted(c, as_operand(c, data, "an element"), type);
  if (depth == MAX_RANK) return data;
  ValueList items = {0};
  EACH(item, data->items) append_value(c, &items, numbers_as(c, *item, type, depth + 1));
  return tuple_value(c, items);
}

static const Value *run_tensor(Context *c, const Call *call) {
  if (!call->args[1]) return as_tensor(c, nested_tensor(c, call->args[0], 0), "the data");
  Type type = as_type(c, call->args[1], "dtype");
  return converted(c, nested_tensor(c, numbers_as(c, call->args[0], type, 0), 0), type);
}

static const Value *run_triangle(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape shape = shape_of(input), axes = axes_of(c, shape.rank);
  if (shape.rank < 2)
    fail(c, "'%s' needs at least two dimensions, not the shape %s", call->name, shape_text(c, &shape));
  Expr *diagonal = call->args[1] ? as_integer(c, call->args[1], "diagonal") : expr_index(c->pool, 0);
  Expr *own_diagonal = minus(axes.at[shape.rank - 1], axes.at[shape.rank - 2]);
  bool is_lower = call->variant;
  Expr *is_kept = is_lower ? at_most(own_diagonal, diagonal) : at_most(diagonal, own_diagonal);
  Expr *body = choose(is_kept, element(c, input, &axes), expr_integer(c->pool, type_of(input), 0));
  return make_stored_map(c, &shape, body, input->storage);
}

const Builtin making_builtins[] = {
    {"arange", "start? end? step? * dtype?", run_arange, 0, COMPUTES},
    {"full", "size fill_value dtype?", run_full, 0, COMPUTES},
    {"zeros", "*size dtype?", run_constant, 0, COMPUTES},
    {"ones", "*size dtype?", run_constant, 1, COMPUTES},
    {"full_like", "input fill_value dtype?", run_full_like, 0, INSPECTS},
    {"zeros_like", "input dtype?", run_constant_like, 0, INSPECTS},
    {"ones_like", "input dtype?", run_constant_like, 1, INSPECTS},
    {"tensor", "data dtype?", run_tensor, 0, COMPUTES},
    {"tril", "input diagonal?", run_triangle, true, COMPUTES},
    {"triu", "input diagonal?", run_triangle, false, COMPUTES},
    {0},
};
