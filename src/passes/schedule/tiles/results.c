#include "passes/schedule/tiles/results.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "passes/schedule/fuse/split.h"
#include "passes/schedule/tiles/runs.h"

static Expr *loaded(const ResultBuilder *b, Expr *e) {
  ExprList reads = reads_of(e);
  EACH(read, reads) {
    Tensor *tensor = (*read)->tensor;
    if (map_get(&b->consumers->costly, tensor) && !is_stored(b->planner, tensor))
      store_tensor(b->planner, tensor,
                   arena_printf(b->planner->arena, "%s is computed once, not for each row",
                                describe_tensor(b->planner, tensor)));
  }
  return with_wide_loads(b->planner, inlined_to_loads(b->planner, b->contraction->facts, e, &b->task->reads),
                         b->program->columns, 2, ALIGNMENT_OPTIONAL);
}

static void note_written(const ResultBuilder *b, Buffer *buffer) {
  EACH(written, b->task->writes) {
    if (*written == buffer) return;
  }
  PUSH(b->planner->arena, &b->task->writes, buffer);
}

static void add_store(const ResultBuilder *b, Buffer *buffer, Expr *const *index, Expr *value, bool is_per_row) {
  const TileProgram *program = b->program;
  // Storing rounds a float, so only other conversions are left to do.
  if (value->op == OP_CONVERT && value->storage == buffer->storage && type_is_float(buffer->storage) &&
      value->args[0]->type == value->type)
    value = value->args[0];
  Type wide = type_computed_as(buffer->storage);
  if (value->type != wide)
    value = expr_convert(value, type_is_float(buffer->storage) || !type_is_float(value->type) ? wide : buffer->storage);
  TileStore store = {buffer, buffer_offset(b->contraction->facts, buffer, index), loaded(b, value), is_per_row, 1};
  Expr *always = expr_bool(b->planner->pool, true);
  bool can_exchange =
      type_bytes(buffer->storage) <= 2 && program->columns->tile / program->shape.column_warps % 32 == 0;
  if (can_exchange && moves_in_runs(b->planner, buffer, store.offset, always, program->columns, 8, ALIGNMENT_OPTIONAL))
    store.width = 8;
  else if (moves_in_runs(b->planner, buffer, store.offset, always, program->columns, 2, ALIGNMENT_OPTIONAL))
    store.width = 2;
  note_written(b, buffer);
  PUSH(b->planner->arena, &b->program->stores, store);
}

static bool has_other_readers(const ResultBuilder *b, const Tensor *tensor) {
  const Need *need = need_of(b->needs, tensor);
  bool is_read = need->is_pinned || need->is_sampled || is_stored(b->planner, tensor);
  EACH(reader, need->readers) is_read |= !map_get(&b->consumers->inside, *reader);
  int outputs = 0;
  EACH(output, b->planner->graph->outputs) outputs += output->value == tensor;
  return is_read || outputs > 1;
}

// Whether the program reads the old contents only as the element that it is about to replace.
static bool reads_only_own_element(const ResultBuilder *b, const Root *root, const Buffer *output) {
  const Contraction *c = b->contraction;
  EACH(buffer, b->task->reads) {
    if (*buffer == output->overwrites) return false;
  }
  ExprList reads = reads_of(root->value);
  EACH(read, reads) {
    if ((*read)->tensor->param == output->param &&
        memcmp((*read)->args, root->index, sizeof(Expr *) * (size_t)root->tensor->rank) != 0)
      return false;
  }
  return c->roots.count == 1 && b->consumers->roots.count == 1;
}

// An output that is updated in place, as a residual stream is; or NULL.
static Buffer *buffer_in_place(const ResultBuilder *b, const Root *root) {
  Planner *planner = b->planner;
  if (planner->is_second_try || has_other_readers(b, root->tensor) || b->contraction->chain) return NULL;
  EACH(each, planner->sinks) {
    Sink *sink = *each;
    Buffer *buffer = sink->buffer;
    if (!buffer || !buffer->overwrites || sink->condition || sink->pieces || sink->before || buffer->follows ||
        sink->value != read_in_order(planner, root->tensor, 0) || !reads_only_own_element(b, root, buffer))
      continue;
    EACH(output, planner->graph->outputs) {
      if (output->param != buffer->param || output->value != root->tensor) continue;
      remove_sink(planner, sink);
      return buffer;
    }
  }
  return NULL;
}

// `parts` of something with these extents.
static Buffer *buffer_of_parts(const ResultBuilder *b, const char *name, Type type, Expr *parts, int rank,
                               Expr *const *extents) {
  Expr *shape[MAX_AXES + 1] = {parts};
  memcpy(shape + 1, extents, sizeof(Expr *) * (size_t)rank);
  return workspace_buffer(b->planner, arena_printf(b->planner->arena, "%s_parts", name), type, rank + 1, shape);
}

static void add_partial(const ResultBuilder *b, const Root *root) {
  Planner *planner = b->planner;
  const TileProgram *program = b->program;
  const TileShape *shape = &program->shape;
  bool along_columns = shape->is_swapped ? root->reduces_rows : root->reduces_columns;
  TilePartial partial = {root->tensor->combiner, along_columns ? program->columns : program->rows,
                         loaded(b, root->value), root->position, .part = index_variable(planner, ROLE_PART, 1)};
  Expr *tiles = expr_ceil_div(partial.along->extent, number(planner, partial.along->tile));
  Expr *parts = on_sizes(planner, expr_with_int(OP_MUL, tiles, along_columns ? shape->column_warps : shape->row_warps));
  // A reduction of both sides leaves the rows to the merge.
  Tensor kept = *root->tensor;
  Expr *index[MAX_AXES + 1] = {partial.part};
  memcpy(index + 1, root->index, sizeof(Expr *) * (size_t)kept.rank);
  if (root->reduces_rows && root->reduces_columns) {
    kept.extents[kept.rank++] = program->rows->extent;
    index[kept.rank] = program->rows->variable;
  }
  add_merger(planner, root->tensor, &kept, parts, partial.states);
  for (int field = 0; field < state_fields(partial.combiner); field++) note_written(b, partial.states[field]);
  partial.offset = buffer_offset(b->contraction->facts, partial.states[0], index);
  PUSH(planner->arena, &b->program->partials, partial);
}

// Stores what each part of the walk has accumulated, and builds the tensors that merge those.
typedef struct {
  const ResultBuilder *b;
  const Root *root;                                  // the source itself
  Expr *row_extents[MAX_AXES], *row_index[MAX_AXES]; // the source's, without its columns
  Expr *repair;                                      // NULL, or that of a part, in the body of a merge
  Map merged;                                        // a variable -> its value, over the source's axes
} Merge;

// A part of it, in the body of a merge.
static Expr *stored_part(Merge *m, const char *name, Expr *value, bool is_per_row) {
  Planner *planner = m->b->planner;
  const Tensor *tensor = m->root->tensor;
  Counter part = m->b->program->part;
  Expr *const *extents = is_per_row ? m->row_extents : tensor->extents;
  Buffer *buffer = buffer_of_parts(m->b, name, value->type, part.extent, tensor->rank, extents);
  Expr *index[MAX_AXES + 1] = {part.variable}, *read[MAX_AXES + 1] = {expr_axis(planner->pool, tensor->rank)};
  for (int d = 0; d < tensor->rank; d++) {
    index[d + 1] = is_per_row ? m->row_index[d] : m->root->index[d];
    read[d + 1] = expr_is(extents[d], 1) ? number(planner, 0) : expr_axis(planner->pool, d);
  }
  add_store(m->b, buffer, index, value, is_per_row);
  return expr_read(planner->pool, tensor_in(planner, buffer), 0, read);
}

static Expr *merged_parts(Merge *m, Combiner combiner, Expr *term, bool is_per_row) {
  Planner *planner = m->b->planner;
  const Tensor *source = m->root->tensor;
  Tensor merger = {.kind = TENSOR_REDUCE,
                   .location = source->location,
                   .type = term->type,
                   .rank = source->rank,
                   .inner_rank = 1,
                   .body = term,
                   .combiner = combiner};
  Expr *index[MAX_AXES];
  for (int d = 0; d < source->rank; d++) {
    merger.extents[d] = is_per_row ? m->row_extents[d] : source->extents[d];
    assert(merger.extents[d]);
    index[d] = expr_is(merger.extents[d], 1) ? number(planner, 0) : expr_axis(planner->pool, d);
  }
  merger.extents[source->rank] = m->b->program->part.extent;
  Tensor *added = add_tensor(planner, merger);
  map_put(&planner->over_parts, added, added);
  return expr_read(planner->pool, added, 0, index);
}

static void merge_variable(Merge *m, const char *name, Expr *variable, Combiner combiner, bool is_weighted,
                           bool is_per_row) {
  Expr *part = stored_part(m, name, variable, is_per_row);
  map_put(&m->merged, variable, merged_parts(m, combiner, is_weighted ? expr_mul(part, m->repair) : part, is_per_row));
}

static void merge_peaks(Merge *m, const Weighing *weighing) {
  Pool *pool = weighing->peak->pool;
  Expr *part = stored_part(m, "peak", weighing->peak, true), *peak = merged_parts(m, COMBINE_MAX, part, true);
  Expr *shift = expr_select(expr_equal(peak, expr_real(pool, TYPE_F32, -INFINITY)), expr_real(pool, TYPE_F32, 0), peak);
  m->repair = expr_unary(OP_EXP, expr_mul(expr_sub(part, shift), weighing->scale));
  map_put(&m->merged, weighing->peak, peak);
}

static void merge_row_results(Merge *m) {
  const ResultBuilder *b = m->b;
  EACH(result, b->contraction->source->chain->results) {
    Tensor *tensor = result->read->tensor;
    if (!is_needed_outside(b->needs, b->consumers, tensor)) continue;
    for (int field = 0; field < COUNT_OF(result->values) && result->values[field]; field++) {
      Sink sink = {.rank = m->root->tensor->rank,
                   .buffer = take_over_tensor(b->planner, tensor, field, has_other_readers(b, tensor)),
                   .value = expr_substitute(result->values[field], &m->merged),
                   .reason = "the parts of a row are merged first"};
      memcpy(sink.domain, m->row_extents, sizeof sink.domain);
      memcpy(sink.target, result->read->args, sizeof(Expr *) * (size_t)tensor->rank);
      add_sink(b->planner, sink);
    }
  }
}

static void add_parts(const ResultBuilder *b) {
  Planner *planner = b->planner;
  const TileProgram *program = b->program;
  const Contraction *c = b->contraction;
  Merge m = {b, c->roots.items, .merged = {.arena = planner->arena}};
  Tensor *tensor = m.root->tensor;
  for (int d = 0; d < tensor->rank; d++) {
    bool is_column = mentions(m.root->index[d], c->column.variable);
    m.row_extents[d] = is_column ? number(planner, 1) : on_sizes(planner, tensor->extents[d]);
    m.row_index[d] = is_column ? number(planner, 0) : m.root->index[d];
  }
  if (program->weighing.logit) merge_peaks(&m, &program->weighing);
  EACH(state, program->states) merge_variable(&m, "total", state->result, state->combiner, state->is_weighted, true);
  const TileProduct *product = program->sums.items;
  Expr *sum = program->fold ? program->total : product->results[0];
  merge_variable(&m, tensor->node.name ? tensor->node.name : "product", sum, COMBINE_SUM, product->is_weighted, false);
  if (program->folds_each_step) map_put(&m.merged, product->results[0], map_get(&m.merged, sum));

  Tensor whole = {.node = tensor->node,
                  .kind = TENSOR_MAP,
                  .location = tensor->location,
                  .type = tensor->type,
                  .rank = tensor->rank};
  memcpy(whole.extents, tensor->extents, sizeof whole.extents);
  whole.body = expr_substitute(c->source->finish, &m.merged);
  map_put(&planner->replaced, tensor, add_tensor(planner, whole));
  if (c->chain) merge_row_results(&m);
}

// What a chain finds on its way is stored too, where something else needs it.
static void add_row_results(const ResultBuilder *b) {
  EACH(result, b->contraction->chain->results) {
    Tensor *tensor = result->read->tensor;
    if (!is_needed_outside(b->needs, b->consumers, tensor)) continue;
    bool is_read = has_other_readers(b, tensor);
    for (int field = 0; field < COUNT_OF(result->values) && result->values[field]; field++)
      add_store(b, take_over_tensor(b->planner, tensor, field, is_read), result->read->args, result->values[field],
                true);
  }
}

void add_results(const ResultBuilder *b) {
  const TileProgram *program = b->program;
  if (!expr_is(program->part.extent, 1)) {
    add_parts(b);
    return;
  }
  EACH(each, b->contraction->roots) {
    Root root = *each;
    if (program->folds_each_step && !b->contraction->fold)
      root.value = replaced_in(root.value, program->sums.items[0].results[0], program->total);
    if (root.position) {
      add_partial(b, &root);
      continue;
    }
    Buffer *buffer = buffer_in_place(b, &root);
    if (!buffer) buffer = take_over_tensor(b->planner, root.tensor, 0, has_other_readers(b, root.tensor));
    add_store(b, buffer, root.index, root.value, false);
  }
  if (b->contraction->chain) add_row_results(b);
}
