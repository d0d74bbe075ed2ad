#include "passes/schedule/fuse/products.h"

#include "passes/schedule/fuse/product_epilogue.h"

enum {
  FEW_ROWS = 4,
  SHALLOW_DEPTH = 8,
  FEW_ROWS_TO_DECODE = 8, // decoding weights once per row moves less than writing them out for the library
  LEAST_SCRATCH_BYTES = 1 << 20,
  MOST_SCRATCH_BYTES = 32 << 20,
  SCRATCH_BYTES_PER_RESULT = 64, // the library may split the depth, and keep partial sums there
};

// A product on its way to the library. Its axes are the batches', then the row, the column and the depth.
typedef struct {
  Planner *planner;
  const Readers *readers;
  Tensor *tensor;
  Type storage; // of the operands
  View left, right;
  Axes batches, rows, columns, depth;
} Job;

static MatrixAxes left_axes(const Job *job) { return (MatrixAxes){job->batches, job->rows, job->depth}; }
static MatrixAxes right_axes(const Job *job) { return (MatrixAxes){job->batches, job->depth, job->columns}; }
static MatrixAxes result_axes(const Job *job) { return (MatrixAxes){job->batches, job->rows, job->columns}; }
static Expr *extent(const Job *job, Axes axes) { return extent_of(job->planner, job->tensor, axes); }

// How many of the result's elements use each element of this operand.
static Expr *reuse_of(const Job *job, const View *operand) {
  Expr *reuse = number(job->planner, 1);
  for (int axis = 0; axis < job->tensor->rank; axis++)
    if (!uses_axis(operand->read, axis)) reuse = expr_mul(reuse, job->tensor->extents[axis]);
  return on_sizes(job->planner, reuse);
}

static bool is_at_most(const Job *job, Expr *count, int most) {
  return is_known(job->planner, expr_with_int(OP_LE, count, most));
}

// As a conjunction, so that the facts turn each extent into 1.
static Expr *is_single(const Job *job, Axes axes) {
  Expr *condition = expr_bool(job->planner->pool, true);
  for (int axis = axes.first; axis < axes.end; axis++)
    condition = expr_and(condition, expr_with_int(OP_EQ, job->tensor->extents[axis], 1));
  return condition;
}

static bool is_in_memory(const Job *job, const View *view) {
  return view->is_affine && view->storage == job->storage && is_stored(job->planner, view->read->tensor);
}

// Whether it does so little arithmetic per element that it is better off as a reduction, fused with its neighbours.
static bool is_memory_bound(const Job *job) {
  Expr *rows = reuse_of(job, &job->right), *columns = reuse_of(job, &job->left);
  if (is_at_most(job, rows, 1) || is_at_most(job, columns, 1) ||
      is_at_most(job, extent(job, job->depth), SHALLOW_DEPTH))
    return true;
  if (is_at_most(job, columns, FEW_ROWS)) return true;
  if (!is_in_memory(job, &job->right)) return ask(job->planner, expr_with_int(OP_LE, rows, FEW_ROWS_TO_DECODE));
  if (is_at_most(job, rows, FEW_ROWS) && knob(job->planner->options, "library", 1) == 1) return true;
  if (!expr_is(extent(job, job->batches), 1)) return false;
  // At odd sizes and addresses the library's own kernel for one row saves a set of variants.
  return job->planner->mode == MODE_VECTOR && ask(job->planner, is_single(job, job->rows));
}

// Whether it is elementwise in products that stay reductions, and in nothing else that is reduced.
static bool follows_products(const Job *job, Tensor *tensor) {
  Planner *planner = job->planner;
  Map seen = {.arena = planner->arena};
  TensorList pending = {0};
  PUSH(planner->arena, &pending, tensor);
  bool has_product = false;
  while (pending.count) {
    Tensor *next = pending.items[--pending.count];
    if (is_stored(planner, next) || map_get(&seen, next)) continue;
    map_put(&seen, next, next);
    has_product |= next->is_product;
    if (next->is_product) continue;
    if (next->kind != TENSOR_MAP) return false;
    EACH(read, *(ExprList *)map_get(&job->readers->reads, next)) PUSH(planner->arena, &pending, (*read)->tensor);
  }
  return has_product;
}

// Between two reductions the fusion is cut anyway. Cut after the activation, it is computed once, not once per block.
static void cut_before(const Job *job, const View *operand) {
  int few = is_at_most(job, extent(job, job->depth), SHALLOW_DEPTH) ? SHALLOW_DEPTH : FEW_ROWS;
  if (!operand->is_affine || is_at_most(job, reuse_of(job, operand), few)) return;
  Tensor *tensor = operand->read->tensor;
  // Several rows of attention weights, each normalised again by every block, would cost more than a launch.
  bool is_batched_rows = !expr_is(extent(job, job->batches), 1) && !is_at_most(job, reuse_of(job, &job->right), 1);
  if (follows_products(job, tensor) || (is_batched_rows && !is_stored(job->planner, tensor)))
    store_tensor(
        job->planner, tensor,
        arena_printf(job->planner->arena, "all of %s is needed by many blocks", describe_tensor(job->planner, tensor)));
}

static int copies_needed(const Job *job) {
  Matrix strides;
  return !is_matrix(job->planner, job->tensor, &job->left, left_axes(job), job->storage, &strides) +
         !is_matrix(job->planner, job->tensor, &job->right, right_axes(job), job->storage, &strides);
}

// Batches that share the right operand are more rows of one product.
static void fold_shared_batches(Job *job) {
  while (job->batches.end && !uses_axis(job->right.read, job->batches.end - 1)) job->rows.first = --job->batches.end;
}

// Rows that are not evenly spaced need no copy if some of their axes are batches again.
static void unfold_to_save_copies(Job *job) {
  for (Job other = *job; other.rows.first + 1 < other.rows.end;) {
    other.rows.first = ++other.batches.end;
    if (copies_needed(&other) < copies_needed(job)) *job = other;
  }
}

static bool can_write(const Job *job, Type storage) { return storage == job->storage || storage == job->tensor->type; }

// The sink that copies this tensor to an output, or NULL.
static Sink *output_sink(Planner *planner, Tensor *tensor) {
  EACH(each, planner->sinks) {
    Sink *sink = *each;
    if (sink->call || !sink->buffer->param || sink->value != read_in_order(planner, tensor, 0)) continue;
    EACH(output, planner->graph->outputs) {
      if (output->param == sink->buffer->param && output->value == tensor) return sink;
    }
  }
  return NULL;
}

static Type result_storage(const Job *job, const Ending *ending) {
  Tensor *seen = ending->rectified ? ending->rectified : ending->last;
  if (ending->rounded == job->tensor->type && seen->kind == TENSOR_MAP && seen->body->op == OP_CONVERT &&
      seen->body->storage == job->storage)
    return job->storage;
  const Sink *output = output_sink(job->planner, seen);
  bool only_output_sees_it = output && use_count(job->readers, seen) == 1;
  if (ending->rounded == job->tensor->type && only_output_sees_it && can_write(job, output->buffer->storage))
    return output->buffer->storage;
  return ending->rounded;
}

// The library's GELU is made of approximate instructions, which are good enough for 16 bits.
static bool has_activation(Epilogue activation, Type storage) { return !activation || type_bytes(storage) == 2; }

static MatrixAxes bias_axes(const Job *job) { return (MatrixAxes){.columns = job->columns}; }

static bool is_row_major(const Job *job, const View *view, MatrixAxes axes, Type storage) {
  Matrix strides;
  return is_matrix(job->planner, job->tensor, view, axes, storage, &strides) && expr_is(strides.column_stride, 1) &&
         is_stored(job->planner, view->read->tensor);
}

static bool is_bias(const Job *job, const View *view, Type storage) {
  for (int axis = 0; axis < job->columns.first; axis++)
    if (uses_axis(view->read, axis)) return false;
  return expr_is(extent(job, job->batches), 1) && is_row_major(job, view, bias_axes(job), storage);
}

// The library takes one factor, which several may together be too large or too small for.
static bool has_scale(const Job *job, Expr *scale) {
  if (scale->op != OP_MUL || job->tensor->type == TYPE_F64) return true;
  Expr *size = expr_unary(OP_ABS, scale);
  return assume(job->planner, expr_and(expr_at_most(expr_real(scale->pool, TYPE_F64, 0x1p-126), size),
                                       expr_at_most(size, expr_real(scale->pool, TYPE_F64, 0x1p127))));
}

// Gives the call this ending, if the library has it.
static bool take_ending(const Job *job, const Ending *ending, LibraryCall *call) {
  Type storage = result_storage(job, ending);
  if (!can_write(job, storage) || !has_activation(ending->activation, storage)) return false;
  View bias = {0}, addend = {0};
  EACH(term, ending->terms) {
    View view = view_of(job->planner, job->tensor, *term);
    if (!bias.read && is_bias(job, &view, storage))
      bias = view;
    else if (!addend.read && is_row_major(job, &view, result_axes(job), storage))
      addend = view;
    else
      return false;
  }
  if (!has_scale(job, ending->scale)) return false;
  if (bias.read) call->bias = operand_for(job->planner, job->tensor, &bias, bias_axes(job), storage);
  if (addend.read) call->addend = operand_for(job->planner, job->tensor, &addend, result_axes(job), storage);
  call->product.scale = on_sizes(job->planner, ending->scale);
  call->product.epilogue = ending->activation;
  call->result.matrix.storage = storage;
  return true;
}

// In place, the old contents may be needed only as the addend, element for element.
static bool can_overwrite(const Job *job, const Ending *ending, const Buffer *output) {
  EACH(input, job->planner->graph->tensors) {
    if ((*input)->kind != TENSOR_INPUT || (*input)->param != output->param) continue;
    int as_addend = expr_list_find(&ending->terms, read_in_order(job->planner, *input, 0)) >= 0;
    if (use_count(job->readers, *input) > as_addend) return false;
  }
  return true;
}

static Sink *workspace_sink(const Job *job, const Tensor *tensor, Type storage) {
  Buffer *buffer = workspace_buffer(job->planner, tensor->node.name, storage, tensor->rank, tensor->extents);
  return add_sink(job->planner, (Sink){.buffer = buffer});
}

// Has the library write the longest ending that it can, straight to an output if possible.
static Sink *sink_with_ending(const Job *job, LibraryCall *call) {
  Planner *planner = job->planner;
  Endings endings = find_endings(planner, job->readers, job->tensor);
  const Ending *ending = &endings.items[endings.count - 1];
  while (!take_ending(job, ending, call)) ending--;
  Type storage = call->result.matrix.storage;
  Sink *sink = output_sink(planner, ending->last);
  if (!sink || sink->buffer->storage != storage || !sink->buffer->elements || !can_overwrite(job, ending, sink->buffer))
    sink = workspace_sink(job, ending->last, storage);
  store_tensor(planner, ending->last, NULL);
  *(Buffer **)map_get(&planner->stored, ending->last) = sink->buffer;
  return sink;
}

// The library refuses a depth of 0. Where that may come, the call is skipped for it, and readers get zeros.
static Sink *sink_for_any_depth(const Job *job, LibraryCall *call, Expr *has_depth) {
  Planner *planner = job->planner;
  Tensor *product = job->tensor;
  Sink *sink = workspace_sink(job, product, product->type);
  Tensor guarded = {.node = product->node, .kind = TENSOR_MAP, .type = product->type, .rank = product->rank};
  for (int d = 0; d < product->rank; d++) guarded.extents[d] = product->extents[d];
  Expr *written = read_in_order(planner, tensor_in(planner, sink->buffer), 0);
  guarded.body = expr_select(has_depth, written, expr_real(planner->pool, product->type, 0));
  map_put(&planner->replaced, product, add_tensor(planner, guarded));
  call->product.batches = on_sizes(planner, expr_select(has_depth, call->product.batches, number(planner, 0)));
  call->product.scale = expr_real(planner->pool, TYPE_F64, 1);
  call->result.matrix.storage = product->type;
  return sink;
}

static Buffer *scratch_for(Planner *planner, Expr *results) {
  Expr *wanted = expr_with_int(OP_ADD, expr_with_int(OP_MUL, results, SCRATCH_BYTES_PER_RESULT), LEAST_SCRATCH_BYTES);
  Expr *bytes = expr_with_int(OP_MIN, wanted, MOST_SCRATCH_BYTES);
  return workspace_buffer(planner, "scratch", TYPE_U8, 1, &bytes);
}

static void add_call(const Job *job) {
  Planner *planner = job->planner;
  LibraryCall *call = NEW(planner->arena, LibraryCall);
  Product *product = &call->product;
  product->batches = extent(job, job->batches);
  product->rows = extent(job, job->rows);
  product->columns = extent(job, job->columns);
  product->depth = extent(job, job->depth);
  call->left = operand_for(planner, job->tensor, &job->left, left_axes(job), job->storage);
  call->right = operand_for(planner, job->tensor, &job->right, right_axes(job), job->storage);

  Expr *has_depth = expr_at_most(number(planner, 1), product->depth);
  Sink *sink = assume(planner, has_depth) ? sink_with_ending(job, call) : sink_for_any_depth(job, call, has_depth);
  sink->call = call;
  sink->is_staged = true; // it has no expressions to stage, and overwrites nothing that others read
  sink->reason = arena_printf(planner->arena, "%s comes from the library", describe_tensor(planner, job->tensor));
  call->result.buffer = sink->buffer;
  call->result.origin = number(planner, 0);
  call->result.matrix.row_stride = product->columns;
  call->result.matrix.column_stride = number(planner, 1);
  call->result.matrix.batch_stride = on_sizes(planner, expr_mul(product->rows, product->columns));

  call->scratch = scratch_for(planner, extent(job, (Axes){0, job->tensor->rank}));
  Buffer *reads[] = {call->left.buffer, call->right.buffer, call->addend.buffer, call->bias.buffer, call->scratch};
  for (int i = 0; i < COUNT_OF(reads); i++)
    if (reads[i]) PUSH(planner->arena, &call->reads, reads[i]);
}

void plan_without_tiles(Planner *planner, const Readers *readers, Tensor *tensor) {
  // The library picks its algorithm, and so its order of sums, by the sizes and the alignment.
  if (planner->options->batch_invariant || tensor->body->op != OP_MUL || tensor->counts_if) return;
  int row = tensor->rank - 2, column = row + 1, inner = row + 2;
  Job job = {.planner = planner,
             .readers = readers,
             .tensor = tensor,
             // Both f8 types are subsets of f16.
             .storage = type_bytes(tensor->operand_storage) == 1 ? TYPE_F16 : tensor->operand_storage,
             .left = view_of(planner, tensor, tensor->body->args[0]),
             .right = view_of(planner, tensor, tensor->body->args[1]),
             .batches = {0, row},
             .rows = {row, column},
             .columns = {column, inner},
             .depth = {inner, inner + 1}};
  if (uses_axis(job.left.read, column) || uses_axis(job.right.read, row)) return;
  fold_shared_batches(&job);
  if (expr_is(extent(&job, (Axes){0, inner + 1}), 0)) return;
  if (is_memory_bound(&job)) {
    cut_before(&job, &job.left);
    cut_before(&job, &job.right);
  } else {
    unfold_to_save_copies(&job);
    add_call(&job);
  }
}

Product *product_of_call(Planner *planner, const Sink *sink) {
  LibraryCall *call = sink->call;
  Product *product = &call->product;
  product->left = placed_matrix(planner, &call->left);
  product->right = placed_matrix(planner, &call->right);
  product->result = placed_matrix(planner, &call->result);
  product->addend = placed_matrix(planner, &call->addend);
  product->bias = placed_matrix(planner, &call->bias);
  product->scratch = call->scratch->address;
  product->scratch_bytes = call->scratch->elements;
  return product;
}

static Expr *bytes_of(const Matrix *matrix, Expr *batches, Expr *rows, Expr *columns) {
  if (!matrix->address) return expr_index(rows->pool, 0);
  Expr *bytes = expr_with_int(OP_MUL, expr_mul(rows, columns), type_bytes(matrix->storage));
  return expr_is(matrix->batch_stride, 0) ? bytes : expr_mul(batches, bytes);
}

static Expr *bytes_moved(const Product *p) {
  Expr *bytes = bytes_of(&p->left, p->batches, p->rows, p->depth);
  bytes = expr_add(bytes, bytes_of(&p->right, p->batches, p->depth, p->columns));
  bytes = expr_add(bytes, bytes_of(&p->result, p->batches, p->rows, p->columns));
  bytes = expr_add(bytes, bytes_of(&p->addend, p->batches, p->rows, p->columns));
  return expr_add(bytes, bytes_of(&p->bias, p->batches, expr_index(bytes->pool, 1), p->columns));
}

void finish_products(Planner *planner) {
  EACH(launch, planner->variant.launches) {
    Product *p = launch->product;
    if (!p) continue;
    launch->bytes_moved = bytes_moved(p);
    Expr **addresses[] = {&p->left.address,   &p->right.address, &p->result.address,
                          &p->addend.address, &p->bias.address,  &p->scratch};
    for (int i = 0; i < COUNT_OF(addresses); i++)
      if (*addresses[i]) *addresses[i] = at_launch(&planner->variant, *addresses[i]);
  }
}
