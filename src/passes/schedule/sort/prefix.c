// Finds how many of a sort's first results the fusion reads, so that `argsort(x)[:, :50]` is selected as a `topk` is.
#include "passes/graph_rewrite.h"
#include "passes/schedule/sort/sort.h"

typedef struct {
  Planner *planner;
  const Tensor *sort;
  Map passing;  // the sort, and the elementwise tensors that read one of these
  int64_t last; // the last place that is read, so far
} Demand;

static bool reads_results(const Demand *demand, const Tensor *tensor) {
  TensorList operands = operands_of_tensor(tensor, &(Map){.arena = demand->planner->arena});
  EACH(operand, operands) {
    if (map_get(&demand->passing, *operand)) return true;
  }
  return false;
}

// Notes what a tensor reads that is computed whole.
static void note_reader(Demand *demand, const Tensor *reader) {
  Facts *facts = facts_within(demand->planner->variant.facts, reader->rank + reader->inner_rank, reader->extents);
  bool is_only_body =
      reader->body && !reader->update && !reader->counts_if && !reader->factor && reader != demand->sort;
  Expr *body = is_only_body ? written_in_full(demand->planner, facts, reader->body) : NULL;
  if (!body) demand->last = INT64_MAX;
  ExprList reads = body ? reads_in(body) : (ExprList){0};
  EACH(each, reads) {
    const Expr *read = *each;
    if (!map_get(&demand->passing, read->tensor)) continue;
    int64_t last = read->tensor == demand->sort ? facts_interval(facts, read->args[read->count - 1]).high : INT64_MAX;
    if (last > demand->last) demand->last = last;
  }
}

Expr *results_read(Planner *planner, Tensor *sort) {
  Expr *count = on_sizes(planner, sort->extents[sort->rank - 1]);
  Demand demand = {planner, sort, {.arena = planner->arena}, -1};
  map_put(&demand.passing, sort, sort);
  bool is_past_sort = false;
  EACH(each, planner->graph->tensors) {
    Tensor *tensor = *each;
    if (demand.last >= MOST_SELECTED) return count;
    // A loop's state comes before what it becomes.
    if (tensor->next) return count;
    is_past_sort |= tensor == sort;
    if (!is_past_sort || !reads_results(&demand, tensor)) continue;
    if (tensor->kind == TENSOR_MAP && tensor->cut != CUT_ALWAYS)
      map_put(&demand.passing, tensor, tensor);
    else
      note_reader(&demand, tensor);
  }
  EACH(output, planner->graph->outputs) {
    if (map_get(&demand.passing, output->value)) note_reader(&demand, output->value);
  }
  // The sort of a scatter's indices has no readers in the graph.
  bool is_cut_short = demand.last >= 0 && demand.last < MOST_SELECTED;
  return is_cut_short ? on_sizes(planner, expr_with_int(OP_MIN, count, demand.last + 1)) : count;
}
