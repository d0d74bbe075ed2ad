#include "ir/graph.h"

static void add_root(ExprList *roots, Expr *e) {
  if (e) PUSH(pool_arena(e->pool), roots, e);
}

static ExprList roots_of_definition(const Tensor *tensor) {
  ExprList roots = {0};
  add_root(&roots, tensor->body);
  add_root(&roots, tensor->counts_if);
  add_root(&roots, tensor->factor);
  if (tensor->kind == TENSOR_RECURRENCE && tensor->body && tensor->next) {
    Expr *axes[MAX_AXES];
    for (int d = 0; d < tensor->rank; d++) axes[d] = expr_axis(tensor->body->pool, d);
    add_root(&roots, expr_read(tensor->body->pool, tensor->next, 0, axes));
  }
  const Update *update = tensor->update;
  if (!update) return roots;
  add_root(&roots, update->value);
  for (int d = 0; d < tensor->rank; d++) add_root(&roots, update->target[d]);
  for (int i = 0; i < update->key_count; i++) add_root(&roots, update->keys[i]);
  add_root(&roots, update->in_range);
  return roots;
}

ExprList definition_parts(const Tensor *tensor) {
  ExprList roots = roots_of_definition(tensor);
  return expr_parts_of(&roots);
}

void collect_definition(const Tensor *tensor, Map *seen, ExprList *found) {
  ExprList roots = roots_of_definition(tensor);
  EACH(root, roots) expr_collect(*root, seen, found);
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
