// Tensors that come from nothing but their index.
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

static const Value *run_full_like(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape shape = shape_of(input);
  return filled(c, &shape, call->args[1], call->args[2], type_of(input));
}

static const Value *run_constant(Context *c, const Call *call) {
  Shape shape = as_shape(c, call->args[0]);
  return filled(c, &shape, integer_value(c, call->variant), call->args[1], TYPE_F32);
}

static const Value *run_constant_like(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  Shape shape = shape_of(input);
  return filled(c, &shape, integer_value(c, call->variant), call->args[1], type_of(input));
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
  Shape shape = {1, {ramp_length(c, ramp.x[0], ramp.x[1], ramp.x[2])}};
  Type type = dtype ? as_type(c, dtype, "dtype") : default_type(ramp.type);
  Expr *value = plus(times(convert(expr_axis(c->pool, 0), ramp.type), ramp.x[2]), ramp.x[0]);
  return make_stored_map(c, &shape, convert(value, type), dtype ? type : NO_STORAGE);
}

static const Value *nested_tensor(Context *c, const Value *data, int depth) {
  if (data->kind != VALUE_SEQUENCE) return as_operand(c, data, "an element");
  if (depth == MAX_RANK) fail(c, "a tensor may have at most %d dimensions", MAX_RANK);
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
  const Value *data =
      call->args[1] ? numbers_as(c, call->args[0], as_type(c, call->args[1], "dtype"), 0) : call->args[0];
  return as_tensor(c, nested_tensor(c, data, 0), "the data");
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
    {"arange", "start? end? step? * dtype?", run_arange, 0},
    {"full", "size fill_value dtype?", run_full, 0},
    {"zeros", "*size dtype?", run_constant, 0},
    {"ones", "*size dtype?", run_constant, 1},
    {"full_like", "input fill_value dtype?", run_full_like, 0},
    {"zeros_like", "input dtype?", run_constant_like, 0},
    {"ones_like", "input dtype?", run_constant_like, 1},
    {"tensor", "data dtype?", run_tensor, 0},
    {"tril", "input diagonal?", run_triangle, true},
    {"triu", "input diagonal?", run_triangle, false},
    {0},
};
