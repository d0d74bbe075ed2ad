// Questions about a tensor that the compiler answers, and the checks that the prelude makes of its arguments.
#include <string.h>

#include "frontend/aliases.h"
#include "frontend/ops/builtin.h"

static const char *const attributes[] = {"shape", "ndim", "dtype", "device", "T", "mT", "values", "indices"};
typedef enum { SHAPE, NDIM, DTYPE, DEVICE, TRANSPOSE, MATRIX_TRANSPOSE, VALUES, INDICES } Attribute;

static const Value *reversed_dimensions(Context *c, const Value *input) {
  Shape source = shape_of(input), shape = source, index = source;
  for (int d = 0; d < source.rank; d++) {
    shape.at[d] = source.at[source.rank - 1 - d];
    index.at[d] = expr_axis(c->pool, source.rank - 1 - d);
  }
  return make_view(c, input, &shape, &index);
}

const Value *attribute(Context *c, const Value *owner, const char *name) {
  int which = 0;
  while (which < COUNT_OF(attributes) && strcmp(attributes[which], name) != 0) which++;
  if (which == VALUES || which == INDICES) return owner->has_indices ? owner->items.items[which == INDICES] : NULL;
  if (owner->kind != VALUE_TENSOR && owner->kind != VALUE_NUMBER) return NULL;
  owner = which == TRANSPOSE || which == MATRIX_TRANSPOSE ? current(c, owner) : refreshed(c, owner);
  Shape shape = shape_of(owner);
  switch (which) {
  case SHAPE: return shape_value(c, &shape);
  case NDIM: return integer_value(c, shape.rank);
  case DTYPE: return type_value(c, stored_type(as_tensor(c, owner, "the owner")));
  case DEVICE: return value_new(c, (Value){.kind = VALUE_NONE});
  case TRANSPOSE: return shape.rank ? reversed_dimensions(c, owner) : owner;
  case MATRIX_TRANSPOSE:
    if (shape.rank < 2) fail(c, "'mT' needs at least two dimensions, not the shape %s", shape_text(c, &shape));
    return transposed(c, owner, shape.rank - 2, shape.rank - 1);
  default: return NULL;
  }
}

const char *suggest_attribute(Context *c, const char *name) {
  Suggestion suggestion = {.typed = name};
  for (int i = 0; i < COUNT_OF(attributes); i++) suggestion_consider(&suggestion, attributes[i]);
  return suggestion_text(c->arena, &suggestion);
}

static Shape input_shape(Context *c, const Call *call) { return shape_of(as_operand(c, call->args[0], "the input")); }

static const Value *run_size(Context *c, const Call *call) {
  Shape shape = input_shape(c, call);
  if (!call->args[1]) return shape_value(c, &shape);
  if (!shape.rank) fail(c, "this tensor has no dimensions");
  return number_value(c, shape.at[as_dimension(c, call->args[1], shape.rank)]);
}

static const Value *run_dim(Context *c, const Call *call) { return integer_value(c, input_shape(c, call).rank); }

static const Value *run_numel(Context *c, const Call *call) {
  Shape shape = input_shape(c, call);
  return number_value(c, element_count(c, &shape));
}

static const Value *run_is_floating_point(Context *c, const Call *call) {
  return boolean_value(c, type_is_float(type_of(as_operand(c, call->args[0], "the input"))));
}

// A condition on device data cannot be checked before a launch, and passes.
static const Value *run_require(Context *c, const Call *call) {
  const Value *condition = call->args[0];
  if (condition->kind != VALUE_TENSOR)
    require(c, as_condition(c, condition, "a condition"), "%s", call->args[1]->string);
  return condition;
}

// The tensor, required to have a shape and then described by it. A number passes as it is.
static const Value *run_with_shape(Context *c, const Call *call) {
  const char *what = call->args[2]->string;
  const Value *input = as_operand(c, call->args[0], what);
  Shape own = shape_of(input), shape = as_integers(c, call->args[1], "an extent"), axes = axes_of(c, shape.rank);
  if (input->kind == VALUE_NUMBER) return input;
  require_same_shape(c, &own, &shape, -1, what);
  return make_view(c, input, &shape, &axes);
}

static const Value *run_choice(Context *c, const Call *call) {
  ValueList choices = call->args[2]->items;
  const char **names = NEW_ARRAY(c->arena, const char *, choices.count + 1);
  for (int i = 0; i < choices.count; i++) names[i] = choices.items[i]->string;
  return choices.items[as_choice(c, call->args[0], call->args[1]->string, names)];
}

static const Value *run_is_constant(Context *c, const Call *call) {
  return boolean_value(c, is_constant(call->args[0]) && expr_is(values_equal(c, call->args[0], call->args[1]), true));
}

const Builtin inspection_builtins[] = {
    {"size", "input dim?", run_size, 0, INSPECTS},
    {"dim", "input", run_dim, 0, INSPECTS},
    {"numel", "input", run_numel, 0, INSPECTS},
    {"is_floating_point", "input", run_is_floating_point, 0, INSPECTS},
    {"_require", "condition message", run_require, 0, INSPECTS},
    {"_with_shape", "input shape what", run_with_shape, 0, ALIASES},
    {"_choice", "value what *choices", run_choice, 0, INSPECTS},
    {"_is_constant", "value number", run_is_constant, 0, INSPECTS},
    {0},
};
