#include "passes/schedule/fuse/product_operands.h"

#include "passes/graph_rewrite.h"
#include "passes/schedule/fuse/tasks.h"

bool uses_axis(Expr *e, int axis) {
  Map seen = {.arena = pool_arena(e->pool)};
  expr_collect(e, &seen, &(ExprList){0});
  return map_get(&seen, expr_axis(e->pool, axis));
}

Expr *extent_of(Planner *planner, const Tensor *product, Axes axes) {
  Expr *extent = number(planner, 1);
  for (int axis = axes.first; axis < axes.end; axis++) extent = expr_mul(extent, product->extents[axis]);
  return on_sizes(planner, extent);
}

Expr *row_major_offset(const Expr *read) {
  Expr *offset = read->count ? read->args[0] : expr_index(read->pool, 0);
  for (int d = 1; d < read->count; d++) offset = expr_add(expr_mul(offset, read->tensor->extents[d]), read->args[d]);
  return offset;
}

static Expr *behind_views(Planner *planner, Facts *facts, Expr *value) {
  while (value->op == OP_READ && value->tensor->kind == TENSOR_MAP && !is_stored(planner, value->tensor)) {
    Expr *body = value->tensor->body;
    if (body->op == OP_CONVERT && body->storage == exact_storage(body->args[0])) body = body->args[0];
    if (body->op != OP_READ) break;
    value = simplify_expr(facts, at_indices(body, value->count, value->args));
  }
  return value;
}

// Fills in the view's origin and strides.
static bool is_affine(Planner *planner, Facts *facts, int rank, Expr *offset, View *view) {
  Expr *point[MAX_AXES] = {0};
  for (int axis = 0; axis < rank; axis++) point[axis] = number(planner, 0);
  Expr *rebuilt = view->origin = on_sizes(planner, at_indices(offset, rank, point));
  for (int axis = 0; axis < rank; axis++) {
    point[axis] = number(planner, 1);
    view->strides[axis] = on_sizes(planner, expr_sub(at_indices(offset, rank, point), view->origin));
    point[axis] = number(planner, 0);
    if (!view->strides[axis]->on_host) return false;
    rebuilt = expr_add(rebuilt, expr_mul(view->strides[axis], expr_axis(planner->pool, axis)));
  }
  return view->origin->on_host && expr_is(simplify_expr(facts, expr_sub(offset, rebuilt)), 0);
}

// Storing a computed tensor whole is a waste when the product reads only a corner of it.
static bool is_mostly_read(Planner *planner, const Tensor *product, Expr *read) {
  double wanted = 1, whole = 1;
  for (int axis = 0; axis <= product->rank; axis++)
    if (uses_axis(read, axis)) wanted *= estimate(planner, product->extents[axis]);
  for (int d = 0; d < read->count; d++) whole *= estimate(planner, read->tensor->extents[d]);
  return whole <= 4 * wanted;
}

View view_of(Planner *planner, const Tensor *product, Expr *value) {
  Facts *facts = facts_within(planner->variant.facts, product->rank + 1, product->extents);
  View view = {.read = behind_views(planner, facts, simplify_expr(facts, value))};
  if (view.read->op != OP_READ || !view.read->count) return view;
  Tensor *tensor = view.read->tensor;
  Expr *offset = number(planner, 0);
  if (is_stored(planner, tensor)) {
    const Buffer *buffer = buffer_holding(planner, tensor, view.read->field);
    view.storage = buffer->storage;
    view.is_strided = !buffer->elements;
    for (int d = 0; d < buffer->rank; d++) offset = expr_add(offset, expr_mul(view.read->args[d], buffer->strides[d]));
  } else if (is_mostly_read(planner, product, view.read)) {
    view.storage = exact_storage(view.read);
    offset = row_major_offset(view.read);
  } else {
    return view;
  }
  view.is_affine = is_affine(planner, facts, product->rank + 1, simplify_expr(facts, offset), &view);
  return view;
}

// The one stride that walks these axes: 0 when they have one element, and NULL when there is none.
static Expr *merged_stride(Planner *planner, const Tensor *product, const View *view, Axes axes) {
  Expr *stride = NULL;
  for (int axis = axes.end - 1; axis >= axes.first; axis--) {
    if (expr_is(on_sizes(planner, product->extents[axis]), 1)) continue;
    if (!stride) stride = view->strides[axis];
    Expr *expected = expr_mul(stride, extent_of(planner, product, (Axes){axis + 1, axes.end}));
    if (!is_known(planner, expr_equal(view->strides[axis], expected))) return NULL;
  }
  return stride ? stride : number(planner, 0);
}

// The condition under which the library accepts these strides, which it may adjust; NULL when it never does.
static Expr *matrix_condition(Planner *planner, const Tensor *product, const View *view, MatrixAxes axes, Matrix *m) {
  m->batch_stride = merged_stride(planner, product, view, axes.batches);
  m->row_stride = merged_stride(planner, product, view, axes.rows);
  m->column_stride = merged_stride(planner, product, view, axes.columns);
  if (!m->batch_stride || !m->row_stride || !m->column_stride) return NULL;
  Expr *rows = extent_of(planner, product, axes.rows), *columns = extent_of(planner, product, axes.columns);
  if (expr_is(columns, 1)) m->column_stride = columns;
  if (expr_is(rows, 1)) m->row_stride = expr_is(m->column_stride, 1) ? columns : rows;
  if (!expr_is(m->column_stride, 1) && !expr_is(m->row_stride, 1)) return NULL;
  Expr *runs_are_apart =
      expr_is(m->column_stride, 1) ? expr_at_most(columns, m->row_stride) : expr_at_most(rows, m->column_stride);
  return on_sizes(planner, expr_and(runs_are_apart, expr_at_most(number(planner, 0), m->batch_stride)));
}

bool is_matrix(Planner *planner, const Tensor *product, const View *view, MatrixAxes axes, Type storage,
               Matrix *strides) {
  if (!view->is_affine || view->storage != storage) return false;
  *strides = (Matrix){.storage = storage};
  Expr *condition = matrix_condition(planner, product, view, axes, strides);
  if (!condition || expr_is_const(condition)) return condition && condition->integer;
  // The first modes take strides to be ordinary ones. The later ones copy, which works for any.
  return view->is_strided && planner->mode < MODE_SCALAR;
}

static bool uses_any(Expr *e, Axes axes) {
  for (int axis = axes.first; axis < axes.end; axis++)
    if (uses_axis(e, axis)) return true;
  return false;
}

static Operand copy_of(Planner *planner, const Tensor *product, Expr *value, MatrixAxes axes, Type storage) {
  // It keeps the orientation of its source, so that copying does not transpose.
  Expr *last_index = value->op == OP_READ && value->count ? value->args[value->count - 1] : value;
  bool is_transposed = uses_any(last_index, axes.rows) && !uses_any(last_index, axes.columns);
  bool is_batched = uses_any(value, axes.batches);
  Axes order[] = {is_batched ? axes.batches : (Axes){0, 0}, is_transposed ? axes.columns : axes.rows,
                  is_transposed ? axes.rows : axes.columns};

  Sink sink = {.reason = arena_printf(planner->arena, "the library needs an operand of %s as a plain %s matrix",
                                      describe_tensor(planner, product), type_name(storage))};
  Expr *indices[MAX_AXES];
  for (int axis = 0; axis <= product->rank; axis++) indices[axis] = number(planner, 0);
  for (int i = 0; i < COUNT_OF(order); i++) {
    for (int axis = order[i].first; axis < order[i].end; axis++, sink.rank++) {
      sink.domain[sink.rank] = product->extents[axis];
      sink.target[sink.rank] = indices[axis] = expr_axis(planner->pool, sink.rank);
    }
  }
  sink.value = at_indices(value, product->rank + 1, indices);
  sink.buffer = workspace_buffer(planner, "operand", storage, sink.rank, sink.domain);
  add_sink(planner, sink);

  Expr *one = number(planner, 1), *zero = number(planner, 0), *run = extent_of(planner, product, order[2]);
  Expr *batch_stride = is_batched ? on_sizes(planner, expr_mul(run, extent_of(planner, product, order[1]))) : zero;
  if (expr_is(run, 1) && is_transposed)
    return (Operand){sink.buffer, zero, {NULL, storage, extent_of(planner, product, order[1]), one, batch_stride}};
  return (Operand){
      sink.buffer, zero, {NULL, storage, is_transposed ? one : run, is_transposed ? run : one, batch_stride}};
}

Operand operand_for(Planner *planner, const Tensor *product, const View *view, MatrixAxes axes, Type storage) {
  Operand operand = {.origin = view->origin};
  if (!is_matrix(planner, product, view, axes, storage, &operand.matrix) ||
      !assume(planner, matrix_condition(planner, product, view, axes, &operand.matrix)))
    return copy_of(planner, product, view->read, axes, storage);
  planner->mode_was_used |= view->is_strided;
  Tensor *tensor = view->read->tensor;
  if (!is_stored(planner, tensor))
    store_tensor(planner, tensor,
                 arena_printf(planner->arena, "the library reads %s from memory", describe_tensor(planner, tensor)));
  operand.buffer = buffer_holding(planner, tensor, view->read->field);
  return operand;
}

Matrix placed_matrix(Planner *planner, const Operand *operand) {
  Matrix matrix = operand->matrix;
  if (!operand->buffer) return matrix;
  Expr *bytes = on_sizes(planner, expr_with_int(OP_MUL, operand->origin, type_bytes(matrix.storage)));
  matrix.address = expr_is(bytes, 0) ? operand->buffer->address : expr_add(operand->buffer->address, bytes);
  return matrix;
}
