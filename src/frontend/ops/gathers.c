// Reads and writes through an index tensor along one dimension. A negative index is out of range here.
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

const Value *as_index_tensor(Context *c, const Value *value) {
  const Value *indices = as_tensor(c, value, "an index");
  if (type_of(indices) != TYPE_I32 && type_of(indices) != TYPE_I64) fail_kind(c, value, "an index", "made of integers");
  return indices;
}

Update update_over(const Shape *domain, const Shape *target, Expr *value) {
  Update update = {.rank = domain->rank, .value = value, .adds_along = -1};
  for (int d = 0; d < domain->rank; d++) update.domain[d] = domain->at[d];
  for (int d = 0; d < target->rank; d++) update.target[d] = target->at[d];
  return update;
}

const Value *make_update(Context *c, const Value *base, Update update, Expr *body, const Value *source) {
  Shape shape = shape_of(base);
  Tensor *tensor = tensor_new(c, TENSOR_UPDATE, type_of(base), &shape);
  update.base = base->tensor;
  tensor->update = arena_copy(c->arena, &update, sizeof update);
  tensor->body = body;
  return with_elements_of(c, tensor_value(c, tensor, NO_STORAGE), base, source);
}

static const Value *with_a_dimension(Context *c, const Value *tensor) {
  return tensor->tensor->rank ? tensor : unsqueezed(c, tensor, 0);
}

static const Value *read_or_zero(Context *c, const Value *input, const Shape *shape, int dimension, Expr *position) {
  Shape index = with_item(axes_of(c, shape->rank), dimension, position);
  return make_gather(c, input, shape, &index, in_range(position, input->tensor->extents[dimension]));
}

static const Value *run_gather(Context *c, const Call *call) {
  const Value *input = with_a_dimension(c, input_of(c, call)), *given = as_index_tensor(c, call->args[2]);
  const Value *indices = with_a_dimension(c, given);
  Shape source = shape_of(input), shape = shape_of(indices), axes = axes_of(c, shape.rank);
  int dimension = as_dimension(c, call->args[1], source.rank);
  if (shape.rank != source.rank)
    fail(c, "the index of 'gather' has shape %s, whose rank is not that of %s", shape_text(c, &shape),
         shape_text(c, &source));
  for (int d = 0; d < shape.rank; d++) {
    if (d == dimension || shape.at[d] == source.at[d]) continue;
    require(c, at_most(shape.at[d], source.at[d]),
            "the index of 'gather' has shape %s, which exceeds %s in dimension %d", shape_text(c, &shape),
            shape_text(c, &source), d);
  }
  const Value *result = read_or_zero(c, input, &shape, dimension, element_as(c, indices, &axes, TYPE_INDEX));
  return given == indices ? result : squeezed(c, result, 0);
}

static const Value *as_index_vector(Context *c, const Value *value) {
  const Value *indices = with_a_dimension(c, as_index_tensor(c, value));
  if (indices->tensor->rank != 1) fail_kind(c, value, "the index", "a vector");
  return indices;
}

static Expr *position_along(Context *c, const Value *indices, int dimension) {
  return element_as(c, indices, &(Shape){1, {expr_axis(c->pool, dimension)}}, TYPE_INDEX);
}

static const Value *run_index_select(Context *c, const Call *call) {
  const Value *given = input_of(c, call), *input = with_a_dimension(c, given);
  const Value *indices = as_index_vector(c, call->args[2]);
  int dimension = as_dimension(c, call->args[1], input->tensor->rank);
  Shape shape = with_item(shape_of(input), dimension, indices->tensor->extents[0]);
  const Value *result = read_or_zero(c, input, &shape, dimension, position_along(c, indices, dimension));
  if (given == input) return result;
  require(c, equals_int(shape.at[0], 1), "a tensor without dimensions takes one index, not %s",
          extent_text(c, shape.at[0]));
  return squeezed(c, result, 0);
}

static const Value *run_index_write(Context *c, const Call *call) {
  bool adds = call->variant;
  const Value *input = input_of(c, call), *base = with_a_dimension(c, input);
  const Value *indices = as_index_vector(c, call->args[2]), *source = as_operand(c, call->args[3], "the source");
  int dimension = as_dimension(c, call->args[1], base->tensor->rank);
  if (adds && type_of(base) == TYPE_BOOL) fail(c, "'index_add' cannot add to a boolean tensor");
  if (adds && call->args[4]) source = arithmetic(c, OP_MUL, source, call->args[4]);
  Shape domain = with_item(shape_of(base), dimension, indices->tensor->extents[0]), axes = axes_of(c, domain.rank);
  if (source->kind == VALUE_TENSOR) {
    source = with_a_dimension(c, source);
    Shape given = shape_of(source);
    require_same_shape(c, &given, &domain, -1, "the source");
  }
  Shape target = with_item(axes, dimension, position_along(c, indices, dimension));
  Update update = update_over(&domain, &target, element_as(c, source, &axes, type_of(base)));
  update.keys[0] = target.at[dimension];
  update.key_extents[0] = base->tensor->extents[dimension];
  update.key_count = 1;
  update.key_axes = 1U << dimension;
  if (adds) update.adds_along = dimension;
  const Value *result = make_update(c, base, update, NULL, adds ? NULL : source);
  return base == input ? result : squeezed(c, result, 0);
}

const Builtin gather_builtins[] = {
    {"gather", "input dim index", run_gather, 0, COMPUTES},
    {"index_select", "input dim index", run_index_select, 0, COMPUTES},
    {"index_copy", "input dim index source", run_index_write, false, COMPUTES},
    {"index_add", "input dim index source * alpha?", run_index_write, true, COMPUTES},
    {0},
};
