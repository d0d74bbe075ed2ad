#include "passes/schedule/fuse/split.h"

#include <string.h>

#include "passes/schedule/accesses.h"
#include "passes/schedule/fuse/inliner.h"

enum {
  SHORT_ROW = 32768,  // elements that one block reduces faster than a second launch would start
  LONG_ROW = 1 << 19, // too long for one cluster, when the rows are few
  HUGE_ROW = 1 << 30, // by the estimate
  FEW_ROWS = 64,
  MANY_ROWS = 1024,
  BUSY_ROW = 8192,
  SHORT_DIGIT = 8,
  MOST_SPLIT_TOGETHER = 4, // reductions of a row that is needed again; each may cost two launches
  MOST_PICKS_IN_A_THREAD = 5,
  SHARED_COLUMN = 128,  // enough to be worth a merge, if that lets the rows' reductions share the pass
  SHORT_COLUMN = 512,   // what a block holds in registers
  MANY_COLUMNS = 65536, // enough to fill the GPU without splitting
  SHORT_RUN = 128,      // bytes; rows this short waste sectors unless neighbours are read with them

};

typedef struct {
  Reduction *reduction;
  Expr *rows, *width;
  Expr *inner;    // the elements behind each of its own, where those are reductions too
  int companions; // the other reductions of its space
  bool is_along_columns;
  bool is_plain;  // nothing else is reduced with it, and its result is not broadcast back
  bool is_lesser; // it reads little, beside the rest of the fusion
  bool is_alone;  // the fusion has one output
  bool is_final;  // nothing is broadcast back
  bool saves_a_pass;
  bool has_wide_picks; // a long butterfly runs across it, and needs the lanes that a block would reduce with
  const Digit *fastest;
  const Digit *spare; // a short fastest digit, which the first launch leaves unreduced
} Candidate;

static Reduction *outermost_reduction(Space *space, VarSet blocking) {
  Reduction *widest = NULL;
  ExprList all = store_expressions(space->planner->arena, &space->stores);
  EACH(e, all) {
    if ((*e)->op != OP_REDUCE) continue;
    Reduction *reduction = reduction_of(*e);
    if (reduction->kind != REDUCE_BLOCKING || reduction->merges || !reduction->over || digits_in(space, *e) & blocking)
      continue;
    if (!widest || (reduction->over != widest->over && !(widest->over & ~reduction->over))) widest = reduction;
  }
  return widest;
}

// Whether the runs of a row waste sectors, or allow only narrow vectors.
static bool is_short_strip(Planner *planner, const Candidate *candidate, int bytes) {
  Expr *extent = candidate->fastest->extent;
  if (expr_is_const(extent)) return extent->integer * bytes < SHORT_RUN || extent->integer % 8;
  if (extent->op == OP_FLOOR_DIV) return true;
  if (planner->mode != MODE_VECTOR || planner->options->batch_invariant) return false;
  // An even length that is no multiple of 8 gets a variant, which has vectors of two.
  Expr *is_narrow = expr_and(is_multiple(extent, 2), expr_unary(OP_NOT, is_multiple(extent, 8)));
  Expr *is_long = expr_less(number(planner, 2 * SHORT_COLUMN), candidate->width);
  return ask_if_unusual(planner, expr_and(expr_and(is_narrow, is_long), expr_with_int(OP_LT, extent, SHORT_RUN / 2)));
}

static void find_direction(Space *space, Candidate *candidate) {
  Accesses accesses = list_accesses(space->planner, &space->digits, &space->stores);
  VarSet over = candidate->reduction->over;
  const Access *read = NULL;
  EACH(access, accesses) {
    if (!access->is_store && access->digits & over && (!read || access->bytes > read->bytes)) read = access;
  }
  if (!read || !read->run) return;
  int first = 0;
  while (first + 1 < read->order.count && read->order.items[first]->is_owned) first++;
  const Digit *fastest = candidate->fastest = read->order.items[first];
  candidate->is_along_columns = !(fastest->bit & reduced_digits(&space->reductions, REDUCE_BLOCKING));
  bool is_interleaved = first + 1 < read->run && !(read->order.items[first + 1]->bit & over) && over != fastest->bit &&
                        over & fastest->bit;
  Combiner combiner = candidate->reduction->combiner;
  if (!candidate->is_along_columns && is_interleaved && !finds_position(combiner) &&
      is_short_strip(space->planner, candidate, type_bytes(read->buffer->storage))) {
    candidate->is_along_columns = true;
    candidate->spare = fastest;
  }
}

static bool reduces_rows(Planner *planner, const Candidate *c) {
  EACH(tensor, planner->graph->tensors) {
    if ((*tensor)->kind == TENSOR_REDUCE && inner_volume(planner, *tensor) != c->width) return true;
  }
  return false;
}

// Whether the fusion does more with its columns than to reduce them.
static bool walks_rows(Planner *planner, const Candidate *c) {
  if (reduces_rows(planner, c)) return true;
  EACH(output, planner->graph->outputs) {
    Expr *elements = number(planner, 1);
    for (int d = 0; d < output->value->rank; d++) elements = expr_mul(elements, output->value->extents[d]);
    if (exact_quotient(planner->variant.facts, on_sizes(planner, elements), c->width)) return true;
  }
  return false;
}

static bool pays(Planner *planner, const Candidate *c) {
  int forced = knob(planner->options, "split", 0);
  if (c->has_wide_picks && !planner->options->batch_invariant) return true;
  if (forced || planner->options->batch_invariant) return forced == 2 && !planner->options->batch_invariant;
  Expr *is_short = expr_with_int(OP_LE, c->width, c->is_along_columns ? SHORT_COLUMN : SHORT_ROW);
  if (is_known(planner, expr_with_int(OP_LE, c->reduction->elements, WARP))) return false;
  if (c->saves_a_pass && c->is_along_columns && c->is_plain) return true;
  if (c->is_along_columns && c->is_final && !c->is_alone &&
      is_known(planner, expr_at_most(number(planner, SHARED_COLUMN), c->width)) && reduces_rows(planner, c) &&
      estimate(planner, c->fastest->extent) <= WIDEST_COLUMN_SUMS)
    return true;
  if (is_known(planner, is_short)) return false;
  if (c->is_along_columns) {
    // Split, it can share a pass over the rows with the fusion's other outputs.
    if (c->spare) return !is_known(planner, expr_with_int(OP_LE, c->width, 2 * SHORT_COLUMN));
    if (!c->is_alone && estimate(planner, c->rows) < MANY_COLUMNS && walks_rows(planner, c)) return true;
    return !ask(planner, expr_or(is_short, expr_at_most(number(planner, MANY_COLUMNS), c->rows)));
  }
  if (c->is_lesser) return false;
  if (expr_is(c->rows, 1)) return !c->is_alone || !ask(planner, is_short);
  // Each of its elements may be a row that keeps a block busy.
  if (c->is_final && !is_known(planner, expr_at_most(number(planner, MANY_ROWS), c->rows)) &&
      ask_if_unusual(planner, expr_at_most(number(planner, BUSY_ROW), c->inner)))
    return true;
  int cluster = largest_cluster(planner);
  Expr *is_long = expr_less(number(planner, cluster > 1 || !c->is_plain ? LONG_ROW : SHORT_ROW), c->width);
  if (c->is_plain) return ask(planner, expr_and(expr_with_int(OP_LT, c->rows, FEW_ROWS), is_long));
  // A row that is needed again stays with its cluster, unless the clusters would leave most of the GPU idle. That costs
  // launches and a workspace, so a row of unknown length must span many axes, as a whole video does.
  bool may_be_long =
      expr_is_const(c->width) || (planner->mode == MODE_VECTOR && estimate(planner, c->width) > HUGE_ROW);
  if (c->companions >= MOST_SPLIT_TOGETHER || !may_be_long) return false;
  return ask_if_unusual(planner, expr_and(expr_with_int(OP_LT, c->rows, 2 * sm_count(planner) / cluster), is_long));
}

// The same reduction, with one of its digits kept as a last axis and the others as its inner axes.
static Tensor *sparing(Space *space, const Candidate *candidate, const Tensor *tensor) {
  Planner *planner = space->planner;
  Tensor spared = *tensor;
  Map digits = {.arena = planner->arena}, axes = {.arena = planner->arena};
  spared.rank++;
  spared.inner_rank = 0;
  EACH(digit, space->digits) {
    if (!((*digit)->bit & candidate->reduction->over)) continue;
    int axis = *digit == candidate->spare ? tensor->rank : spared.rank + spared.inner_rank++;
    spared.extents[axis] = (*digit)->extent;
    map_put(&digits, (*digit)->variable, expr_axis(planner->pool, axis));
  }
  Expr **in_digits = map_get(&space->reduced_axes, candidate->reduction);
  for (int axis = tensor->rank; axis < tensor->rank + tensor->inner_rank; axis++)
    map_put(&axes, expr_axis(planner->pool, axis), expr_substitute(in_digits[axis], &digits));
  spared.body = expr_substitute(tensor->body, &axes);
  if (tensor->counts_if) spared.counts_if = expr_substitute(tensor->counts_if, &axes);
  return add_tensor(planner, spared);
}

void add_merger(Planner *planner, Tensor *whole, const Tensor *partial, Expr *parts, Buffer **buffers) {
  Arena *arena = planner->arena;
  Expr *shape[MAX_AXES + 1] = {parts};
  memcpy(shape + 1, partial->extents, sizeof(Expr *) * (size_t)partial->rank);
  const char *name =
      arena_printf(arena, "%s_parts", whole->node.name ? whole->node.name : combiner_name(whole->combiner));
  for (int field = 0; field < state_fields(whole->combiner); field++)
    buffers[field] = workspace_buffer(planner, name, tensor_field_type(whole, field), partial->rank + 1, shape);
  Tensor *states = tensor_in(planner, buffers[0]);
  states->combiner = whole->combiner;
  memcpy(map_get(&planner->stored, states), buffers, sizeof(Buffer *) * MAX_FIELDS);

  Tensor merger = *whole;
  merger.inner_rank = 1 + partial->rank - whole->rank;
  Expr *indices[MAX_AXES + 1] = {expr_axis(planner->pool, partial->rank)};
  for (int d = 0; d < partial->rank; d++) {
    indices[d + 1] = expr_axis(planner->pool, d);
    merger.extents[d] = partial->extents[d];
  }
  merger.extents[partial->rank] = parts;
  merger.body = expr_read(planner->pool, states, 0, indices);
  merger.counts_if = NULL;
  merger.is_product = false;
  Tensor *added = add_tensor(planner, merger);
  map_put(&planner->mergers, added, added);
  map_put(&planner->replaced, whole, added);
}

static void add_partial_sink(Planner *planner, Tensor *whole, Tensor *partial) {
  Arena *arena = planner->arena;
  Sink sink = {.rank = partial->rank + partial->inner_rank, .partial = partial};
  memcpy(sink.domain, partial->extents, sizeof sink.domain);
  sink.reason =
      arena_printf(arena, "%s is reduced by many blocks, whose parts are then merged", describe_tensor(planner, whole));
  sink.parts = expr_variable(planner->pool, TYPE_INDEX, (Var){.kind = VAR_DERIVED, .name = "parts"});
  add_merger(planner, whole, partial, sink.parts, sink.states);
  add_sink(planner, sink);
}

static bool keeps_last_dimension(const Tensor *reduction) {
  const Expr *read = reduction->body;
  return read->op == OP_READ && read->count && read->args[read->count - 1] == expr_axis(read->pool, 0);
}

// Beside a reduction of its columns, a whole matrix is reduced column by column first, so that one pass serves both.
static bool reduce_columns_first(Planner *planner, Tensor *whole) {
  int last = whole->inner_rank - 1;
  if (whole->rank || last < 1 || !is_binary(whole)) return false;
  Tensor columns = *whole, rest = *whole;
  Map axes = {.arena = planner->arena};
  for (int axis = 0; axis <= last; axis++) {
    columns.extents[(axis + 1) % (last + 1)] = whole->extents[axis];
    map_put(&axes, expr_axis(planner->pool, axis), expr_axis(planner->pool, (axis + 1) % (last + 1)));
  }
  columns.rank = 1;
  columns.inner_rank = last;
  columns.body = expr_substitute(whole->body, &axes);
  columns.is_product = rest.is_product = false;
  bool has_company = false;
  EACH(each, planner->graph->tensors) {
    const Tensor *other = *each;
    has_company |= other->kind == TENSOR_REDUCE && other->rank == 1 && other->extents[0] == columns.extents[0] &&
                   inner_volume(planner, other) == inner_volume(planner, &columns) && keeps_last_dimension(other);
  }
  if (!has_company) return false;
  Tensor *first = add_tensor(planner, columns);
  store_tensor(planner, first,
               arena_printf(planner->arena, "%s is reduced by columns first", describe_tensor(planner, whole)));
  rest.inner_rank = 1;
  rest.extents[0] = columns.extents[0];
  rest.body = read_in_order(planner, first, 0);
  map_put(&planner->replaced, whole, add_tensor(planner, rest));
  return true;
}

// The fastest digit that is too long for one thread, or NULL.
static const Digit *first_long_digit(const Access *access) {
  EACH(digit, access->order) {
    if (!expr_is_const((*digit)->extent) || (*digit)->extent->integer > SHORT_DIGIT) return *digit;
  }
  return NULL;
}

Tensor *scatters_stores(Space *space) {
  Planner *planner = space->planner;
  VarSet blocking = reduced_digits(&space->reductions, REDUCE_BLOCKING);
  Reduction *reduction = outermost_reduction(space, blocking);
  if (!reduction || planner->options->batch_invariant || estimate(planner, reduction->elements) <= SHORT_ROW / 4.0)
    return NULL;
  Accesses accesses = list_accesses(planner, &space->digits, &space->stores);
  const Access *load = NULL;
  EACH(access, accesses) load = !access->is_store && access->is_major && access->run ? access : load;
  EACH(store, accesses) {
    if (!load || !store->is_store || !store->is_major || store->run < 2 || !(store->digits & reduction->over)) continue;
    const Digit *fastest = store->order.items[0];
    int scrap = SHORT_RUN / 2 / type_bytes(store->buffer->storage);
    bool is_scrap = fastest != load->order.items[0] && fastest->bit & blocking &&
                    !(store->order.items[1]->bit & blocking) &&
                    is_known(planner, expr_with_int(OP_LT, fastest->extent, scrap));
    bool is_transposed = first_long_digit(store) != first_long_digit(load) &&
                         estimate(planner, reduction->elements) > LARGEST_BLOCK_TILE;
    Tensor *tensor = map_get(&space->reduced_tensors, reduction);
    if ((is_scrap || is_transposed) && !is_stored(planner, tensor)) return tensor;
  }
  return NULL;
}

Tensor *split_reduction(Space *space, bool saves_a_pass) {
  Planner *planner = space->planner;
  VarSet blocking = reduced_digits(&space->reductions, REDUCE_BLOCKING), owned = owned_digits(&space->digits),
         stored = 0;
  Candidate candidate = {.reduction = outermost_reduction(space, blocking), .saves_a_pass = saves_a_pass};
  if (!candidate.reduction || reduced_digits(&space->reductions, REDUCE_SCAN)) return NULL;
  EACH(store, space->stores) stored |= store->digits;
  candidate.rows = volume(planner, &space->digits, ~blocking & ~owned);
  candidate.width = volume(planner, &space->digits, blocking);
  candidate.is_final = !(stored & blocking);
  candidate.companions = space->reductions.count - 1;
  candidate.is_plain = !candidate.companions && candidate.is_final;
  candidate.is_lesser = is_lesser_work(planner, &space->digits);
  // A value for each of an earlier launch's rows can still be too much for one block.
  EACH(buffer, space->loaded) candidate.is_lesser &= (*buffer)->param || !expr_is(candidate.rows, 1);
  candidate.is_alone = planner->graph->outputs.count == 1;
  candidate.inner = volume(planner, &space->digits, blocking & ~candidate.reduction->over);
  int picked = 0;
  EACH(digit, space->digits) picked += (*digit)->is_picked && !((*digit)->bit & blocking);
  candidate.has_wide_picks = picked > MOST_PICKS_IN_A_THREAD;
  find_direction(space, &candidate);
  Tensor *tensor = map_get(&space->reduced_tensors, candidate.reduction);
  if (tensor->rank + 2 > MAX_RANK || !pays(planner, &candidate)) return NULL;
  if (!reduce_columns_first(planner, tensor))
    add_partial_sink(planner, tensor, candidate.spare ? sparing(space, &candidate, tensor) : tensor);
  return tensor;
}
