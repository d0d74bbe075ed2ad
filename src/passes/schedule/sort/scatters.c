// The indices are sorted, so that the slots with one target form a run, and one thread combines a run in order.
//
//   y = index_add(x, 0, [7, 2, 7], v)     keys [2, 7, 7], slots [1, 0, 2]     y[7] = x[7] + (v[0] + v[2])
//
// A new tensor is written whole, each element from its own run. In place, the first of each run writes its target.
//
// A long run would keep its thread for too long. So a run of n >= PIECE slots is cut into n // PIECE pieces, the last
// of which takes the rest, and earlier launches combine each piece, each GROUP of pieces, and the groups. A piece that
// starts at sorted position p is stored at p // PIECE. No other piece is, and it contains the last position with that
// quotient, from which its thread finds the run. The order of a sum thus depends on nothing but the run's length.
#include "passes/schedule/sort/scatters.h"

#include <math.h>
#include <string.h>

#include "passes/graph_rewrite.h"
#include "passes/schedule/fuse/repeats.h"
#include "passes/schedule/sort/runs.h"
#include "passes/schedule/sort/sort.h"

enum {
  PIECE = 32,
  GROUP = 64,
  MOST_UNCUT_SLOTS = 128,
  // What a thread loads before it combines any. Few threads take pieces and groups, so each must have more on the way.
  SLOTS_AT_ONCE = 4,
  AT_ONCE_IN_PIECES = 8,
  AT_ONCE_IN_GROUPS = 16,
  WIDE_ROW = 16,
};

typedef struct {
  Planner *planner;
  const Tensor *updated;
  Runs runs;
  bool is_dense;
  Expr *axis;      // that of `runs.along`
  Expr *cuts_runs; // on the host: whether there are slots enough for that to pay
} Scatter;

static Combiner combiner_of(const Tensor *updated) {
  bool is_boolean = updated->type == TYPE_BOOL;
  switch (updated->update->collision) {
  case COLLISION_SUM: return is_boolean ? COMBINE_MAX : COMBINE_SUM;
  case COLLISION_PRODUCT: return is_boolean ? COMBINE_MIN : COMBINE_PRODUCT;
  case COLLISION_MAX: return COMBINE_MAX;
  default: return COMBINE_MIN;
  }
}

static Expr *combined(const Tensor *updated, Expr *a, Expr *b) {
  Combiner combiner = combiner_of(updated);
  if (updated->type == TYPE_BOOL) return expr_binary(combiner == COMBINE_MAX ? OP_OR : OP_AND, a, b);
  static const Op ops[] = {
      [COMBINE_SUM] = OP_ADD, [COMBINE_PRODUCT] = OP_MUL, [COMBINE_MAX] = OP_MAX, [COMBINE_MIN] = OP_MIN};
  return expr_binary(ops[combiner], a, b);
}

static Expr *identity_of(Pool *pool, const Tensor *updated) {
  Combiner combiner = combiner_of(updated);
  Type type = updated->type;
  if (type == TYPE_BOOL) return expr_bool(pool, combiner == COMBINE_MIN);
  if (combiner == COMBINE_SUM || combiner == COMBINE_PRODUCT)
    return expr_integer(pool, type, combiner == COMBINE_PRODUCT);
  if (type_is_float(type)) return expr_real(pool, type, combiner == COMBINE_MAX ? -INFINITY : INFINITY);
  int64_t highest = type == TYPE_I64 ? INT64_MAX : INT32_MAX;
  return expr_integer(pool, type, combiner == COMBINE_MAX ? -highest - 1 : highest);
}

// A tensor over the update's domain, with `extent` in place of the slots.
static Tensor over_domain(const Scatter *scatter, const char *name, Expr *extent) {
  const Update *update = scatter->updated->update;
  Tensor tensor = {
      .node.name = name, .location = scatter->updated->location, .type = scatter->updated->type, .rank = update->rank};
  for (int axis = 0; axis < update->rank; axis++)
    tensor.extents[axis] = update->key_axes >> axis & 1 ? number(scatter->planner, 1) : update->domain[axis];
  tensor.extents[scatter->runs.along] = extent;
  return tensor;
}

static Expr *element_at(const Scatter *scatter, Tensor *tensor, Expr *index) {
  Planner *planner = scatter->planner;
  Expr *indices[MAX_RANK];
  for (int axis = 0; axis < tensor->rank; axis++)
    indices[axis] =
        scatter->updated->update->key_axes >> axis & 1 ? number(planner, 0) : expr_axis(planner->pool, axis);
  indices[scatter->runs.along] = index;
  return expr_read(planner->pool, tensor, 0, indices);
}

static Expr *sorted_value(const Scatter *scatter, Expr *position) {
  return at_sorted_slot(scatter->planner, &scatter->runs, scatter->updated->update->value, position);
}

// Where a condition holds, the items from `start` to below `end`.
typedef struct {
  Tensor *items; // NULL for the update's values, in sorted order
  Expr *condition, *start, *end;
  int step, at_once;
} Span;

// For each of `extent` indices, one thread combines a span.
static Expr *combined_span(const Scatter *scatter, Expr *extent, Span span) {
  Planner *planner = scatter->planner;
  Tensor total = over_domain(scatter, "combined", extent);
  Expr *link = expr_axis(planner->pool, total.rank);
  // At least two, since a reduction of one element would be written out without its links.
  Expr *past = expr_with_int(OP_MAX, span.items ? span.items->extents[scatter->runs.along] : scatter->runs.slots, 2);
  total.kind = TENSOR_REDUCE;
  total.combiner = combiner_of(scatter->updated);
  total.extents[total.rank + total.inner_rank++] = on_sizes(planner, past);
  for (int64_t i = 0; i < span.at_once; i++) {
    // Past the end the first item is loaded again, which costs no traffic and no branch.
    Expr *index = expr_with_int(OP_ADD, link, i * span.step), *is_inside = expr_less(index, span.end);
    index = i ? expr_select(is_inside, index, link) : link;
    Expr *item = span.items ? element_at(scatter, span.items, index) : sorted_value(scatter, index);
    if (i) item = expr_select(is_inside, item, identity_of(planner->pool, scatter->updated));
    total.body = i ? combined(scatter->updated, total.body, item) : item;
  }
  Tensor *added = add_tensor(planner, total);
  Expr *next = expr_with_int(OP_ADD, link, (int64_t)span.at_once * span.step);
  Expr *links[] = {expr_select(expr_and(span.condition, expr_less(span.start, span.end)), span.start, past),
                   expr_select(expr_less(next, span.end), next, past)};
  map_put(&planner->links, added, arena_copy(planner->arena, links, sizeof links));
  return element_at(scatter, added, scatter->axis);
}

// A tensor with room for each piece, which holds the combined span where its condition holds.
static Tensor *stored_spans(const Scatter *scatter, const char *name, Span span) {
  Planner *planner = scatter->planner;
  Expr *pieces = expr_with_int(OP_FLOOR_DIV, scatter->runs.slots, PIECE);
  pieces = on_sizes(planner, expr_select(scatter->cuts_runs, pieces, number(planner, 0)));
  Tensor shape = over_domain(scatter, name, pieces);
  Sink sink = {
      .rank = shape.rank, .condition = span.condition, .reason = "a long run of equal indices is combined in pieces"};
  sink.buffer = workspace_buffer(planner, name, shape.type, shape.rank, shape.extents);
  sink.value = combined_span(scatter, pieces, span);
  memcpy(sink.domain, sink.buffer->shape, sizeof sink.domain);
  for (int axis = 0; axis < shape.rank; axis++) sink.target[axis] = expr_axis(planner->pool, axis);
  add_sink(planner, sink);
  return tensor_in(planner, sink.buffer);
}

// At the first piece of each long run, all of that run combined.
static Tensor *totals_of_long_runs(const Scatter *scatter) {
  Planner *planner = scatter->planner;
  const Runs *runs = &scatter->runs;
  Expr *piece = scatter->axis, *origin = expr_with_int(OP_MUL, piece, PIECE);
  Expr *probe = expr_with_int(OP_ADD, origin, PIECE - 1), *key = key_at(planner, runs, probe);
  Run run = scatter->is_dense ? run_of_key(planner, runs, key) : run_around(planner, runs, probe);
  Expr *first = expr_with_int(OP_FLOOR_DIV, run.start, PIECE);
  Expr *end = expr_add(first, expr_with_int(OP_FLOOR_DIV, expr_sub(run.end, run.start), PIECE));
  Expr *is_piece = expr_and(expr_less(key, runs->keys), expr_less(piece, end));

  Expr *start = expr_add(origin, expr_with_int(OP_MOD, run.start, PIECE));
  Expr *stop =
      expr_select(expr_less(expr_with_int(OP_ADD, piece, 1), end), expr_with_int(OP_ADD, start, PIECE), run.end);
  Tensor *items = stored_spans(scatter, "pieces", (Span){NULL, is_piece, start, stop, 1, AT_ONCE_IN_PIECES});
  Expr *leads_group = expr_with_int(OP_EQ, expr_with_int(OP_MOD, expr_sub(piece, first), GROUP), 0);
  stop = expr_min(expr_with_int(OP_ADD, piece, GROUP), end);
  items = stored_spans(scatter, "groups",
                       (Span){items, expr_and(is_piece, leads_group), piece, stop, 1, AT_ONCE_IN_GROUPS});
  if (is_known(planner, expr_with_int(OP_LT, runs->slots, (int64_t)(GROUP + 1) * PIECE))) return items;
  return stored_spans(scatter, "totals",
                      (Span){items, expr_and(is_piece, expr_equal(piece, first)), piece, end, GROUP, SLOTS_AT_ONCE});
}

// Whether every slot adds the same value, so that only their number matters.
static bool only_counts(const Tensor *updated) {
  return updated->update->collision == COLLISION_SUM && updated->type != TYPE_BOOL &&
         !(axes_in(updated->update->value) & updated->update->key_axes);
}

bool combines_runs(const Tensor *updated) {
  return updated->update->collision != COLLISION_LAST && !only_counts(updated);
}

static Expr *after_counting(const Tensor *updated, Expr *count, Expr *old) {
  return expr_add(old, expr_mul(expr_convert(count, updated->type), updated->update->value));
}

// What the target holds after a run, where `condition` says that this thread has one.
static Expr *after_run(const Scatter *scatter, Expr *extent, Run run, Expr *condition, Expr *old) {
  Planner *planner = scatter->planner;
  const Tensor *updated = scatter->updated;
  Expr *length = expr_sub(run.end, run.start);
  if (updated->update->collision == COLLISION_LAST) return sorted_value(scatter, expr_with_int(OP_SUB, run.end, 1));
  if (only_counts(updated)) return after_counting(updated, length, old);
  Span whole = {NULL, condition, run.start, run.end, 1, SLOTS_AT_ONCE};
  if (expr_is(scatter->cuts_runs, false)) return combined(updated, old, combined_span(scatter, extent, whole));
  Expr *is_long = expr_and(scatter->cuts_runs, expr_at_most(number(planner, PIECE), length));
  // A short run reads out of range, and so loads nothing.
  Expr *piece = expr_select(is_long, expr_with_int(OP_FLOOR_DIV, run.start, PIECE), number(planner, -1));
  Expr *of_long = element_at(scatter, totals_of_long_runs(scatter), piece);
  whole.condition = expr_and(condition, expr_unary(OP_NOT, is_long));
  return combined(updated, old, expr_select(is_long, of_long, combined_span(scatter, extent, whole)));
}

// Whether the key is the position that a sort gives for this axis.
static bool is_sorted_position(Expr *key, int axis) {
  // A subscript counts a negative index from the end.
  while (key->op == OP_CONVERT ? key->storage == TYPE_INDEX || key->storage == TYPE_I64
                               : key->op == OP_SELECT && key->args[0] == expr_with_int(OP_LT, key->args[2], 0))
    key = key->args[key->count - 1];
  if (key->op != OP_READ || key->tensor->kind != TENSOR_SORT || key->field != 1) return false;
  for (int d = 0; d + 1 < key->count; d++)
    if (axes_in(key->args[d]) >> axis & 1) return false;
  return key->args[key->count - 1] == expr_axis(key->pool, axis);
}

// Whether each slot can simply be stored: no two collide, or all store one constant.
static bool needs_no_sort(Planner *planner, const Update *update) {
  if (map_get(&planner->sorts, update)) return false;
  if (!find_repeats(planner, update) || (update->collision == COLLISION_LAST && update->value->on_host)) return true;
  if (update->key_count != 1 || __builtin_popcount(update->key_axes) != 1) return false;
  Expr *key =
      written_in_full(planner, facts_within(planner->variant.facts, update->rank, update->domain), update->keys[0]);
  return key && is_sorted_position(key, __builtin_ctz(update->key_axes));
}

void sort_indices(Planner *planner, const Update *update) {
  if (!needs_no_sort(planner, update)) runs_of(planner, update);
}

static Scatter scatter_of(Planner *planner, const Tensor *updated, bool is_dense) {
  Runs runs = runs_of(planner, updated->update);
  int most_uncut = planner->options->batch_invariant ? PIECE - 1 : MOST_UNCUT_SLOTS;
  Expr *cuts_runs = on_sizes(planner, expr_less(number(planner, most_uncut), runs.slots));
  return (Scatter){planner, updated, runs, is_dense, expr_axis(planner->pool, runs.along), cuts_runs};
}

// Fills in the index of the domain whose target is the tensor's own axes, with the key in place of the slot. False
// where a view is in the way, or the domain leaves some of the tensor out.
static bool invert_targets(Planner *planner, const Tensor *updated, int along, Expr **indices) {
  const Update *update = updated->update;
  int keys = 0;
  for (int axis = 0; axis < update->rank; axis++)
    indices[axis] =
        update->key_axes >> axis & 1 || expr_is(on_sizes(planner, update->domain[axis]), 1) ? number(planner, 0) : NULL;
  for (int d = 0; d < updated->rank; d++) {
    Expr *target = update->target[d], *own = expr_axis(planner->pool, d),
         *extent = on_sizes(planner, updated->extents[d]);
    if (keys < update->key_count && target == update->keys[keys] &&
        extent == on_sizes(planner, update->key_extents[keys])) {
      indices[along] = expr_add(expr_mul(indices[along], extent), own);
      keys++;
    } else if (target->op == OP_VAR && target->var->kind == VAR_AXIS) {
      int axis = target->var->dimension;
      if (on_sizes(planner, update->domain[axis]) != extent || update->key_axes >> axis & 1) return false;
      indices[axis] = own;
    } else if (!expr_is(target, 0) || !expr_is(extent, 1)) {
      return false;
    }
  }
  for (int axis = 0; axis < update->rank; axis++)
    if (!indices[axis]) return false;
  return keys == update->key_count && !update->in_range;
}

// The table of runs has a bound for each key, which must be little beside the slots, or beside the keys' rows.
static bool pays_to_write_whole(Planner *planner, const Tensor *updated, const Runs *runs) {
  if (only_counts(updated)) return true;
  double row = 1;
  for (int axis = 0; axis < runs->update->rank; axis++)
    if (!((runs->update->key_axes | runs->batch) >> axis & 1)) row *= estimate(planner, runs->update->domain[axis]);
  return row >= WIDE_ROW || estimate(planner, runs->keys) <= 2 * estimate(planner, runs->slots);
}

Expr *element_after_scatter(Planner *planner, const Tensor *updated) {
  const Update *update = updated->update;
  if (needs_no_sort(planner, update)) return NULL;
  Scatter scatter = scatter_of(planner, updated, true);
  Expr *indices[MAX_RANK];
  if (!invert_targets(planner, updated, scatter.runs.along, indices) ||
      !pays_to_write_whole(planner, updated, &scatter.runs))
    return NULL;
  // The old element stays out of the domain's terms, behind a variable.
  Expr *old = expr_variable(planner->pool, updated->type, (Var){.kind = VAR_LOCAL, .name = "old", .dimension = -1});
  Expr *count, *value;
  if (only_counts(updated)) {
    count = count_of_key(planner, &scatter.runs, scatter.axis);
    value = after_counting(updated, count, old);
  } else {
    Run run = run_of_key(planner, &scatter.runs, scatter.axis);
    count = expr_sub(run.end, run.start);
    value = after_run(&scatter, scatter.runs.keys, run, expr_bool(planner->pool, true), old);
  }
  value = at_indices(expr_select(expr_less(number(planner, 0), count), value, old), update->rank, indices);
  Map base = {.arena = planner->arena};
  map_put(&base, old, read_in_order(planner, update->base, 0));
  return expr_substitute(value, &base);
}

void resolve_collisions(Planner *planner, const Tensor *updated, Sink *sink) {
  const Update *update = updated->update;
  if (needs_no_sort(planner, update)) {
    if (update->collision == COLLISION_LAST) return;
    sink->value = combined(updated, expr_read(planner->pool, update->base, 0, sink->target), sink->value);
    return;
  }
  Scatter scatter = scatter_of(planner, updated, false);
  const Runs *runs = &scatter.runs;
  Expr *position = scatter.axis, *next = expr_with_int(OP_ADD, position, 1), *key = key_at(planner, runs, position);
  memcpy(sink->domain, over_domain(&scatter, NULL, runs->slots).extents, sizeof sink->domain);
  for (int d = 0; d < updated->rank; d++) sink->target[d] = at_sorted_slot(planner, runs, sink->target[d], position);
  Expr *writes = expr_less(key, runs->keys);
  if (sink->condition) writes = expr_and(writes, at_sorted_slot(planner, runs, sink->condition, position));
  if (update->collision == COLLISION_LAST) {
    Expr *ends_run = expr_or(expr_at_most(runs->slots, next), expr_binary(OP_NE, key_at(planner, runs, next), key));
    sink->condition = expr_and(writes, ends_run);
    sink->value = sorted_value(&scatter, position);
    return;
  }
  Run run = run_around(planner, runs, position);
  sink->condition = expr_and(writes, expr_equal(run.start, position));
  sink->value =
      after_run(&scatter, runs->slots, run, sink->condition, expr_read(planner->pool, update->base, 0, sink->target));
}
