// Fuses a scatter with the one output that follows it.
//
//   y = relu(index_add(zeros(V, C), 0, targets, messages) / degree[:, None])
//
// The thread that has combined an element's run goes on to compute `y`, and the scattered tensor is never stored.
#include "passes/graph_rewrite.h"
#include "passes/schedule/sort/scatters.h"
#include "passes/schedule/sort/sort.h"

static void note_reader(Planner *planner, Map *readers, const Tensor *tensor, const void *reader) {
  const void *known = map_get(readers, tensor);
  map_put(readers, tensor, !known || known == reader ? (void *)reader : planner);
}

// For each tensor, the one output that needs it, and through elementwise tensors alone; or else the planner.
static Map sole_readers(Planner *planner) {
  Map readers = {.arena = planner->arena};
  EACH(output, planner->graph->outputs) note_reader(planner, &readers, output->value, output->param);
  EACH(tensor, planner->graph->tensors) {
    if ((*tensor)->next) note_reader(planner, &readers, (*tensor)->next, planner);
  }
  for (int i = planner->graph->tensors.count - 1; i >= 0; i--) {
    const Tensor *tensor = planner->graph->tensors.items[i];
    const void *reader =
        tensor->kind == TENSOR_MAP && !is_stored(planner, tensor) ? map_get(&readers, tensor) : planner;
    TensorList operands = operands_of_tensor(tensor, &(Map){.arena = planner->arena});
    EACH(operand, operands) note_reader(planner, &readers, *operand, reader);
  }
  return readers;
}

// Whether the sink takes each of the tensor's elements at most about once, and by this read alone.
static bool reads_once(Planner *planner, const Sink *sink, const ExprList *reads, Expr *read) {
  EACH(other, *reads) {
    if ((*other)->tensor == read->tensor && *other != read) return false;
  }
  Expr *elements = number(planner, 1);
  for (int axis = 0; axis < sink->rank; axis++) {
    if (!(axes_in(read) >> axis & 1) && !expr_is(on_sizes(planner, sink->domain[axis]), 1)) return false;
    elements = expr_mul(elements, sink->domain[axis]);
  }
  return reads_in(read).count == 1 && is_known(planner, expr_at_most(elements, outer_volume(planner, read->tensor)));
}

static void inline_scatters(Planner *planner, const Map *readers, Sink *sink) {
  Expr *value = written_in_full(planner, facts_within(planner->variant.facts, sink->rank, sink->domain), sink->value);
  if (!value) return;
  ExprList reads = reads_in(value);
  // A region that walks runs can reduce nothing else.
  EACH(read, reads) {
    if (!is_stored(planner, (*read)->tensor)) return;
  }
  Map elements = {.arena = planner->arena};
  bool walks_runs = false;
  EACH(each, reads) {
    Expr *read = *each;
    const Tensor *tensor = read->tensor;
    if (!tensor->update || !tensor->update->collision || map_get(readers, tensor) != sink->buffer->param ||
        map_get(&planner->stored, tensor) || (walks_runs && combines_runs(tensor)) ||
        !reads_once(planner, sink, &reads, read))
      continue;
    Expr *element = element_after_scatter(planner, tensor);
    if (!element) continue;
    walks_runs |= combines_runs(tensor);
    map_put(&elements, read, at_indices(element, read->count, read->args));
  }
  if (elements.count) sink->value = expr_substitute(value, &elements);
}

void fuse_after_scatters(Planner *planner) {
  Map readers = sole_readers(planner);
  for (int i = 0, count = planner->sinks.count; i < count; i++) {
    Sink *sink = planner->sinks.items[i];
    bool is_plain = !sink->task && sink->buffer && sink->buffer->param && !sink->condition;
    const Tensor *output = is_plain && sink->value->op == OP_READ ? sink->value->tensor : NULL;
    if (output && output->kind == TENSOR_MAP && map_get(&readers, output) == sink->buffer->param)
      inline_scatters(planner, &readers, sink);
  }
}
