#include "passes/schedule/fuse/tasks.h"

#include "passes/schedule/fuse/layers.h"

Expr *at_indices(Expr *e, int count, Expr *const *indices) {
  Map replacements = {.arena = pool_arena(e->pool)};
  for (int axis = 0; axis < count; axis++) map_put(&replacements, expr_axis(e->pool, axis), indices[axis]);
  return expr_substitute(e, &replacements);
}

Expr *buffer_offset(Facts *facts, const Buffer *buffer, Expr *const *indices) {
  Expr *offset = expr_index(facts_pool(facts), 0);
  for (int d = 0; d < buffer->rank; d++) offset = expr_add(offset, expr_mul(indices[d], buffer->strides[d]));
  return simplify_expr(facts, offset);
}

Expr *is_within(Facts *facts, int rank, Expr *const *indices, Expr *const *extents) {
  Expr *condition = expr_bool(facts_pool(facts), true);
  for (int d = 0; d < rank; d++) {
    condition = expr_and(condition, expr_at_most(expr_index(condition->pool, 0), indices[d]));
    condition = expr_and(condition, expr_less(indices[d], extents[d]));
  }
  return simplify_expr(facts, condition);
}

typedef struct {
  Planner *planner;
  Facts *facts;
  BufferList *reads;
  Map done;
} Loader;

static Expr *load_of(Loader *loader, Expr *read) {
  Planner *planner = loader->planner;
  if (!is_stored(planner, read->tensor))
    store_tensor(
        planner, read->tensor,
        arena_printf(planner->arena, "the next kernel reads %s from memory", describe_tensor(planner, read->tensor)));
  Buffer *buffer = buffer_holding(planner, read->tensor, read->field);
  int place = 0;
  while (place < loader->reads->count && loader->reads->items[place] != buffer) place++;
  if (place == loader->reads->count) PUSH(planner->arena, loader->reads, buffer);
  Expr **indices = arena_copy(planner->arena, read->args, sizeof(Expr *) * (size_t)read->count);
  Buffer *layer = read->count ? layer_holding(planner, buffer, indices[0]) : NULL;
  if (layer) buffer = layer, indices[0] = number(planner, 0);
  Expr *operands[] = {buffer_offset(loader->facts, buffer, indices),
                      is_within(loader->facts, buffer->rank, indices, buffer->shape)};
  return expr_intern(read->pool,
                     (Expr){.op = OP_LOAD, .type = read->type, .node = &buffer->node, .count = 2, .args = operands});
}

static Expr *inlined(Loader *loader, Expr *e) {
  if (e->on_host || e->op == OP_VAR) return e;
  Expr *result = map_get(&loader->done, e);
  if (result) return result;
  Tensor *tensor = e->op == OP_READ ? e->tensor : NULL,
         *other = tensor ? map_get(&loader->planner->replaced, tensor) : NULL;
  bool is_elementwise = tensor && (tensor->kind == TENSOR_MAP || tensor->kind == TENSOR_UPDATE);
  if (other && !is_stored(loader->planner, tensor)) {
    result = inlined(loader, expr_read(e->pool, other, e->field, e->args));
  } else if (is_elementwise && !is_stored(loader->planner, tensor)) {
    result = inlined(loader, simplify_expr(loader->facts, at_indices(tensor->body, e->count, e->args)));
  } else {
    Expr **args = NEW_ARRAY(loader->planner->arena, Expr *, e->count);
    for (int i = 0; i < e->count; i++) args[i] = inlined(loader, e->args[i]);
    result = expr_rebuild(e, e->count, args);
    if (tensor) result = load_of(loader, result);
  }
  map_put(&loader->done, e, result);
  return result;
}

Expr *inlined_to_loads(Planner *planner, Facts *facts, Expr *e, BufferList *reads) {
  Loader loader = {planner, facts, reads, {.arena = planner->arena}};
  return simplify_expr(facts, inlined(&loader, simplify_expr(facts, e)));
}

// The sink that only copies the field to a new, contiguous output; or NULL.
static Sink *copying_sink(Planner *planner, Tensor *tensor, int field) {
  EACH(each, planner->sinks) {
    Sink *sink = *each;
    const Buffer *buffer = sink->buffer;
    if (!buffer || !buffer->param || buffer->overwrites || !buffer->elements || sink->condition) continue;
    EACH(output, planner->graph->outputs) {
      bool is_whole = output->param == buffer->param && output->value == tensor;
      if (is_whole && sink->value == read_in_order(planner, tensor, field)) return sink;
    }
  }
  return NULL;
}

Buffer *take_over_tensor(Planner *planner, Tensor *tensor, int field, bool has_other_readers) {
  Buffer *const *fields = map_get(&planner->stored, tensor);
  Buffer *buffer = fields ? fields[field] : NULL;
  Type storage = exact_storage(read_in_order(planner, tensor, field));
  const Sink *copy = buffer ? NULL : copying_sink(planner, tensor, field);
  if (copy && (!has_other_readers || copy->buffer->storage == storage)) buffer = copy->buffer;
  if (!buffer) buffer = workspace_buffer(planner, tensor->node.name, storage, tensor->rank, tensor->extents);
  for (int i = planner->sinks.count - 1; i >= 0; i--)
    if (planner->sinks.items[i]->buffer == buffer) remove_sink(planner, planner->sinks.items[i]);
  hold_tensor(planner, tensor, field, buffer);
  return buffer;
}

Sink *add_task(Planner *planner, Task task, const char *reason) {
  // An output comes first, since sinks are kept for the outputs that they write.
  Buffer *first = task.writes.items[0];
  EACH(buffer, task.writes) first = (*buffer)->param ? *buffer : first;
  // It has no expressions to stage, and overwrites nothing that others read.
  Sink sink = {.buffer = first, .is_staged = true, .reason = reason};
  sink.task = arena_copy(planner->arena, &task, sizeof task);
  return add_sink(planner, sink);
}
