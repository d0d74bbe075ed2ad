#include "frontend/tensors.h"

// Beyond this many, the extents behind a broadcast one are forgotten.
enum { MAX_BROADCAST_PARTS = 16 };

Shape shape_of(const Value *value) {
  Shape shape = {.rank = value->kind == VALUE_TENSOR ? value->tensor->rank : 0};
  for (int d = 0; d < shape.rank; d++) shape.at[d] = value->tensor->extents[d];
  return shape;
}

Type type_of(const Value *value) { return value->kind == VALUE_TENSOR ? value->tensor->type : value->number->type; }
Type stored_type(const Value *value) { return value->storage == NO_STORAGE ? value->tensor->type : value->storage; }
Type default_type(Type type) { return type == TYPE_INDEX ? TYPE_I64 : type == TYPE_F64 ? TYPE_F32 : type; }

Shape axes_of(Context *c, int rank) {
  Shape axes = {.rank = rank};
  for (int d = 0; d < rank; d++) axes.at[d] = expr_axis(c->pool, d);
  return axes;
}

Shape with_item(Shape shape, int dimension, Expr *item) {
  shape.at[dimension] = item;
  return shape;
}

Shape with_item_inserted(Context *c, Shape shape, int dimension, Expr *item) {
  append_dimension(c, &shape, item);
  for (int d = shape.rank - 1; d > dimension; d--) shape.at[d] = shape.at[d - 1];
  return with_item(shape, dimension, item);
}

Shape without_item(Shape shape, int dimension) {
  shape.rank--;
  for (int d = dimension; d < shape.rank; d++) shape.at[d] = shape.at[d + 1];
  return shape;
}

Expr *element_count(Context *c, const Shape *shape) { return product_of(c->pool, shape->rank, shape->at); }

Expr *linear_position(Context *c, const Shape *shape, const Shape *index) {
  Expr *position = expr_index(c->pool, 0);
  for (int d = 0; d < shape->rank; d++)
    if (!expr_is(shape->at[d], 1)) position = plus(times(position, shape->at[d]), index->at[d]);
  return position;
}

Tensor *tensor_new(Context *c, TensorKind kind, Type type, const Shape *shape) {
  if (c->graph->tensors.count == MAX_TENSORS)
    fail(c, "the fusion has more than %d operations once it is inlined and unrolled", MAX_TENSORS);
  if ((kind == TENSOR_REDUCE || kind == TENSOR_SCAN) && ++c->reductions > MAX_REDUCTIONS)
    fail(c, "the fusion has more than %d reductions and scans once it is inlined and unrolled", MAX_REDUCTIONS);
  spend(c, 8 + 2 * shape->rank);
  Tensor *tensor = NEW(c->arena, Tensor);
  *tensor = (Tensor){.kind = kind, .location = user_location(c), .type = type, .rank = shape->rank};
  tensor->node.id = pool_next_id(c->pool);
  for (int d = 0; d < shape->rank; d++) {
    if (shape->at[d]->depth > MAX_SIZE_DEPTH)
      fail(c, "this shape comes from a chain of more than %d operations", MAX_SIZE_DEPTH);
    tensor->extents[d] = shape->at[d];
    note_nonnegative(c, shape->at[d]);
  }
  PUSH(c->arena, &c->graph->tensors, tensor);
  return tensor;
}

const Value *tensor_value(Context *c, Tensor *tensor, Type storage) {
  return value_new(c, (Value){.kind = VALUE_TENSOR, .tensor = tensor, .storage = storage, .nominal = NO_STORAGE});
}

const Value *make_stored_map(Context *c, const Shape *shape, Expr *body, Type storage) {
  Tensor *tensor = tensor_new(c, TENSOR_MAP, body->type, shape);
  tensor->body = body;
  return tensor_value(c, tensor, storage);
}

const Value *make_map(Context *c, const Shape *shape, Expr *body) {
  return make_stored_map(c, shape, body, NO_STORAGE);
}

const Value *make_gather(Context *c, const Value *source, const Shape *shape, const Shape *index, Expr *condition) {
  bool is_identity = shape->rank == index->rank && !condition;
  for (int d = 0; is_identity && d < shape->rank; d++)
    is_identity = shape->at[d] == source->tensor->extents[d] && index->at[d] == expr_axis(c->pool, d);
  Value result = *source;
  result.alias = NULL;
  if (is_identity) return value_new(c, result);
  result.tensor = tensor_new(c, TENSOR_MAP, type_of(source), shape);
  result.tensor->body = element(c, source, index);
  if (condition)
    result.tensor->body = choose(condition, result.tensor->body, expr_integer(c->pool, type_of(source), 0));
  return value_new(c, result);
}

const Value *as_operand(Context *c, const Value *value, const char *what) {
  if (!value || (value->kind != VALUE_TENSOR && value->kind != VALUE_NUMBER))
    fail_kind(c, value, what, "a tensor or a number");
  return value;
}

const Value *as_tensor(Context *c, const Value *value, const char *what) {
  if (as_operand(c, value, what)->kind == VALUE_TENSOR) return value;
  Shape scalar = {0};
  return make_map(c, &scalar, element_as(c, value, &scalar, value->wide ? TYPE_I64 : default_type(type_of(value))));
}

const Value *converted(Context *c, const Value *value, Type storage) {
  if (value->kind == VALUE_TENSOR && (value->storage == storage || value->tensor->type == storage))
    return tensor_value(c, value->tensor, storage);
  Shape shape = shape_of(value), axes = axes_of(c, shape.rank);
  return make_stored_map(c, &shape, element_as(c, value, &axes, storage), storage);
}

Expr *element(Context *c, const Value *value, const Shape *index) {
  if (value->kind == VALUE_NUMBER) return value->number;
  Shape copy = *index;
  return expr_read(c->pool, value->tensor, 0, copy.at);
}

Expr *element_as(Context *c, const Value *value, const Shape *index, Type type) {
  if (value->kind == VALUE_NUMBER && value->wide && !type_is_float(type))
    fail(c, "this integer does not fit in 64 bits with a sign");
  return convert(element(c, value, index), type);
}

Type common_type(Context *c, int count, const Value *const *operands) {
  Type strong = TYPE_BOOL, weak = TYPE_BOOL;
  bool has_tensor = false;
  for (int i = 0; i < count; i++) {
    bool is_tensor = as_operand(c, operands[i], "an operand")->kind == VALUE_TENSOR;
    Type type = operands[i]->wide ? TYPE_INDEX : type_of(operands[i]), *widest = is_tensor ? &strong : &weak;
    if (type > *widest) *widest = type;
    has_tensor |= is_tensor;
  }
  if (!has_tensor) return weak;
  bool is_higher_kind = weak == TYPE_F64 ? !type_is_float(strong) : weak == TYPE_INDEX && strong == TYPE_BOOL;
  return is_higher_kind ? default_type(weak) : strong;
}

// Whether `whole` came from broadcasting `part` with something else.
static bool absorbs(Context *c, Expr *whole, Expr *part) {
  const ExprList *parts = map_get(&c->broadcast_parts, whole);
  return whole == part || expr_is(part, 1) || (parts && expr_list_find(parts, part) >= 0);
}

static void add_parts(Context *c, ExprList *parts, Expr *extent) {
  expr_list_add_once(parts, extent);
  const ExprList *inner = map_get(&c->broadcast_parts, extent);
  for (int i = 0; inner && i < inner->count && parts->count < MAX_BROADCAST_PARTS; i++)
    expr_list_add_once(parts, inner->items[i]);
}

static Expr *broadcast_extents(Context *c, Expr *a, Expr *b, const Shape *a_shape, const Shape *b_shape) {
  if (absorbs(c, a, b)) return a;
  if (absorbs(c, b, a)) return b;
  Expr *agree = either(equal(a, b), either(equals_int(a, 1), equals_int(b, 1)));
  if (!map_get(&c->required, agree))
    require(c, agree, "cannot broadcast %s with %s: %s is not %s", shape_text(c, a_shape), shape_text(c, b_shape),
            extent_text(c, a), extent_text(c, b));
  guess(c, equal(a, b));
  if (expr_is_const(a) || expr_is_const(b)) return expr_is_const(a) ? a : b;
  Expr *extent = choose(equals_int(a, 1), b, a);
  if (!map_get(&c->broadcast_parts, extent)) {
    ExprList *parts = NEW(c->arena, ExprList);
    add_parts(c, parts, b);
    add_parts(c, parts, a);
    map_put(&c->broadcast_parts, extent, parts);
  }
  return extent;
}

Shape broadcast_shapes(Context *c, const Shape *a, const Shape *b) {
  Shape result = a->rank >= b->rank ? *a : *b;
  for (int back = 1; back <= a->rank && back <= b->rank; back++)
    result.at[result.rank - back] = broadcast_extents(c, a->at[a->rank - back], b->at[b->rank - back], a, b);
  return result;
}

void require_broadcasts_to(Context *c, const Shape *from, const Shape *to) {
  if (from->rank > to->rank)
    fail(c, "cannot broadcast %s to %s, which has fewer dimensions", shape_text(c, from), shape_text(c, to));
  for (int d = 0; d < from->rank; d++) {
    Expr *extent = from->at[d], *target = to->at[d + to->rank - from->rank];
    if (absorbs(c, target, extent)) continue;
    require(c, either(equal(extent, target), equals_int(extent, 1)), "cannot broadcast %s to %s: %s is not %s",
            shape_text(c, from), shape_text(c, to), extent_text(c, extent), extent_text(c, target));
    guess(c, equal(extent, target));
  }
}

Shape broadcast_index(Context *c, const Shape *from, const Shape *to, const Shape *index) {
  Shape result = {.rank = from->rank};
  for (int d = 0; d < from->rank; d++) {
    int outer = d + to->rank - from->rank;
    bool is_same = from->at[d] == to->at[outer] && !expr_is(from->at[d], 1);
    result.at[d] =
        is_same ? index->at[outer] : choose(equals_int(from->at[d], 1), expr_index(c->pool, 0), index->at[outer]);
  }
  return result;
}

Expr *broadcast_element(Context *c, const Value *value, const Shape *to, Type type) {
  Shape from = shape_of(value), axes = axes_of(c, to->rank), index = broadcast_index(c, &from, to, &axes);
  return element_as(c, value, &index, type);
}

void require_same_shape(Context *c, const Shape *actual, const Shape *expected, int except, const char *what) {
  if (actual->rank != expected->rank)
    fail(c, "%s has shape %s, whose rank is not that of %s", what, shape_text(c, actual), shape_text(c, expected));
  for (int d = 0; d < actual->rank; d++)
    if (d != except && actual->at[d] != expected->at[d])
      require(c, equal(actual->at[d], expected->at[d]), "%s has shape %s, which does not match %s: %s is not %s", what,
              shape_text(c, actual), shape_text(c, expected), extent_text(c, actual->at[d]),
              extent_text(c, expected->at[d]));
}
