#include "passes/schedule/fuse/repeats.h"

#include <string.h>

#include "passes/graph_rewrite.h"
#include "passes/schedule/fuse/inliner.h"

enum {
  MOST_COMPARED_SLOTS = 1024, // each block reads all of their indices
  NARROWEST_ELECTED_ROW = 16, // elements; a shorter one is no larger than its entry in the table
  MOST_LISTED = 64,           // constant indices that are compared at compile time
  DEEPEST_KEY = 8,
};

static Expr *without_maps(Expr *e, int depth, Map *done) {
  if (e->on_host || map_get(done, e)) return e->on_host ? e : map_get(done, e);
  Expr **args = NEW_ARRAY(done->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = without_maps(e->args[i], depth, done);
  Expr *result = expr_rebuild(e, e->count, args);
  if (e->op == OP_READ && e->tensor->kind == TENSOR_MAP && depth) {
    Map axes = {.arena = done->arena};
    for (int d = 0; d < e->count; d++) map_put(&axes, expr_axis(e->pool, d), args[d]);
    result = without_maps(expr_substitute(e->tensor->body, &axes), depth - 1, done);
  }
  map_put(done, e, result);
  return result;
}

// Whether the key, which depends on this axis alone, is a ramp or a list of distinct constants.
static bool tells_apart(Planner *planner, Expr *key, Expr *axis, Expr *extent) {
  Facts *facts = planner->variant.facts;
  Expr *step = on_sizes(planner, expr_sub(with_value(facts, key, axis, expr_with_int(OP_ADD, axis, 1)), key));
  if (step->on_host) return is_known(planner, expr_with_int(OP_NE, step, 0));
  if (!expr_is_const(extent) || extent->integer > MOST_LISTED) return false;
  ExprList values = {0};
  for (int i = 0; i < extent->integer; i++) {
    Expr *value = with_value(facts, key, axis, number(planner, i));
    if (!expr_is_const(value) || expr_list_find(&values, value) >= 0) return false;
    PUSH(planner->arena, &values, value);
  }
  return true;
}

Repeats *find_repeats(Planner *planner, const Update *update) {
  if (!update->key_count) return NULL;
  Facts *facts = facts_within(planner->variant.facts, update->rank, update->domain);
  Repeats repeats = {.update = update, .key = number(planner, 0), .slots = number(planner, 1)};
  Expr *inside = expr_bool(planner->pool, true);
  unsigned distinct = 0;
  for (int i = 0; i < update->key_count; i++) {
    Expr *key = update->keys[i], *extent = update->key_extents[i];
    Expr *plain = simplify_expr(facts, without_maps(key, DEEPEST_KEY, &(Map){.arena = planner->arena}));
    unsigned axes = axes_in(plain);
    int axis = axes ? __builtin_ctz(axes) : 0;
    if (axes == 1U << axis &&
        tells_apart(planner, plain, expr_axis(planner->pool, axis), on_sizes(planner, update->domain[axis])))
      distinct |= axes;
    repeats.key = expr_add(expr_mul(repeats.key, extent), key);
    inside = expr_and(inside, expr_and(expr_at_most(number(planner, 0), key), expr_less(key, extent)));
  }
  for (int axis = 0; axis < update->rank; axis++) {
    if (expr_is(on_sizes(planner, update->domain[axis]), 1)) distinct |= 1U << axis;
    if (update->key_axes >> axis & 1) repeats.slots = expr_mul(repeats.slots, update->domain[axis]);
  }
  repeats.key = expr_select(inside, repeats.key, number(planner, -1));
  return update->key_axes & ~distinct ? arena_copy(planner->arena, &repeats, sizeof repeats) : NULL;
}

// Whether each slot names a run of memory, so that a block for each is no waste.
static bool has_rows(const Sink *sink) {
  const Update *update = sink->repeats->update;
  return update->rank == 1 || !(update->key_axes >> (update->rank - 1) & 1);
}

// The one digit that numbers the slots, if blocks can compare their keys before they do anything else. Or NULL.
static Digit *slot_digit(Space *space, const Member *member) {
  ExprList parts = expr_parts(member->key);
  EACH(part, parts) {
    if ((*part)->op == OP_REDUCE || (*part)->op == OP_PICK) return NULL;
    EACH(store, space->stores) {
      if ((*part)->op == OP_LOAD && store->buffer->overwrites == buffer_of_load(*part)) return NULL;
    }
  }
  VarSet slots = 0, reduced = space->fenced;
  for (int axis = 0; axis < member->sink->rank; axis++)
    if (member->sink->repeats->update->key_axes >> axis & 1) slots |= digits_in(space, member->axes[axis]);
  EACH(reduction, space->reductions) {
    if ((*reduction)->kind == REDUCE_PARTIAL || space->planner->options->batch_invariant) return NULL;
    reduced |= (*reduction)->over;
  }
  EACH(each, space->digits) {
    Digit *digit = *each;
    if (digit->bit != slots || digit->bit & reduced || digit->is_owned || digit->is_picked || digit->may_be_empty)
      continue;
    // A store that another member makes past the last slot would have no key.
    return is_known(space->planner, expr_equal(digit->extent, member->sink->repeats->slots)) ? digit : NULL;
  }
  return NULL;
}

static bool take_turns(Space *space, const Member *member) {
  Digit *slot = has_rows(member->sink) ? slot_digit(space, member) : NULL;
  Expr *key = simplify_expr(space->facts, member->key);
  if (!slot || (space->slot && (space->slot != slot || space->slot_key != key))) return false;
  if (!ask(space->planner, expr_with_int(OP_LE, slot->extent, MOST_COMPARED_SLOTS))) return false;
  space->slot = slot;
  space->slot_key = key;
  EACH(store, space->stores) store->is_last_turn |= store->buffer == member->sink->buffer;
  return true;
}

static Expr *election_in(Space *space, const Member *member) {
  const Sink *sink = member->sink;
  Expr *is_elected = sink->repeats ? sink->repeats->is_elected : NULL;
  return is_elected ? at_axes(space, is_elected, sink->rank, member->axes) : NULL;
}

bool is_safe_from_repeats(Space *space, const Member *member) {
  if (!member->sink->repeats) return true;
  Expr *is_elected = election_in(space, member);
  if (!is_elected) return take_turns(space, member);
  // A slot that lost may read anything, so none of its results can be used.
  EACH(other, space->members) {
    if (election_in(space, other) != is_elected) return false;
  }
  return true;
}

// The slot's number for each key. It is read only where it was written, so it needs no clearing.
static Tensor *table_of_writers(Planner *planner, const Sink *sink, Expr *slot) {
  const Update *update = sink->repeats->update;
  // Tensors that are updated through the same indices share one, and so can share a kernel.
  Expr *identity = expr_op(OP_ADD, 3, (Expr *[]){sink->repeats->key, slot, sink->repeats->slots});
  Tensor *table = map_get(&planner->writer_tables, identity);
  if (table) return table;
  Sink election = {.buffer = workspace_buffer(planner, "writer", TYPE_I64, update->key_count, update->key_extents)};
  Map axes = {.arena = planner->arena};
  for (int axis = 0; axis < update->rank; axis++) {
    if (!(update->key_axes >> axis & 1)) continue;
    map_put(&axes, expr_axis(planner->pool, axis), expr_axis(planner->pool, election.rank));
    election.domain[election.rank++] = update->domain[axis];
  }
  for (int i = 0; i < update->key_count; i++) election.target[i] = expr_substitute(update->keys[i], &axes);
  election.value = expr_convert(expr_substitute(slot, &axes), TYPE_I64);
  election.reason = arena_printf(planner->arena, "indices into `%s` may repeat, so a writer is chosen for each row",
                                 sink->buffer->node.name);
  add_sink(planner, election);
  table = tensor_in(planner, election.buffer);
  map_put(&planner->writer_tables, identity, table);
  return table;
}

bool elect_writers(Planner *planner, Sink *sink) {
  Repeats *repeats = sink->repeats;
  if (!repeats || repeats->is_elected) return false;
  const Update *update = repeats->update;
  Expr *slot = number(planner, 0), *row = number(planner, 1), *keys[MAX_RANK];
  for (int axis = 0; axis < update->rank; axis++) {
    if (update->key_axes >> axis & 1)
      slot = expr_add(expr_mul(slot, update->domain[axis]), expr_axis(planner->pool, axis));
    else
      row = expr_mul(row, update->domain[axis]);
  }
  if (estimate(planner, row) < NARROWEST_ELECTED_ROW) return false;
  memcpy(keys, update->keys, sizeof keys);
  Expr *writer = expr_read(planner->pool, table_of_writers(planner, sink, slot), 0, keys);
  repeats->is_elected = expr_equal(writer, expr_convert(slot, TYPE_I64));
  sink->condition = sink->condition ? expr_and(sink->condition, repeats->is_elected) : repeats->is_elected;
  return true;
}
