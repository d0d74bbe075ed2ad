// Plans a sort of which only the first k results are wanted. A block for each row keeps a shortlist.
//
// A long row is first cut into stretches, and a region finds the peak of each: the value that would come first. The
// row's first k lie in the stretches with the first k peaks, so the block reads only those again.
//
//   best = topk(x, 50) - logsumexp(x)     launch 1: for each 128 elements, their peak and the state of the logsumexp
//                                         launch 2: merges 1,002 states, selects 50 peaks, and then 50 of 6,400
#include <string.h>

#include "passes/schedule/sort/sort.h"

enum {
  LONGEST_SORTED_ROW = 1024, // that is sorted whole however few results are wanted
  LONGEST_DIRECT_ROW = 16384,
  SHORTEST_STRETCH = 32,
  LONGEST_STRETCH = 8192,
  USUAL_LENGTH = 1 << 17, // of a vocabulary
  USUAL_COUNT = 128,      // where it comes at launch
  FEWEST_THREADS = 256,
  BUSY_THREADS = 1536, // that an SM needs, since they wait at barriers so often
  SHORTLIST_BYTES = 32768,
};

static int64_t usual_count(Planner *planner, const Sort *sort) {
  int64_t most = facts_interval(planner->variant.facts, sort->count).high;
  return most < MOST_SELECTED || expr_is_const(sort->count) ? most : USUAL_COUNT;
}

// The peaks, and the states beside them, should be about as many bytes as the stretches that are read again.
static int stretch_for(Planner *planner, const Sort *sort) {
  Interval length = facts_interval(planner->variant.facts, sort->length);
  int64_t elements = length.high < USUAL_LENGTH ? length.high : length.low > USUAL_LENGTH ? length.low : USUAL_LENGTH;
  int64_t count = usual_count(planner, sort);
  int stretch = SHORTEST_STRETCH;
  while (stretch < LONGEST_STRETCH && count * stretch * stretch < 2 * elements) stretch *= 2;
  return stretch;
}

static bool has_narrow_positions(Planner *planner, const Sort *sort) {
  return assume(planner, expr_with_int(OP_LE, sort->length, INT64_C(1) << SORTED_ROW_BITS));
}

bool chooses_selection(Planner *planner, Sort *sort) {
  // The front end lets a row be too long for a radix sort only where its count is a constant.
  bool may_be_huge = !is_known(planner, expr_with_int(OP_LE, sort->length, INT64_C(1) << SORTED_ROW_BITS));
  if (sort->count == sort->length && !may_be_huge) return false;
  if (!ask(planner, expr_with_int(OP_LE, sort->count, MOST_SELECTED))) return false;
  if (ask(planner, expr_with_int(OP_LE, sort->length, LONGEST_SORTED_ROW))) return false;
  int stretch = stretch_for(planner, sort);
  Expr *shortest = expr_with_int(OP_MAX, expr_with_int(OP_MUL, sort->count, 2L * stretch), LONGEST_DIRECT_ROW);
  if (sort->tensor->rank < MAX_RANK && has_narrow_positions(planner, sort) &&
      ask(planner, expr_less(shortest, sort->length)))
    sort->stretch = stretch;
  return true;
}

// `e` is over the rows' axes and then the position. The result has the stretch and the place in it instead.
static Expr *within_stretch(Planner *planner, const Sort *sort, Expr *e) {
  int rank = sort->tensor->rank;
  Expr *indices[MAX_RANK];
  for (int d = 0; d < rank; d++) indices[d] = expr_axis(planner->pool, d);
  indices[rank - 1] = expr_add(expr_with_int(OP_MUL, indices[rank - 1], sort->stretch), expr_axis(planner->pool, rank));
  return at_indices(e, rank, indices);
}

// The same, with each read through a view whose axes those are. Reductions share a pass if they read one such view.
static Expr *through_stretched_views(Planner *planner, Sort *sort, Expr *e) {
  Expr *full = written_in_full(planner, planner->variant.facts, e);
  if (!full) return within_stretch(planner, sort, e);
  int rank = sort->tensor->rank;
  Map views = {.arena = planner->arena};
  ExprList reads = reads_in(full);
  EACH(read, reads) {
    if (!(axes_in(*read) >> (rank - 1) & 1) || (*read)->tensor->kind == TENSOR_REDUCE) continue;
    Expr *stretched = within_stretch(planner, sort, *read);
    if (!map_get(&sort->stretched, *read)) {
      Tensor view = {.kind = TENSOR_MAP,
                     .location = sort->tensor->location,
                     .type = (*read)->type,
                     .rank = rank + 1,
                     .body = stretched};
      memcpy(view.extents, sort->tensor->extents, sizeof view.extents);
      view.extents[rank - 1] = sort->stretches;
      view.extents[rank] = number(planner, sort->stretch);
      map_put(&sort->stretched, *read, add_tensor(planner, view));
    }
    map_put(&views, stretched, read_in_order(planner, map_get(&sort->stretched, *read), 0));
  }
  return expr_substitute(within_stretch(planner, sort, full), &views);
}

// The reduction of each stretch. `element` and `counts` are over the axes of `rows`, and then the position.
static Tensor *reduced_by_stretch(Planner *planner, Sort *sort, Tensor rows, Expr *element, Expr *counts) {
  Expr *is_inside = expr_less(expr_axis(planner->pool, rows.rank), sort->length);
  rows.body = through_stretched_views(planner, sort, element);
  rows.counts_if = within_stretch(planner, sort, counts ? expr_and(is_inside, counts) : is_inside);
  rows.extents[rows.rank++] = sort->stretches;
  rows.extents[rows.rank] = number(planner, sort->stretch);
  rows.kind = TENSOR_REDUCE;
  rows.inner_rank = 1;
  Tensor *added = add_tensor(planner, rows);
  store_tensor(
      planner, added,
      arena_printf(planner->arena, "%s is selected from its best stretches", describe_tensor(planner, sort->tensor)));
  return added;
}

// Turns a float's bits into an integer that is ordered as the float is, and back.
static Expr *flip_negatives(Expr *bits) {
  Expr *magnitude = expr_integer(bits->pool, bits->type, bits->type == TYPE_I64 ? INT64_MAX : INT32_MAX);
  return expr_select(expr_with_int(OP_LT, bits, 0), expr_binary(OP_BIT_XOR, bits, magnitude), bits);
}

static Expr *peak_of_stretch(Planner *planner, Sort *sort) {
  const Tensor *tensor = sort->tensor;
  Expr *element = along_last_axis(planner, tensor);
  // A minimum of floats would pass NaN on, which here comes last.
  bool falls = tensor->combiner == COMBINE_ARGMAX, compares_bits = !falls && type_is_float(tensor->type);
  if (compares_bits) {
    Expr *bits = expr_bits(OP_TO_BITS, element, tensor->type);
    Expr *of_nan = expr_integer(planner->pool, bits->type, bits->type == TYPE_I64 ? INT64_MAX : INT32_MAX);
    element = expr_select(expr_unary(OP_IS_NAN, element), of_nan, flip_negatives(bits));
  }
  Tensor rows = {.node.name = "peaks",
                 .location = tensor->location,
                 .type = element->type,
                 .rank = tensor->rank - 1,
                 .combiner = falls ? COMBINE_MAX : COMBINE_MIN};
  memcpy(rows.extents, tensor->extents, sizeof rows.extents);
  Expr *peak =
      key_at_variables(sort, read_in_order(planner, reduced_by_stretch(planner, sort, rows, element, NULL), 0));
  return compares_bits ? expr_bits(OP_FROM_BITS, flip_negatives(peak), tensor->type) : peak;
}

// What is known where `position` stays below `length`, as when it counts stretches.
static Facts *facts_along(const Sort *sort, Expr *length) {
  Facts *facts = facts_copy(sort->facts);
  facts_assume(facts, expr_less(sort->position, length));
  return facts;
}

// With twice as many threads as results, the first limit lets few entries pass.
static int threads_for(Planner *planner, const Sort *sort) {
  int threads = FEWEST_THREADS;
  while (threads < MOST_SELECTED && threads < 2 * usual_count(planner, sort)) threads *= 2;
  return threads;
}

void plan_selection(Planner *planner, Sort *sort) {
  SortStep step = {
      .sort = sort, .rows = sort->rows, .entry = entry_format(sort, has_narrow_positions(planner, sort) ? 8 : 16)};
  Task task = {.kind = TASK_SELECT,
               .name = sort->stretch ? "select_from_stretches" : "select",
               .summary = sort->stretch ? "a block per row selects stretches by their peaks, and then from those"
                                        : "a block per row keeps a shortlist of its first values",
               .blocks = expr_select(expr_less(number(planner, 0), sort->count), sort->rows, number(planner, 0)),
               .threads = threads_for(planner, sort)};
  task.min_blocks = task.threads > FEWEST_THREADS ? BUSY_THREADS / task.threads : 0;
  step.held = SHORTLIST_BYTES / 2 / step.entry.bytes / task.threads;
  EACH(buffer, sort->key_reads) PUSH(planner->arena, &task.reads, *buffer);
  Expr *read = sort->length;
  if (sort->stretch) {
    sort->stretches = on_sizes(planner, expr_ceil_div(sort->length, number(planner, sort->stretch)));
    Expr *peak = peak_of_stretch(planner, sort);
    sort->peak = loaded_in_task(planner, facts_along(sort, sort->stretches), peak, &task.reads);
    read = expr_add(sort->stretches, expr_with_int(OP_MUL, sort->count, sort->stretch));
  }
  task.bytes_moved = expr_with_int(OP_MUL, expr_mul(sort->rows, read), type_bytes(step.entry.stored));
  add_finisher(planner, sort, task, step,
               arena_printf(planner->arena, "%s is selected", describe_tensor(planner, sort->tensor)));
}

// Whether its results are its state, so that those of stretches can be merged.
static bool merges_results(Combiner combiner) { return combiner <= COMBINE_MIN || combiner == COMBINE_SOFTMAX; }

static bool runs_along_rows(Planner *planner, const Sort *sort, const Expr *read) {
  const Tensor *tensor = read->tensor;
  if (tensor->kind != TENSOR_REDUCE || is_stored(planner, tensor) || tensor->is_product || tensor->inner_rank != 1 ||
      !merges_results(tensor->combiner) || on_sizes(planner, tensor->extents[tensor->rank]) != sort->length ||
      tensor->rank != sort->tensor->rank - 1)
    return false;
  for (int d = 0; d < tensor->rank; d++)
    if (simplify_expr(sort->facts, read->args[d]) != sort->coordinates[d] ||
        on_sizes(planner, tensor->extents[d]) != on_sizes(planner, sort->tensor->extents[d]))
      return false;
  Expr *full = written_in_full(planner, planner->variant.facts, tensor->body);
  return full && (sort->stretch || !reads_across(planner, full, tensor->rank));
}

static RowReduction plan_row_reduction(Planner *planner, Sort *sort, const Tensor *tensor) {
  RowReduction reduction = {.tensor = tensor, .length = sort->length, .merges = sort->stretch, .fields = 1};
  Expr *counts = tensor->counts_if ? tensor->counts_if : expr_bool(planner->pool, true);
  reduction.elements[0] = tensor->body;
  if (sort->stretch) {
    Tensor *states = reduced_by_stretch(planner, sort, *tensor, tensor->body, tensor->counts_if);
    reduction.length = sort->stretches;
    reduction.fields = state_fields(tensor->combiner);
    for (int field = 0; field < reduction.fields; field++)
      reduction.elements[field] = read_in_order(planner, states, field);
    counts = expr_bool(planner->pool, true);
  }
  Facts *facts = facts_along(sort, reduction.length);
  BufferList *reads = &sort->finishers.items[0]->task->reads;
  reduction.counts = loaded_in_task(planner, facts, key_at_variables(sort, counts), reads);
  for (int field = 0; field < reduction.fields; field++)
    reduction.elements[field] =
        loaded_in_task(planner, facts, key_at_variables(sort, reduction.elements[field]), reads);
  for (int field = 0; field < state_fields(tensor->combiner); field++)
    reduction.results[field] =
        expr_variable(planner->pool, tensor->type, (Var){.kind = VAR_LOCAL, .name = "result", .dimension = -1});
  return reduction;
}

Expr *as_row_reduction(Planner *planner, Sort *sort, Expr *read) {
  // Only the sums of regions are checked for one order in all variants.
  if (!sort->selects || planner->options->batch_invariant || !runs_along_rows(planner, sort, read)) return NULL;
  EACH(known, sort->reductions) {
    if (known->tensor == read->tensor) return known->results[read->field];
  }
  RowReduction reduction = plan_row_reduction(planner, sort, read->tensor);
  PUSH(planner->arena, &sort->reductions, reduction);
  return reduction.results[read->field];
}
