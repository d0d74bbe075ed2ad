#include "passes/schedule/rewrite/reads.h"

enum { MOST_STEPS = 64 };

Expr *body_at(const Expr *read, int first_inner) {
  const Tensor *tensor = read->tensor;
  Map axes = {.arena = pool_arena(read->pool)};
  for (int d = 0; d < tensor->rank + tensor->inner_rank; d++)
    map_put(&axes, expr_axis(read->pool, d),
            d < tensor->rank ? read->args[d] : expr_axis(read->pool, first_inner + d - tensor->rank));
  return expr_substitute(tensor->body, &axes);
}

Expr *past_views(Expr *e) {
  while (reads_map(e) && e->tensor->body->op == OP_READ) e = body_at(e, 0);
  return e;
}

static bool has_no_sign(const Expr *e, int *steps) {
  if (++*steps > MOST_STEPS) return false;
  switch (e->op) {
  case OP_CONST: return !(e->real < 0);
  case OP_ABS:
  case OP_EXP:
  case OP_EXP2:
  case OP_SIGMOID:
  case OP_SQRT: return true;
  case OP_CONVERT:
    return e->args[0]->type == TYPE_BOOL || (type_is_float(e->args[0]->type) && has_no_sign(e->args[0], steps));
  case OP_SELECT: return has_no_sign(e->args[1], steps) && has_no_sign(e->args[2], steps);
  case OP_MAX: return has_no_sign(e->args[0], steps) || has_no_sign(e->args[1], steps);
  case OP_ADD:
  case OP_MUL:
  case OP_DIV:
    return (e->op == OP_MUL && e->args[0] == e->args[1]) ||
           (has_no_sign(e->args[0], steps) && has_no_sign(e->args[1], steps));
  case OP_READ:
    if (e->tensor->kind == TENSOR_REDUCE && e->tensor->combiner != COMBINE_SUM)
      return is_total_of_weights(e->tensor->combiner, e->field);
    return (reads_map(e) || e->tensor->kind == TENSOR_REDUCE) && has_no_sign(e->tensor->body, steps);
  default: return false;
  }
}

bool is_never_negative(const Expr *e) { return has_no_sign(e, &(int){0}); }

TensorList operands_in_step(Arena *arena, const Tensor *tensor) {
  Tensor acyclic = *tensor;
  acyclic.next = NULL;
  return operands_of_tensor(&acyclic, &(Map){.arena = arena});
}

void make_elementwise(Tensor *tensor, Expr *body) {
  tensor->kind = TENSOR_MAP;
  tensor->combiner = COMBINE_SUM;
  tensor->inner_rank = 0;
  tensor->is_product = false;
  tensor->body = body;
}

typedef struct {
  void (*visit)(void *context, Tensor *tensor);
  void *context;
  Map placed;
  TensorList order;
} Sorter;

static void place(Sorter *sorter, Tensor *tensor) {
  if (map_get(&sorter->placed, tensor)) return;
  map_put(&sorter->placed, tensor, tensor);
  if (sorter->visit) sorter->visit(sorter->context, tensor);
  TensorList operands = operands_in_step(sorter->placed.arena, tensor);
  EACH(operand, operands) place(sorter, *operand);
  PUSH(sorter->placed.arena, &sorter->order, tensor);
}

void restore_order(Graph *graph, void (*visit)(void *context, Tensor *tensor), void *context) {
  Arena *arena = pool_arena(graph->pool);
  Map needed = {.arena = arena}, seen = needed;
  Sorter sorter = {visit, context, needed, {0}};
  TensorList pending = {0}, kept = {0};
  EACH(tensor, graph->tensors) place(&sorter, *tensor);
  EACH(output, graph->outputs) PUSH(arena, &pending, output->value);
  while (pending.count) {
    Tensor *tensor = pending.items[--pending.count];
    if (map_get(&needed, tensor)) continue;
    map_put(&needed, tensor, tensor);
    TensorList operands = operands_of_tensor(tensor, &seen);
    EACH(operand, operands) PUSH(arena, &pending, *operand);
  }
  EACH(tensor, sorter.order) if (map_get(&needed, *tensor)) PUSH(arena, &kept, *tensor);
  graph->tensors = kept;
}
