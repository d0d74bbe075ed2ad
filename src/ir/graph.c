#include "ir/graph.h"

void collect_definition(const Tensor *tensor, Map *seen, ExprList *found) {
  if (tensor->body) expr_collect(tensor->body, seen, found);
  if (tensor->counts_if) expr_collect(tensor->counts_if, seen, found);
  if (tensor->factor) expr_collect(tensor->factor, seen, found);
  if (tensor->kind == TENSOR_RECURRENCE && tensor->body && tensor->next) {
    Expr *axes[MAX_AXES];
    for (int d = 0; d < tensor->rank; d++) axes[d] = expr_axis(tensor->body->pool, d);
    expr_collect(expr_read(tensor->body->pool, tensor->next, 0, axes), seen, found);
  }
  const Update *update = tensor->update;
  if (!update) return;
  expr_collect(update->value, seen, found);
  for (int d = 0; d < tensor->rank; d++) expr_collect(update->target[d], seen, found);
  for (int i = 0; i < update->key_count; i++) expr_collect(update->keys[i], seen, found);
  if (update->in_range) expr_collect(update->in_range, seen, found);
}

TensorList operands_of_tensor(const Tensor *tensor, Map *seen) {
  TensorList operands = {0};
  ExprList parts = {0};
  collect_definition(tensor, seen, &parts);
  EACH(part, parts) {
    if ((*part)->op == OP_READ) PUSH(seen->arena, &operands, (*part)->tensor);
  }
  Tensor *others[] = {tensor->update ? tensor->update->base : NULL, tensor->state, tensor->initial, tensor->next};
  for (int i = 0; i < COUNT_OF(others); i++)
    if (others[i]) PUSH(seen->arena, &operands, others[i]);
  return operands;
}

Expr *innermost_counter(Expr *e) {
  Expr *counter = NULL;
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if (is_counter(*part) && (!counter || (*part)->var->id > counter->var->id)) counter = *part;
  }
  return counter;
}

const CountedLoop *loop_of(const Graph *graph, const Expr *counter) {
  const CountedLoop *loop = graph->loops.items;
  while (loop->counter != counter) loop++;
  return loop;
}

unsigned axes_in(Expr *e) {
  unsigned axes = 0;
  ExprList parts = expr_parts(e);
  EACH(part, parts) axes |= (*part)->op == OP_VAR && (*part)->var->kind == VAR_AXIS ? 1U << (*part)->var->dimension : 0;
  return axes;
}
