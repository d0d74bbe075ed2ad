// Puts all that reads a scatter's rows in one launch, in which those rows come from memory once.
//
//   dtable = index_add(zeros(V, C), 0, ids.flatten(), dy.flatten(0, 1));  dplaces = dy.sum(0)
//
// The short runs of `dtable` and the pieces of its long ones go side by side, and a later launch writes the long runs'
// rows. `dplaces` takes the rows in another order, so no thread can serve both. But a slice of columns fits in L2: the
// launch takes the slices in turn, and each sink's share of one before the next.
//
//   columns   0 to 127    dplaces, pieces, short runs
//   columns 128 to 255    dplaces, pieces, short runs ...
//
// The same helps a scatter whose slots share their rows, as the experts of one token do.
#include "passes/graph_rewrite.h"
#include "passes/schedule/sort/chains.h"
#include "passes/schedule/sort/scatters.h"
#include "passes/schedule/sort/sort.h"

enum {
  SLICE_BYTES = 256, // of each row: shorter stretches cost more in memory than they spare
  FEWEST_SLICES = 4,
  KEPT_BYTES = 16 << 20, // that stay in L2 without any slices
  LONGEST_SUM = 256,     // rows that one thread adds
  ROWS_AT_ONCE = 8,
};

static bool is_plain_output(const Sink *sink) {
  const Buffer *buffer = sink->buffer;
  return !sink->task && buffer && buffer->param && !buffer->overwrites && !sink->condition && !sink->before &&
         sink->rank;
}

static Facts *facts_of(Planner *planner, const Sink *sink) {
  return facts_within(planner->variant.facts, sink->rank, sink->domain);
}

static void substitute_in(Sink *sink, Map *replacements) {
  sink->value = expr_substitute(sink->value, replacements);
  if (sink->condition) sink->condition = expr_substitute(sink->condition, replacements);
  for (int d = 0; d < sink->buffer->rank; d++) sink->target[d] = expr_substitute(sink->target[d], replacements);
}

// Leaves the sink its short runs. `read` is its read of the long runs' totals. False unless the key is one of its axes.
static bool write_long_runs_apart(Planner *planner, Sink *sink, const LongRuns *runs, Expr *read) {
  const Expr *piece = read->args[runs->along];
  Expr *is_long = piece->op == OP_SELECT ? piece->args[0] : NULL, *indices[MAX_RANK];
  if (!is_long || __builtin_popcount(axes_in(is_long)) != 1) return false;
  int axis = __builtin_ctz(axes_in(is_long));
  for (int d = 0; d < read->count; d++) {
    indices[d] = d == runs->along ? expr_axis(planner->pool, axis) : read->args[d];
    if (d != runs->along && axes_in(indices[d]) >> axis & 1) return false;
  }
  Facts *facts = facts_of(planner, sink);
  if (simplify_expr(facts, at_indices(runs->is_long, read->count, indices)) != simplify_expr(facts, is_long))
    return false;

  Sink late = *sink;
  Expr *key = at_indices(runs->key, read->count, indices);
  Map of_long = {.arena = planner->arena}, of_short = of_long;
  map_put(&of_long, is_long, expr_bool(planner->pool, true));
  map_put(&of_long, read, at_indices(runs->total, read->count, indices));
  map_put(&of_long, expr_axis(planner->pool, axis), key);
  substitute_in(&late, &of_long);
  late.condition = expr_and(at_indices(runs->is_first, read->count, indices), expr_less(key, sink->domain[axis]));
  late.domain[axis] = runs->pieces;
  late.reason = runs->of_pieces->reason;
  facts = facts_of(planner, &late);
  facts_assume(facts, late.condition);
  late.value = simplify_expr(facts, late.value);
  add_sink(planner, late);

  map_put(&of_short, is_long, expr_bool(planner->pool, false));
  substitute_in(sink, &of_short);
  sink->condition = expr_unary(OP_NOT, is_long);
  return true;
}

// Of the tensors in memory that `e` walks row by row along its last axis, the largest; or NULL.
static Tensor *source_of_rows(Planner *planner, Expr *e, int rank, Expr *const *extents, int last) {
  Expr *full = written_in_full(planner, facts_within(planner->variant.facts, rank, extents), e);
  ExprList reads = full ? reads_in(full) : (ExprList){0};
  Tensor *largest = NULL;
  EACH(each, reads) {
    const Expr *read = *each;
    if (!is_stored(planner, read->tensor)) return NULL;
    if (read->count < 2 || read->args[read->count - 1] != expr_axis(planner->pool, last)) continue;
    if (!largest || estimated_elements(planner, read->tensor) > estimated_elements(planner, largest))
      largest = read->tensor;
  }
  return largest;
}

// If the sink needs a short sum of the source's rows, and nothing else but loads, one thread now makes each.
static bool chain_sum_of_rows(Planner *planner, Sink *sink, const Tensor *source, Expr *columns) {
  if (!is_plain_output(sink) || on_sizes(planner, sink->domain[sink->rank - 1]) != columns) return false;
  Expr *value = written_in_full(planner, facts_of(planner, sink), sink->value), *sum = NULL;
  ExprList reads = value ? reads_in(value) : (ExprList){0};
  EACH(read, reads) {
    if (is_stored(planner, (*read)->tensor)) continue;
    if (sum) return false;
    sum = *read;
  }
  Tensor *tensor = sum ? sum->tensor : NULL;
  if (!tensor || tensor->kind != TENSOR_REDUCE || tensor->combiner != COMBINE_SUM || tensor->inner_rank != 1 ||
      tensor->counts_if || tensor->is_product || !tensor->rank || map_get(&planner->links, tensor) ||
      sum->args[sum->count - 1] != expr_axis(planner->pool, sink->rank - 1) ||
      source_of_rows(planner, tensor->body, tensor->rank + 1, tensor->extents, tensor->rank - 1) != source)
    return false;
  Expr *rows = tensor->extents[tensor->rank];
  if (!ask(planner, expr_with_int(OP_LE, rows, LONGEST_SUM))) return false;
  Span all = {expr_bool(planner->pool, true), number(planner, 0), rows, ROWS_AT_ONCE};
  Map chained = {.arena = planner->arena};
  map_put(&chained, sum, expr_read(planner->pool, add_chain(planner, *tensor, tensor->body, rows, all), 0, sum->args));
  sink->value = expr_substitute(value, &chained);
  return true;
}

// The first axis then walks all rows of one slice after another, and the second the columns of a slice.
static void take_in_slices(Planner *planner, Sink *sink, Expr *slices, int width) {
  Expr *rest = expr_axis(planner->pool, 0), *rows = number(planner, 1);
  Map axes = {.arena = planner->arena};
  for (int axis = sink->rank - 2; axis >= 0; axis--) {
    map_put(&axes, expr_axis(planner->pool, axis), expr_mod(rest, sink->domain[axis]));
    rest = expr_div(rest, sink->domain[axis]);
    rows = expr_mul(rows, sink->domain[axis]);
  }
  map_put(&axes, expr_axis(planner->pool, sink->rank - 1),
          expr_add(expr_with_int(OP_MUL, rest, width), expr_axis(planner->pool, 1)));
  substitute_in(sink, &axes);
  sink->rank = 2;
  sink->domain[0] = on_sizes(planner, expr_mul(rows, slices));
  sink->domain[1] = number(planner, width);
  sink->slices = slices;
}

static void share_slices(Planner *planner, Sink *of_short, const LongRuns *runs, const Expr *read) {
  const Update *update = runs->update;
  int last = update->rank - 1;
  if (planner->mode != MODE_VECTOR || planner->options->batch_invariant || update->key_axes >> last & 1 ||
      simplify_expr(facts_of(planner, of_short), read->args[last]) != expr_axis(planner->pool, of_short->rank - 1))
    return;
  Tensor *source = source_of_rows(planner, update->value, update->rank, update->domain, last);
  Expr *columns = on_sizes(planner, update->domain[last]), *elements = number(planner, 1);
  if (!source || on_sizes(planner, of_short->domain[of_short->rank - 1]) != columns) return;
  int bytes = type_bytes(exact_storage(read_in_order(planner, source, 0))), width = SLICE_BYTES / bytes;
  Expr *is_wide =
      expr_and(is_multiple(columns, width), expr_at_most(number(planner, (int64_t)FEWEST_SLICES * width), columns));
  if (!is_known(planner, is_wide) ||
      is_known(planner, expr_with_int(OP_LE, outer_volume(planner, source), KEPT_BYTES / bytes)))
    return;
  Expr *slices = on_sizes(planner, expr_with_int(OP_FLOOR_DIV, columns, width));
  for (int axis = 0; axis < update->rank; axis++) elements = expr_mul(elements, update->domain[axis]);
  bool are_shared = 2 * estimated_elements(planner, source) <= estimate(planner, elements);
  EACH(each, planner->sinks) {
    Sink *sink = *each;
    if (!chain_sum_of_rows(planner, sink, source, columns)) continue;
    take_in_slices(planner, sink, slices, width);
    sink->beside = runs->of_pieces;
    are_shared = true;
  }
  if (!are_shared) return;
  take_in_slices(planner, runs->of_pieces, slices, width);
  take_in_slices(planner, of_short, slices, width);
}

void share_passes_of_scatters(Planner *planner) {
  for (int i = 0, count = planner->sinks.count; i < count; i++) {
    Sink *sink = planner->sinks.items[i];
    ExprList reads = is_plain_output(sink) && !sink->slices ? reads_in(sink->value) : (ExprList){0};
    EACH(read, reads) {
      const LongRuns *runs = (*read)->tensor->kind == TENSOR_INPUT ? map_get(&planner->sorts, (*read)->tensor) : NULL;
      if (!runs) continue;
      if (write_long_runs_apart(planner, sink, runs, *read)) share_slices(planner, sink, runs, *read);
      break;
    }
  }
}
