// Matrix products, as sums that the scheduler may hand to a library.
#include "frontend/aliases.h"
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

// Both operands have two dimensions or more, and agree on the inner one.
static const Value *multiply(Context *c, const Value *left, const Value *right) {
  Type type = common_type(c, 2, (const Value *[]){left, right}), storage = operand_storage(left, right);
  if (type == TYPE_BOOL) fail(c, "boolean matrices cannot be multiplied; convert them with .to(f32)");
  if (type_is_float(type)) {
    left = converted(c, left, storage);
    right = converted(c, right, storage);
  }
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

const Builtin matrix_builtins[] = {
    {"@", "input other", run_matmul, 0, COMPUTES},
    {"matmul", "input other", run_matmul, 0, COMPUTES},
    {0},
};
