// The indices are sorted, so that the slots with one target form a run, and one thread combines a run in order.
//
//   y = index_add(x, 0, [7, 2, 7], v)     keys [2, 7, 7], slots [1, 0, 2]     y[7] = x[7] + (v[0] + v[2])
//
// A new tensor is written whole, each element from its own run. In place, the first of each run writes its target.
//
// A long run would keep its thread for too long. So a run of n >= PIECE slots is cut into n // PIECE pieces, the last
// of which takes the rest, and other launches combine each piece, each GROUP of pieces, and then those. A piece that
// starts at sorted position p is stored at p // PIECE. No other piece is, and it contains the last position with that
// quotient, from which its thread finds the run. Groups are numbered in the same way. The order of a sum thus depends
// on nothing but the run's length and the tensors' sizes.
#include "passes/schedule/sort/scatters.h"

#include <string.h>

#include "passes/graph_rewrite.h"
#include "passes/schedule/fuse/inliner.h"
#include "passes/schedule/fuse/repeats.h"
#include "passes/schedule/sort/chains.h"
#include "passes/schedule/sort/runs.h"
#include "passes/schedule/sort/sort.h"

enum {
  PIECE = 32,
  GROUP = 32,
  MOST_UNCUT_SLOTS = 128,
  // What a thread loads before it combines any. Few threads take groups and totals, so each must have more on the way.
  SLOTS_AT_ONCE = 4,
  AT_ONCE_IN_TOTALS = 8,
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

static Expr *with_update(const Tensor *updated, Expr *old, Expr *value) {
  return combined(&(Tensor){.type = updated->type, .combiner = combiner_of(updated)}, old, value);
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

// For each of `extent` indices, one thread combines a span of `items`, or with NULL of the values in sorted order.
static Expr *combined_span(const Scatter *scatter, Expr *extent, Tensor *items, Span span) {
  Tensor shape = over_domain(scatter, NULL, extent);
  shape.combiner = combiner_of(scatter->updated);
  Expr *link = expr_axis(scatter->planner->pool, shape.rank);
  Expr *item = items ? element_at(scatter, items, link) : sorted_value(scatter, link);
  Expr *links = items ? items->extents[scatter->runs.along] : scatter->runs.slots;
  return element_at(scatter, add_chain(scatter->planner, shape, item, links, span), scatter->axis);
}

// The piece or the group with the number that the scatter's axis has, of which there is room for `extent`.
typedef struct {
  Expr *extent, *key;
  Run run;
  Expr *number; // within its run
  Expr *exists, *is_last;
} Part;

static Expr *parts_in(Expr *slots, int size) { return expr_with_int(OP_FLOOR_DIV, slots, size); }

static Part part_of_size(const Scatter *scatter, int size) {
  Planner *planner = scatter->planner;
  const Runs *runs = &scatter->runs;
  Expr *probe = expr_with_int(OP_ADD, expr_with_int(OP_MUL, scatter->axis, size), size - 1);
  Part part = {.extent =
                   on_sizes(planner, expr_select(scatter->cuts_runs, parts_in(runs->slots, size), number(planner, 0))),
               .key = key_at(planner, runs, probe)};
  part.run = scatter->is_dense ? run_of_key(planner, runs, part.key) : run_around(planner, runs, probe);
  part.number = expr_sub(scatter->axis, parts_in(part.run.start, size));
  Expr *count = parts_in(expr_sub(part.run.end, part.run.start), size);
  part.exists = expr_and(expr_less(part.key, runs->keys), expr_less(part.number, count));
  part.is_last = expr_at_most(count, expr_with_int(OP_ADD, part.number, 1));
  return part;
}

// A part takes `length` of the items from `first` to below `end`, and the last takes the rest.
static Span span_of_part(Part part, Expr *first, Expr *end, int length, int at_once) {
  Expr *start = expr_add(first, expr_with_int(OP_MUL, part.number, length));
  return (Span){part.exists, start, expr_select(part.is_last, end, expr_with_int(OP_ADD, start, length)), at_once};
}

static Buffer *buffer_for_parts(const Scatter *scatter, const char *name, Expr *extent) {
  Tensor shape = over_domain(scatter, name, extent);
  return workspace_buffer(scatter->planner, name, shape.type, shape.rank, shape.extents);
}

// Stores the combined span of each part, from `origin` on in the buffer.
static Sink *store_parts(const Scatter *scatter, Buffer *buffer, Expr *origin, Part part, Expr *condition,
                         Expr *value) {
  Sink sink = {.rank = buffer->rank,
               .buffer = buffer,
               .value = value,
               .condition = condition,
               .reason = "a long run of equal indices is combined in pieces"};
  memcpy(sink.domain, buffer->shape, sizeof sink.domain);
  for (int axis = 0; axis < sink.rank; axis++) sink.target[axis] = expr_axis(scatter->planner->pool, axis);
  sink.domain[scatter->runs.along] = part.extent;
  sink.target[scatter->runs.along] = expr_add(scatter->axis, origin);
  return add_sink(scatter->planner, sink);
}

// At the first piece of each long run, all of that run combined.
static Tensor *totals_of_long_runs(const Scatter *scatter, Expr *is_long) {
  Planner *planner = scatter->planner;
  Part piece = part_of_size(scatter, PIECE), group = part_of_size(scatter, PIECE * GROUP);
  Buffer *buffer = buffer_for_parts(scatter, "pieces", expr_add(piece.extent, group.extent));
  Tensor *parts = tensor_in(planner, buffer);
  LongRuns runs = {.update = scatter->updated->update,
                   .along = scatter->runs.along,
                   .is_long = is_long,
                   .pieces = piece.extent,
                   .key = piece.key};

  Span span = span_of_part(piece, piece.run.start, piece.run.end, PIECE, SLOTS_AT_ONCE);
  Expr *zero = number(planner, 0);
  runs.of_pieces =
      store_parts(scatter, buffer, zero, piece, piece.exists, combined_span(scatter, piece.extent, NULL, span));

  Expr *first = parts_in(group.run.start, PIECE);
  Expr *end = expr_add(first, parts_in(expr_sub(group.run.end, group.run.start), PIECE));
  span = span_of_part(group, first, end, GROUP, AT_ONCE_IN_GROUPS);
  if (!expr_is(group.extent, 0))
    store_parts(scatter, buffer, piece.extent, group, group.exists, combined_span(scatter, group.extent, parts, span));

  Expr *length = expr_sub(piece.run.end, piece.run.start), *groups = parts_in(length, PIECE * GROUP);
  Expr *has_groups = expr_less(zero, groups);
  first = expr_select(has_groups, expr_add(piece.extent, parts_in(piece.run.start, PIECE * GROUP)), scatter->axis);
  end = expr_add(first, expr_select(has_groups, groups, parts_in(length, PIECE)));
  runs.is_first = expr_and(piece.exists, expr_equal(piece.number, zero));
  runs.total = combined_span(scatter, piece.extent, parts, (Span){runs.is_first, first, end, AT_ONCE_IN_TOTALS});
  buffer = buffer_for_parts(scatter, "totals", piece.extent);
  store_parts(scatter, buffer, zero, piece, runs.is_first, runs.total);
  Tensor *totals = tensor_in(planner, buffer);
  if (scatter->is_dense && !scatter->runs.batch)
    map_put(&planner->sorts, totals, arena_copy(planner->arena, &runs, sizeof runs));
  return totals;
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
  // Where most runs have one slot or none, the instructions for the others are wasted.
  bool are_short = !planner->options->batch_invariant &&
                   estimate(planner, scatter->runs.slots) <= estimate(planner, scatter->runs.keys);
  Span whole = {condition, run.start, run.end, are_short ? SLOTS_AT_ONCE / 2 : SLOTS_AT_ONCE};
  if (expr_is(scatter->cuts_runs, false)) return with_update(updated, old, combined_span(scatter, extent, NULL, whole));
  Expr *is_long = expr_and(scatter->cuts_runs, expr_at_most(number(planner, PIECE), length));
  // A short run reads out of range, and so loads nothing.
  Expr *piece = expr_select(is_long, expr_with_int(OP_FLOOR_DIV, run.start, PIECE), number(planner, -1));
  Expr *of_long = element_at(scatter, totals_of_long_runs(scatter, is_long), piece);
  whole.condition = expr_and(condition, expr_unary(OP_NOT, is_long));
  return with_update(updated, old, expr_select(is_long, of_long, combined_span(scatter, extent, NULL, whole)));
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
    sink->value = with_update(updated, expr_read(planner->pool, update->base, 0, sink->target), sink->value);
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
