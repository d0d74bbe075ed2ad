// Matrix products, as sums that the scheduler may give to the tensor cores.
#include "frontend/ops/matrices.h"

#include "frontend/aliases.h"
#include "frontend/gradients/tape.h"
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

static Type float_storage(const Value *operand) {
  return operand->storage != NO_STORAGE && type_is_float(operand->storage) ? operand->storage : NO_STORAGE;
}

// The type that both operands are rounded to. Of two different types of one width, neither holds the other.
static Type operand_storage(const Value *left, const Value *right) {
  if (type_of(left) == TYPE_F64 || type_of(right) == TYPE_F64) return TYPE_F64;
  Type a = float_storage(left), b = float_storage(right);
  if (a == NO_STORAGE && b == NO_STORAGE) return TYPE_F32;
  if (a == NO_STORAGE || b == NO_STORAGE) {
    // Eight bits would flush small weights to zero.
    Type stored = a != NO_STORAGE ? a : b;
    return type_bytes(stored) == 1 ? TYPE_BF16 : stored;
  }
  if (a == b || type_bytes(a) != type_bytes(b)) return type_bytes(a) > type_bytes(b) ? a : b;
  return type_bytes(a) == 1 ? TYPE_F16 : TYPE_F32;
}

static Shape batch_of(const Value *matrix) {
  Shape batch = shape_of(matrix);
  batch.rank -= 2;
  return batch;
}

static Expr *matrix_element(Context *c, const Value *matrix, const Shape *batch, int row_axis, int column_axis,
                            Type type) {
  Shape own = batch_of(matrix), axes = axes_of(c, batch->rank), index = broadcast_index(c, &own, batch, &axes);
  append_dimension(c, &index, expr_axis(c->pool, row_axis));
  append_dimension(c, &index, expr_axis(c->pool, column_axis));
  return element_as(c, matrix, &index, type);
}

// The read that a view or a padding with zeros makes; otherwise NULL.
static Expr *viewed_element(const Tensor *tensor) {
  if (tensor->kind != TENSOR_MAP) return NULL;
  Expr *e = tensor->body;
  while (e->op == OP_SELECT && expr_is_const(e->args[2]) && !e->args[2]->integer) e = e->args[1];
  return e->op == OP_READ && e->tensor->kind == TENSOR_MAP ? e : NULL;
}

const Value *rounded_operand(Context *c, const Value *operand, Type storage) {
  enum { MOST_VIEWS = 32 };
  Tensor *views[MOST_VIEWS], *source = operand->tensor;
  if (operand->storage == storage || source->type != type_computed_as(storage) || source->type == storage)
    return converted(c, operand, storage);
  int count = 0;
  for (; count < MOST_VIEWS && viewed_element(source); source = viewed_element(source)->tensor) views[count++] = source;
  const Value *rounded = converted(c, tensor_value(c, source, NO_STORAGE), storage);
  while (count--) {
    Expr *read = viewed_element(views[count]);
    Map replacements = {.arena = c->arena};
    map_put(&replacements, read, expr_read(c->pool, rounded->tensor, 0, read->args));
    Shape shape = shape_of(tensor_value(c, views[count], NO_STORAGE));
    rounded = make_stored_map(c, &shape, expr_substitute(views[count]->body, &replacements), storage);
  }
  set_note(c, rounded->tensor, (Note){BY_ORIGINAL, operand->tensor});
  return rounded;
}

// Gives the type that the product is computed in, and rounds both operands to `storage`.
static Type prepare_operands(Context *c, const Value **left, const Value **right, Type *storage) {
  Type type = common_type(c, 2, (const Value *[]){*left, *right});
  if (type == TYPE_BOOL) fail(c, "boolean matrices cannot be multiplied; convert them with .to(f32)");
  *storage = operand_storage(*left, *right);
  if (!type_is_float(type)) return type;
  *left = rounded_operand(c, *left, *storage);
  *right = rounded_operand(c, *right, *storage);
  return type;
}

// Both operands have two dimensions or more, and agree on the inner one.
static const Value *multiply(Context *c, const Value *left, const Value *right) {
  bool has_written_rounding = left->storage != NO_STORAGE;
  Type storage, type = prepare_operands(c, &left, &right, &storage);
  Shape left_batch = batch_of(left), right_batch = batch_of(right);
  Shape batch = broadcast_shapes(c, &left_batch, &right_batch), shape = batch;
  append_dimension(c, &shape, left->tensor->extents[left_batch.rank]);
  append_dimension(c, &shape, right->tensor->extents[right_batch.rank + 1]);

  Tensor *product = tensor_new(c, TENSOR_REDUCE, type, &shape);
  int row = batch.rank, column = row + 1, inner = row + 2;
  product->combiner = COMBINE_SUM;
  product->inner_rank = 1;
  product->extents[inner] = left->tensor->extents[left_batch.rank + 1];
  product->body = expr_mul(matrix_element(c, left, &batch, row, inner, type),
                           matrix_element(c, right, &batch, inner, column, type));
  product->is_product = type_is_float(type);
  product->operand_storage = storage;
  product->has_written_rounding = has_written_rounding;
  return tensor_value(c, product, NO_STORAGE);
}

static const Value *run_matmul(Context *c, const Call *call) {
  const Value *left = as_operand(c, call->args[0], "an operand"), *right = as_operand(c, call->args[1], "an operand");
  Shape a = shape_of(left), b = shape_of(right);
  if (!a.rank || !b.rank) fail(c, "a matrix product needs operands with at least one dimension; to scale, use '*'");
  Expr *columns = a.at[a.rank - 1], *rows = b.at[b.rank > 1 ? b.rank - 2 : 0];
  require(c, equal(columns, rows), "cannot multiply the matrices %s and %s: %s is not %s", shape_text(c, &a),
          shape_text(c, &b), extent_text(c, columns), extent_text(c, rows));
  if (a.rank == 1) left = unsqueezed(c, left, 0);
  if (b.rank == 1) right = unsqueezed(c, right, 1);
  const Value *product = multiply(c, left, right);
  if (a.rank == 1) product = squeezed(c, product, product->tensor->rank - 2);
  if (b.rank == 1) product = squeezed(c, product, product->tensor->rank - 1);
  // It is contiguous whatever its operands are.
  return new_object(c, promoted_from(c, product, 2, call->args), false);
}

// For each of the rows, the first group that ends after it; or the number of groups.
static const Value *group_of_rows(Context *c, const Value *ends, Expr *rows) {
  Expr *row = expr_axis(c->pool, 0), *group = expr_axis(c->pool, 1), *groups = ends->tensor->extents[0];
  Tensor *first = tensor_new(c, TENSOR_REDUCE, TYPE_I32, &(Shape){1, {rows}});
  first->combiner = COMBINE_MIN;
  first->inner_rank = 1;
  first->extents[1] = groups;
  Expr *end = convert(element(c, ends, &(Shape){1, {group}}), TYPE_INDEX);
  first->body = choose(less(row, end), convert(group, TYPE_I32), convert(groups, TYPE_I32));
  return tensor_value(c, first, NO_STORAGE);
}

static const Value *run_grouped_mm(Context *c, const Call *call) {
  const Value *left = input_of(c, call), *right = as_tensor(c, call->args[1], "the second operand");
  if (!call->args[2]) return run_matmul(c, call);
  const Value *ends = as_index_tensor(c, call->args[2]);
  Shape a = shape_of(left), b = shape_of(right), e = shape_of(ends);
  if (a.rank != 2 || b.rank != 3 || e.rank != 1)
    fail(c, "with 'offs' it takes the shapes [rows, depth], [groups, depth, columns] and [groups], not %s, %s and %s",
         shape_text(c, &a), shape_text(c, &b), shape_text(c, &e));
  require(c, equal(a.at[1], b.at[1]), "cannot multiply the matrices %s and %s", shape_text(c, &a), shape_text(c, &b));
  require(c, equal(e.at[0], b.at[0]), "'offs' has the shape %s, but the matrices %s", shape_text(c, &e),
          shape_text(c, &b));
  Type storage, type = prepare_operands(c, &left, &right, &storage);

  Shape shape = {2, {a.at[0], b.at[2]}}, axes = axes_of(c, 3);
  Expr *group = convert(element(c, group_of_rows(c, ends, a.at[0]), &(Shape){1, {axes.at[0]}}), TYPE_INDEX);
  Tensor *product = tensor_new(c, TENSOR_REDUCE, type, &shape);
  product->combiner = COMBINE_SUM;
  product->inner_rank = 1;
  product->extents[2] = a.at[1];
  product->body = expr_mul(element_as(c, left, &(Shape){2, {axes.at[0], axes.at[2]}}, type),
                           element_as(c, right, &(Shape){3, {group, axes.at[2], axes.at[1]}}, type));
  product->is_product = type_is_float(type);
  product->operand_storage = storage;
  Expr *sum = expr_read(c->pool, product, 0, axes.at), *zero = convert(expr_index(c->pool, 0), type);
  return promoted_from(c, make_map(c, &shape, choose(less(group, b.at[0]), sum, zero)), 2, call->args);
}

const Builtin matrix_builtins[] = {
    {"grouped_mm", "input mat2 offs?", run_grouped_mm, 0, COMPUTES},
    {"@", "input other", run_matmul, 0, COMPUTES},
    {"matmul", "input other", run_matmul, 0, COMPUTES},
    {0},
};
