#include "passes/schedule/fuse/updates.h"

#include <math.h>

#include "passes/schedule/fuse/space.h"

enum { MOST_MASKED = 8, MOST_IN_A_TURN = 16, WIDEST_MARGIN = 16, SPARSEST = 16 };

// Digits with one number are one variable. These are apart from those of any real space, and from each other.
enum { READER_DIGITS = MAX_LOCALS / 2, WRITER_DIGITS = READER_DIGITS + MAX_AXES };

// Fills in what the sink writes at new digits, and gives the facts with those.
static Facts *any_target(Planner *planner, Facts *facts, const Sink *sink, int first_digit, Expr **target) {
  Space space = {.planner = planner, .variables_made = first_digit};
  Map digits = {.arena = planner->arena};
  for (int axis = 0; axis < sink->rank; axis++)
    map_put(&digits, expr_axis(planner->pool, axis), add_digit(&space, sink->domain[axis], false)->variable);
  for (int d = 0; d < sink->buffer->rank; d++) target[d] = expr_substitute(sink->target[d], &digits);
  return facts_with_digits(facts, &space.digits);
}

bool misses(Planner *planner, Facts *facts, const Sink *sink, Expr *const *indices) {
  if (!sink->pieces) return false;
  Expr *target[MAX_AXES];
  facts = any_target(planner, facts, sink, WRITER_DIGITS, target);
  for (int d = 0; d < sink->buffer->rank; d++)
    if (prove(facts, expr_binary(OP_NE, indices[d], target[d]))) return true;
  return false;
}

static bool can_share_turn(Planner *planner, const Sink *sink, const Sink *before) {
  Expr *target[MAX_AXES] = {0};
  Facts *facts = any_target(planner, planner->variant.facts, sink, READER_DIGITS, target);
  int sinks = 0;
  for (const Sink *other = before; other && other->turn == before->turn; other = other->before)
    if (++sinks == MOST_IN_A_TURN || !misses(planner, facts, other, target)) return false;
  return true;
}

// The one dimension in which the targets differ, or -1. With several, an index would not tell which thread writes it.
static int differing_dimension(Planner *planner, const Sink *a, const Sink *b) {
  int differing = -1;
  for (int d = 0; d < a->buffer->rank; d++) {
    if (on_sizes(planner, a->target[d]) == on_sizes(planner, b->target[d])) continue;
    if (differing >= 0) return -1;
    differing = d;
  }
  return differing;
}

// Makes `sink` the next piece of `whole`, along a last axis, as `stack` would.
static bool append_piece(Planner *planner, Sink *whole, const Sink *sink) {
  if (whole->pieces == MOST_EQUAL_PIECES || sink->rank == MAX_RANK || whole->rank != sink->rank + (whole->pieces > 1))
    return false;
  if (whole->condition != sink->condition || !whole->repeats != !sink->repeats) return false;
  for (int axis = 0; axis < sink->rank; axis++)
    if (on_sizes(planner, whole->domain[axis]) != on_sizes(planner, sink->domain[axis])) return false;
  int d = differing_dimension(planner, whole, sink);
  if (d < 0) return false;
  Facts *facts = planner->variant.facts;
  Expr *piece = expr_axis(planner->pool, sink->rank), *count = number(planner, whole->pieces);
  Expr *gap = on_sizes(planner, expr_sub(sink->target[d], with_value(facts, whole->target[d], piece, count)));
  if (whole->pieces == 1 ? !gap->on_host : !expr_is(gap, 0)) return false;
  whole->target[d] = on_sizes(planner, expr_add(whole->target[d], expr_mul(gap, piece)));
  whole->value = expr_select(expr_less(piece, count), whole->value, sink->value);
  whole->domain[sink->rank] = number(planner, ++whole->pieces);
  whole->rank = sink->rank + 1;
  return true;
}

Sink *add_update(Planner *planner, Sink sink, Sink *before) {
  bool shares_turn = before && sink.pieces && can_share_turn(planner, &sink, before);
  if (shares_turn && append_piece(planner, before, &sink)) return before;
  sink.before = before;
  sink.turn = before ? before->turn + !shares_turn : 0;
  return add_sink(planner, sink);
}

// The slice that an assignment takes along one dimension. False where it has steps or comes from data.
static bool find_slice(Planner *planner, const Update *update, int d, Expr **start, Expr **length) {
  Expr *target = on_sizes(planner, update->target[d]);
  *start = host_terms(target);
  *length = number(planner, 1);
  if (target->on_host) return true;
  for (int axis = 0; axis < update->rank; axis++) {
    *length = update->domain[axis];
    if (on_sizes(planner, expr_sub(target, *start)) == expr_axis(planner->pool, axis)) return true;
  }
  return false;
}

Expr *dense_mask(Planner *planner, const Tensor *updated) {
  Expr *mask = expr_bool(planner->pool, false);
  double filled = 0;
  bool is_ragged = false;
  for (int count = 0; updated->kind == TENSOR_UPDATE; updated = updated->update->base) {
    if (!updated->body || ++count > MOST_MASKED) return NULL;
    Expr *inside = expr_bool(planner->pool, true), *start, *length;
    double share = 1;
    for (int d = 0; d < updated->rank; d++) {
      if (!find_slice(planner, updated->update, d, &start, &length)) return NULL;
      Expr *axis = expr_axis(planner->pool, d), *margin = on_sizes(planner, expr_sub(updated->extents[d], length));
      inside = expr_and(inside, expr_and(expr_at_most(start, axis), expr_less(axis, expr_add(start, length))));
      share *= estimate(planner, length) / fmax(estimate(planner, updated->extents[d]), 1);
      is_ragged |=
          d == updated->rank - 1 && expr_is_const(margin) && margin->integer > 0 && margin->integer <= WIDEST_MARGIN;
    }
    mask = expr_or(mask, inside);
    filled += share;
  }
  return is_ragged && filled >= 1 - 1.0 / SPARSEST ? mask : NULL;
}
