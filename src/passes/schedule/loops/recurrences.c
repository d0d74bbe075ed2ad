#include "passes/schedule/loops/recurrences.h"

Expr *read_at(Planner *planner, Tensor *tensor, int count, Expr *const *leading, int first_axis) {
  Expr *indices[MAX_AXES];
  for (int d = 0; d < tensor->rank; d++)
    indices[d] = d < count ? leading[d] : expr_axis(planner->pool, first_axis + d - count);
  return expr_read(planner->pool, tensor, 0, indices);
}

Tensor like_state(const Tensor *state, const char *name, int count, Expr *const *leading, Expr *body) {
  Tensor tensor = {
      .node.name = name, .kind = TENSOR_MAP, .location = state->location, .type = state->type, .body = body};
  for (int d = 0; d < count; d++) tensor.extents[tensor.rank++] = leading[d];
  for (int d = 1; d < state->rank; d++) tensor.extents[tensor.rank++] = state->extents[d];
  return tensor;
}

Tensor *new_tensor(Planner *planner, Tensor tensor) {
  tensor.node.id = pool_next_id(planner->pool);
  return arena_copy(planner->arena, &tensor, sizeof tensor);
}

Tensor *add_recurrence(Planner *planner, const Tensor *state, Tensor recurrence) {
  recurrence.kind = TENSOR_RECURRENCE;
  recurrence.counter = state->counter;
  recurrence.extents[0] = expr_with_int(OP_ADD, recurrence.extents[0], 1);
  return new_tensor(planner, recurrence);
}

Tensor *add_stored(Planner *planner, Tensor tensor) {
  tensor.cut = CUT_ALWAYS;
  tensor.leaves_loop = true;
  return new_tensor(planner, tensor);
}

bool is_last_of(Planner *planner, const Tensor *state, const Tensor *tensor) {
  const Expr *read = tensor->leaves_loop && !tensor->update ? tensor->body : NULL;
  return read && read->op == OP_READ && read->tensor == state &&
         is_known(planner, expr_equal(read->args[0], steps_of(state)));
}

void replace_state(Planner *planner, const Graph *graph, Map *given, const Tensor *state, Expr *body, Expr *last) {
  Tensor steps = like_state(state, state->node.name, 1, state->extents, body);
  map_put(given, state, arena_copy(planner->arena, &steps, sizeof steps));
  EACH(tensor, graph->tensors) {
    if (!is_last_of(planner, state, *tensor)) continue;
    Tensor final = **tensor;
    final.body = at_indices(last, state->rank - 1, final.body->args + 1);
    map_put(given, *tensor, arena_copy(planner->arena, &final, sizeof final));
  }
}
