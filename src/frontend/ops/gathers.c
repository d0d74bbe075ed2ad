// Gathers and scatters. Along one dimension, a negative index is out of range.
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"
#include "ir/task.h"

const Value *as_index_tensor(Context *c, const Value *value) {
  const Value *indices = as_tensor(c, value, "an index");
  if (type_of(indices) != TYPE_I32 && type_of(indices) != TYPE_I64) fail_kind(c, value, "an index", "made of integers");
  return indices;
}

Update update_over(const Shape *domain, const Shape *target, Expr *value) {
  Update update = {.rank = domain->rank, .value = value};
  for (int d = 0; d < domain->rank; d++) update.domain[d] = domain->at[d];
  for (int d = 0; d < target->rank; d++) update.target[d] = target->at[d];
  return update;
}

// The planner sorts the indices that may collide.
static void require_sortable(Context *c, const Update *update) {
  Expr *slots = expr_index(c->pool, 1);
  for (int axis = 0; axis < update->rank; axis++)
    if (has_dimension(update->key_axes, axis)) slots = times(slots, update->domain[axis]);
  require(c, fold_with_int(OP_LE, slots, INT64_C(1) << SORTED_ROW_BITS), "a scatter takes up to 2**%d indices in a row",
          SORTED_ROW_BITS);
}

const Value *make_update(Context *c, const Value *base, Update update, Expr *body, const Value *source) {
  if (update.collision) require_sortable(c, &update);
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

// The index may be smaller than the other tensor, except along the dimension `free`, where it may have any extent.
static void require_index_fits(Context *c, const Call *call, const Shape *index, const Shape *other, int free) {
  if (index->rank != other->rank)
    fail(c, "the index of '%s' has shape %s, whose rank is not that of %s", call->name, shape_text(c, index),
         shape_text(c, other));
  for (int d = 0; d < index->rank; d++) {
    if (d == free || index->at[d] == other->at[d]) continue;
    require(c, at_most(index->at[d], other->at[d]), "the index of '%s' has shape %s, which exceeds %s in dimension %d",
            call->name, shape_text(c, index), shape_text(c, other), d);
  }
}

static const Value *run_gather(Context *c, const Call *call) {
  const Value *input = with_a_dimension(c, input_of(c, call));
  Shape asked = shape_of(as_tensor(c, call->args[2], "an index"));
  // PyTorch lets an empty index have any rank and type.
  if (expr_is(element_count(c, &asked), 0))
    return make_stored_map(c, &asked, expr_integer(c->pool, type_of(input), 0), input->storage);
  const Value *given = as_index_tensor(c, call->args[2]);
  const Value *indices = with_a_dimension(c, given);
  Shape source = shape_of(input), shape = shape_of(indices), axes = axes_of(c, shape.rank);
  int dimension = as_dimension(c, call->args[1], source.rank);
  as_flag(c, call->args[3], false, "sparse_grad");
  require_index_fits(c, call, &shape, &source, dimension);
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

// `base` after the update, in which `source` is stored or combined.
static const Value *scattered(Context *c, const Value *base, Update update, const Value *source) {
  bool computes = update.collision == COLLISION_SUM || update.collision == COLLISION_PRODUCT;
  return make_update(c, base, update, NULL, computes ? NULL : source);
}

// Over `domain`, the source's element goes to `position` along the dimension.
static Update update_along(Context *c, const Value *base, const Shape *domain, int dimension, Expr *position,
                           const Value *source) {
  Shape axes = axes_of(c, domain->rank), target = with_item(axes, dimension, position);
  Update update = update_over(domain, &target, element_as(c, source, &axes, type_of(base)));
  update.keys[0] = position;
  update.key_extents[0] = base->tensor->extents[dimension];
  update.key_count = 1;
  update.key_axes = 1U << dimension;
  return update;
}

static const Value *run_index_write(Context *c, const Call *call) {
  bool adds = call->variant == COLLISION_SUM;
  const Value *input = input_of(c, call), *base = with_a_dimension(c, input);
  const Value *indices = as_index_vector(c, call->args[2]), *source = as_operand(c, call->args[3], "the source");
  int dimension = as_dimension(c, call->args[1], base->tensor->rank);
  if (adds && call->args[4]) source = arithmetic(c, OP_MUL, source, call->args[4]);
  Shape domain = with_item(shape_of(base), dimension, indices->tensor->extents[0]);
  if (source->kind == VALUE_TENSOR) {
    source = with_a_dimension(c, source);
    Shape given = shape_of(source);
    require_same_shape(c, &given, &domain, -1, "the source");
  }
  Update update = update_along(c, base, &domain, dimension, position_along(c, indices, dimension), source);
  update.collision = call->variant;
  const Value *result = scattered(c, base, update, source);
  return base == input ? result : squeezed(c, result, 0);
}

static const Value *scatter(Context *c, const Call *call, const Value *source, Collision collision) {
  const Value *input = input_of(c, call), *base = with_a_dimension(c, input);
  const Value *indices = with_a_dimension(c, as_index_tensor(c, call->args[2]));
  Shape shape = shape_of(base), domain = shape_of(indices), axes = axes_of(c, domain.rank);
  int dimension = as_dimension(c, call->args[1], shape.rank);
  if (expr_is(element_count(c, &domain), 0)) return input;
  require_index_fits(c, call, &domain, &shape, dimension);
  if (as_operand(c, source, "the source")->kind == VALUE_TENSOR) {
    source = with_a_dimension(c, source);
    Shape given = shape_of(source);
    require_index_fits(c, call, &domain, &given, -1);
  }
  Update update = update_along(c, base, &domain, dimension, element_as(c, indices, &axes, TYPE_INDEX), source);
  update.collision = collision;
  const Value *result = scattered(c, base, update, source);
  return base == input ? result : squeezed(c, result, 0);
}

static const Value *run_scatter(Context *c, const Call *call) {
  if (!call->args[3] == !call->args[4]) fail(c, "'scatter' needs either 'src' or 'value'");
  Collision collision = COLLISION_LAST;
  if (call->args[5])
    collision = as_choice(c, call->args[5], "reduce", (const char *[]){"add", "multiply", NULL}) ? COLLISION_PRODUCT
                                                                                                 : COLLISION_SUM;
  return scatter(c, call, call->args[3] ? call->args[3] : call->args[4], collision);
}

static const Value *run_combining_scatter(Context *c, const Call *call) {
  return scatter(c, call, call->args[3], call->variant);
}

static const Value *run_index_put(Context *c, const Call *call) {
  const Value *input = input_of(c, call), *values = as_operand(c, call->args[2], "the values");
  ValueList items = as_sequence(c, call->args[1], "the indices of 'index_put'");
  EACH(item, items) {
    if ((*item)->kind != VALUE_TENSOR) fail_kind(c, *item, "an index of 'index_put'", "a tensor");
  }
  const Value *index = items.count == 1 ? items.items[0] : tuple_value(c, items);
  bool accumulates = as_flag(c, call->args[3], false, "accumulate");
  const Value *written = with_subscript_set(c, input, index, values);
  if (written->tensor->update && written->tensor->update->key_count) {
    Update update = *written->tensor->update;
    update.collision = accumulates ? COLLISION_SUM : COLLISION_LAST;
    return scattered(c, input, update, values);
  }
  if (!accumulates) return written;
  // A mask, or indices without dimensions, pick each element once.
  Shape shape = shape_of(input);
  const Value *zeros = make_map(c, &shape, expr_integer(c->pool, type_of(input), 0));
  return arithmetic(c, OP_ADD, input, with_subscript_set(c, zeros, index, values));
}

const Builtin gather_builtins[] = {
    {"gather", "input dim index * sparse_grad?", run_gather, 0, COMPUTES},
    {"index_select", "input dim index", run_index_select, 0, COMPUTES},
    {"index_copy", "input dim index source", run_index_write, COLLISION_ANY, COMPUTES},
    {"index_add", "input dim index source * alpha?", run_index_write, COLLISION_SUM, COMPUTES},
    {"index_put", "input indices values accumulate?", run_index_put, 0, COMPUTES},
    {"scatter", "input dim index src? * value? reduce?", run_scatter, 0, COMPUTES},
    {"scatter_add", "input dim index src", run_combining_scatter, COLLISION_SUM, COMPUTES},
    {"_scatter_prod", "input dim index src", run_combining_scatter, COLLISION_PRODUCT, COMPUTES},
    {"_scatter_amax", "input dim index src", run_combining_scatter, COLLISION_MAX, COMPUTES},
    {"_scatter_amin", "input dim index src", run_combining_scatter, COLLISION_MIN, COMPUTES},
    {0},
};
