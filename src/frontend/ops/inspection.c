// Questions about a tensor that the compiler answers.
#include <string.h>

#include "frontend/aliases.h"
#include "frontend/ops/builtin.h"
#include "frontend/prelude.h"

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
  for (int i = 0; owner->field_names && i < owner->items.count; i++)
    if (strcmp(name, owner->field_names->items.items[i]->string) == 0) return owner->items.items[i];
  const char *in_prelude = intern(&c->library->names, arena_printf(c->arena, "_attribute_%s", name));
  if (prelude_def(c->library, in_prelude)) return call_prelude(c, in_prelude, 1, &owner);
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
    if (!shape.rank) return owner;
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
  bool is_shape = call->args[0]->kind == VALUE_SEQUENCE;
  Shape shape = is_shape ? as_integers(c, call->args[0], "an extent") : input_shape(c, call);
  return number_value(c, element_count(c, &shape));
}

static const Value *run_is_floating_point(Context *c, const Call *call) {
  return boolean_value(c, type_is_float(type_of(as_operand(c, call->args[0], "the input"))));
}

const Builtin inspection_builtins[] = {
    {"size", "input dim?", run_size, 0, INSPECTS},
    {"dim", "input", run_dim, 0, INSPECTS},
    {"numel", "input", run_numel, 0, INSPECTS},
    {"is_floating_point", "input", run_is_floating_point, 0, INSPECTS},
    {0},
};
