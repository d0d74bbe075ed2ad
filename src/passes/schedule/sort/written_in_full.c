// Looks through elementwise tensors and views to what an expression reads, without cutting the fusion anywhere.
#include "passes/schedule/sort/sort.h"

enum {
  MOST_WRITTEN_OUT = 256,
  MOST_READS = 16,
  MOST_CUTS = 3, // reductions that a task would need in memory, where a region could share a pass between them
};

typedef struct {
  Planner *planner;
  Facts *facts;
  Map done;
  int tensors;
} Writer;

static Expr *write_out(Writer *writer, Expr *e) {
  if (e->on_host || e->op == OP_VAR || writer->tensors > MOST_WRITTEN_OUT) return e;
  Expr *result = map_get(&writer->done, e);
  if (result) return result;
  Expr **args = NEW_ARRAY(writer->planner->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = write_out(writer, e->args[i]);
  result = expr_rebuild(e, e->count, args);
  const Tensor *tensor = e->op == OP_READ ? e->tensor : NULL;
  bool is_elementwise = tensor && (tensor->kind == TENSOR_MAP || tensor->kind == TENSOR_UPDATE);
  if (is_elementwise && tensor->cut != CUT_FIRST && !is_stored(writer->planner, tensor)) {
    writer->tensors++;
    result = write_out(writer, simplify_expr(writer->facts, at_indices(tensor->body, e->count, args)));
  }
  map_put(&writer->done, e, result);
  return result;
}

ExprList reads_in(Expr *e) {
  ExprList parts = expr_parts(e), reads = {0};
  EACH(part, parts) {
    if ((*part)->op == OP_READ) PUSH(pool_arena(e->pool), &reads, *part);
  }
  return reads;
}

Expr *written_in_full(Planner *planner, Facts *facts, Expr *e) {
  Writer writer = {planner, facts, {.arena = planner->arena}, 0};
  e = write_out(&writer, e);
  ExprList reads = reads_in(e);
  Map cuts = {.arena = planner->arena};
  EACH(read, reads) {
    if (!is_stored(planner, (*read)->tensor)) map_put(&cuts, (*read)->tensor, *read);
  }
  bool is_long = writer.tensors > MOST_WRITTEN_OUT || reads.count > MOST_READS || cuts.count > MOST_CUTS;
  return is_long ? NULL : simplify_expr(facts, e);
}

Expr *loaded_in_task(Planner *planner, Facts *facts, Expr *e, BufferList *loaded) {
  Expr *full = written_in_full(planner, facts, e);
  ExprList reads = reads_in(full ? full : e);
  EACH(read, reads) {
    Tensor *tensor = (*read)->tensor;
    if (tensor->cut != CUT_FIRST || is_stored(planner, tensor)) continue;
    store_tensor(planner, tensor, arena_printf(planner->arena, "a sort needs %s", describe_tensor(planner, tensor)));
  }
  return inlined_to_loads(planner, facts, e, loaded);
}

Expr *fastest_index(Planner *planner, int rank, Expr *const *indices, Expr *const *extents) {
  while (rank > 1 && expr_is(on_sizes(planner, extents[rank - 1]), 1)) rank--;
  return rank ? indices[rank - 1] : number(planner, 0);
}

bool reads_across(Planner *planner, Expr *e, int axis) {
  ExprList reads = reads_in(e);
  bool is_across = false;
  EACH(each, reads) {
    Expr *read = *each;
    unsigned fastest = axes_in(fastest_index(planner, read->count, read->args, read->tensor->extents));
    if (fastest >> axis & 1) return false;
    is_across |= fastest && axes_in(read) >> axis & 1;
  }
  return is_across;
}
