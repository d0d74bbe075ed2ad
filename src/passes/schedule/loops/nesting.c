#include "passes/schedule/loops/nesting.h"

// The loops that one tensor depends on are all open where it is made, so the latest is the innermost.
static Expr *inner_of(Expr *a, Expr *b) { return !a || (b && b->var->id > a->var->id) ? b : a; }

Expr *mentioned_counter(const Tensor *tensor, bool only_extents) {
  Expr *counter = NULL;
  for (int d = 0; d < tensor->rank + tensor->inner_rank; d++)
    counter = inner_of(counter, innermost_counter(tensor->extents[d]));
  for (int d = 0; tensor->update && d < tensor->update->rank; d++)
    counter = inner_of(counter, innermost_counter(tensor->update->domain[d]));
  if (only_extents || !(tensor->update || tensor->body)) return counter;
  ExprList parts = definition_parts(tensor);
  EACH(part, parts) counter = is_counter(*part) ? inner_of(counter, *part) : counter;
  return counter;
}

Map find_counters(const Graph *graph) {
  Map counters = {.arena = pool_arena(graph->pool)};
  EACH(each, graph->tensors) {
    const Tensor *tensor = *each;
    Expr *counter = mentioned_counter(tensor, false);
    if (tensor->kind == TENSOR_STATE) {
      counter = tensor->counter;
    } else if (tensor->kind == TENSOR_FINAL || tensor->kind == TENSOR_RECURRENCE) {
      counter = loop_of(graph, tensor->state ? tensor->state->counter : tensor->counter)->outer;
    } else {
      TensorList operands = operands_of_tensor(tensor, &(Map){.arena = counters.arena});
      EACH(operand, operands) counter = inner_of(counter, map_get(&counters, *operand));
    }
    if (counter) map_put(&counters, tensor, counter);
  }
  return counters;
}

bool lies_in(const Graph *graph, const Expr *inner, const Expr *counter) {
  while (inner && inner != counter) inner = loop_of(graph, inner)->outer;
  return inner;
}

// The set of what `start` leads to along `edges`, which has a TensorList for each tensor.
static Map reached_from(Tensor *start, const Map *edges) {
  Map reached = {.arena = edges->arena};
  TensorList pending = {0};
  PUSH(reached.arena, &pending, start);
  while (pending.count) {
    Tensor *tensor = pending.items[--pending.count];
    if (map_get(&reached, tensor)) continue;
    map_put(&reached, tensor, tensor);
    EACH(other, *(TensorList *)map_get(edges, tensor)) PUSH(reached.arena, &pending, *other);
  }
  return reached;
}

void mark_cycles(const Graph *graph) {
  Arena *arena = pool_arena(graph->pool);
  Map operands = {.arena = arena}, readers = operands;
  EACH(tensor, graph->tensors) {
    TensorList own = operands_of_tensor(*tensor, &(Map){.arena = arena});
    // A repeated loop's cycle goes through memory.
    if ((*tensor)->kind == TENSOR_STATE) own.count = 0;
    map_put(&operands, *tensor, arena_copy(arena, &own, sizeof own));
    map_put(&readers, *tensor, NEW(arena, TensorList));
    (*tensor)->cycle = NULL;
  }
  EACH(tensor, graph->tensors) {
    EACH(operand, *(TensorList *)map_get(&operands, *tensor))
    PUSH(arena, (TensorList *)map_get(&readers, *operand), *tensor);
  }
  EACH(recurrence, graph->tensors) {
    if ((*recurrence)->kind != TENSOR_RECURRENCE || (*recurrence)->cycle) continue;
    Map feeds = reached_from(*recurrence, &operands), follows = reached_from(*recurrence, &readers);
    EACH(tensor, graph->tensors) {
      if (!map_get(&feeds, *tensor) || !map_get(&follows, *tensor)) continue;
      (*tensor)->cycle = *recurrence;
      (*tensor)->is_product = false; // no launch of its own can come between two steps
    }
  }
}
