#include "ir/graph.h"

void collect_definition(const Tensor *tensor, Map *seen, ExprList *found) {
  if (tensor->body) expr_collect(tensor->body, seen, found);
  if (tensor->counts_if) expr_collect(tensor->counts_if, seen, found);
  const Update *update = tensor->update;
  if (!update) return;
  expr_collect(update->value, seen, found);
  for (int d = 0; d < tensor->rank; d++) expr_collect(update->target[d], seen, found);
  for (int i = 0; i < update->key_count; i++) expr_collect(update->keys[i], seen, found);
  if (update->in_range) expr_collect(update->in_range, seen, found);
}

unsigned axes_in(Expr *e) {
  unsigned axes = 0;
  ExprList parts = expr_parts(e);
  EACH(part, parts) axes |= (*part)->op == OP_VAR && (*part)->var->kind == VAR_AXIS ? 1U << (*part)->var->dimension : 0;
  return axes;
}
