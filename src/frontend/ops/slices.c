// Python's slices. A bound may be as far out as an i64 goes, so nothing is added to one before it is clamped.
#include "frontend/ops/builtin.h"

// Below this, a constant is safe in any sum or product with a stride.
enum { SMALL = 1 << 24 };

static bool is_small(const Expr *e) { return expr_is_const(e) && e->integer >= 0 && e->integer < SMALL; }

Expr *stepped_count(Expr *length, Expr *step) {
  if (is_small(step) && !expr_is_const(length)) return quotient(offset_by(length, step->integer - 1), step);
  return offset_by(quotient(offset_by(length, -1), step), 1);
}

// A bound, counted from the end when negative, within [low, extent + low]. `low` is 0 going up, and -1 going down.
static Expr *clamp_bound(Context *c, Expr *bound, Expr *extent, int low) {
  if (expr_is(bound, 0) && !low) return bound;
  Expr *from_start = least(bound, offset_by(extent, low));
  if (is_nonnegative(c, bound)) return from_start;
  Expr *from_end = fold_with_int(OP_MAX, plus(extent, fold_with_int(OP_MIN, bound, 0)), low);
  return choose(negative(bound), from_end, from_start);
}

static Expr *span(Expr *start, Expr *stop) { return fold_with_int(OP_MAX, minus(stop, start), 0); }

static Range upward_range(Context *c, Expr *start, Expr *stop, Expr *step, Expr *extent) {
  // A start beyond the end gives an empty range either way, so a small one needs no clamp.
  Expr *first = !start ? expr_index(c->pool, 0) : is_small(start) ? start : clamp_bound(c, start, extent, 0);
  Expr *end = stop ? clamp_bound(c, stop, extent, 0) : extent;
  return (Range){first, step, stepped_count(expr_is(first, 0) ? end : span(first, end), step)};
}

static Range downward_range(Context *c, Expr *start, Expr *stop, Expr *step, Expr *extent) {
  Expr *first = start ? clamp_bound(c, start, extent, -1) : offset_by(extent, -1);
  Expr *length = stop ? span(clamp_bound(c, stop, extent, -1), first) : offset_by(first, 1);
  Expr *stride = fold_unary(OP_NEG, fold_with_int(OP_MAX, step, -INT64_MAX));
  return (Range){first, step, stepped_count(length, stride)};
}

static Expr *optional_bound(Context *c, const Value *bound) {
  if (is_none(bound)) return NULL;
  if (bound->kind == VALUE_TENSOR)
    fail(c, "a slice's bound cannot be a tensor; index with a tensor instead, as in x[start + arange(n)]");
  if (bound->wide) return expr_index(c->pool, *bound->wide < 0 ? -INT64_MAX : INT64_MAX);
  return as_integer(c, bound, "a slice's bound");
}

// Any step longer than the extent picks one element, so a clamp changes nothing but keeps addresses from overflowing.
static Expr *tamed_step(Expr *step, Expr *extent) {
  if (expr_is_const(step) && step->integer > -SMALL && step->integer < SMALL) return step;
  Expr *longest = fold_with_int(OP_MAX, extent, 1);
  return greatest(least(step, longest), fold_unary(OP_NEG, longest));
}

Range slice_range(Context *c, const Value *slice, Expr *extent) {
  Expr *start = optional_bound(c, slice->items.items[0]), *stop = optional_bound(c, slice->items.items[1]);
  Expr *step = optional_bound(c, slice->items.items[2]);
  if (!step) step = expr_index(c->pool, 1);
  require(c, fold_with_int(OP_NE, step, 0), "a slice's step cannot be zero");
  Range range;
  if (is_nonnegative(c, step)) {
    range = upward_range(c, start, stop, step, extent);
  } else if (expr_is_const(step)) {
    range = downward_range(c, start, stop, step, extent);
  } else {
    Range up = upward_range(c, start, stop, step, extent), down = downward_range(c, start, stop, step, extent);
    Expr *goes_up = at_least_int(step, 1);
    guess(c, goes_up);
    range = (Range){choose(goes_up, up.start, down.start), step, choose(goes_up, up.extent, down.extent)};
  }
  range.step = tamed_step(step, extent);
  if (range.extent->count)
    label_extent(c, range.extent,
                 arena_printf(c->arena, "len(%s:%s%s%s)", start ? extent_text(c, start) : "",
                              stop ? extent_text(c, stop) : "", expr_is(step, 1) ? "" : ":",
                              expr_is(step, 1) ? "" : extent_text(c, step)));
  return range;
}
