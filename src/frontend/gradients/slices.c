// The gradient of a tensor that is taken apart, as stacked weights are by `w[layer]`, is a concatenation. As a sum of
// masked terms it would cost each element a test and an addition for every slice.
#include <stdlib.h>

#include "frontend/gradients/linear.h"
#include "frontend/gradients/terms.h"
#include "frontend/library.h"
#include "ir/evaluate.h"

enum { FEWEST_JOINED = 5 };

typedef struct {
  int64_t low, high;
  int order; // among the terms
  Term term; // without the conditions that say this
} Slice;

static bool find_slice(Context *c, Term term, Expr *axis, int64_t extent, Slice *slice) {
  *slice = (Slice){0, extent, slice->order, unmasked(term.value)};
  ExprList conditions = conjuncts_of(c, term.mask);
  EACH(condition, conditions) {
    Bounds bounds = bounds_in(*condition, axis);
    Expr *low = bounds.low && bounds.low->on_host ? evaluate(bounds.low, &c->binds) : NULL;
    Expr *high = bounds.high && bounds.high->on_host ? evaluate(bounds.high, &c->binds) : NULL;
    if (low && low->integer > slice->low) slice->low = low->integer;
    if (high && high->integer < slice->high) slice->high = high->integer;
    if (!low && !high) slice->term = masked(slice->term, *condition);
  }
  return slice->low < slice->high && slice->high - slice->low < extent;
}

static int compare_slices(const void *first, const void *second) {
  const Slice *a = first, *b = second;
  return a->low != b->low ? (a->low < b->low ? -1 : 1) : a->order - b->order;
}

static void add_piece(Context *c, ValueList *pieces, Shape shape, int dimension, Slice slice) {
  if (slice.low == slice.high) return;
  Shape index = axes_of(c, shape.rank);
  index.at[dimension] = offset_by(index.at[dimension], slice.low);
  shape.at[dimension] = expr_index(c->pool, slice.high - slice.low);
  append_value(c, pieces, make_map(c, &shape, at_index(c, dense(slice.term), index.rank, index.at)));
}

static TermList joined_along(Context *c, const Shape *shape, int dimension, int64_t extent, TermList terms) {
  VEC(Slice) slices = {0};
  TermList others = {0};
  for (int i = 0; i < terms.count; i++) {
    Slice slice = {.order = i};
    if (find_slice(c, terms.items[i], expr_axis(c->pool, dimension), extent, &slice))
      PUSH(c->arena, &slices, slice);
    else
      PUSH(c->arena, &others, terms.items[i]);
  }
  if (slices.count < FEWEST_JOINED) return terms;
  qsort(slices.items, (size_t)slices.count, sizeof *slices.items, compare_slices);
  ValueList pieces = {0};
  Slice gap = {.term = unmasked(expr_integer(c->pool, terms.items[0].value->type, 0))};
  EACH(slice, slices) {
    if (slice->low < gap.low || pieces.count + 3 > MAX_PIECES) {
      PUSH(c->arena, &others, terms.items[slice->order]);
      continue;
    }
    gap.high = slice->low;
    add_piece(c, &pieces, *shape, dimension, gap);
    add_piece(c, &pieces, *shape, dimension, *slice);
    gap.low = slice->high;
  }
  if (terms.count - others.count < FEWEST_JOINED) return terms;
  gap.high = extent;
  add_piece(c, &pieces, *shape, dimension, gap);
  const Builtin *cat = map_get(&c->library->builtins, intern(&c->library->names, "cat"));
  const Value *args[] = {tuple_value(c, pieces), integer_value(c, dimension)};
  Tensor *whole = cat->run(c, &(Call){.name = cat->name, .args = args})->tensor;
  PUSH(c->arena, &others, unmasked(own_element(c, whole, 0)));
  return others;
}

TermList with_slices_joined(Context *c, const Domain *domain, TermList terms) {
  if (terms.count < FEWEST_JOINED || domain->rank > MAX_RANK) return terms;
  Shape shape = {0};
  for (int d = 0; d < domain->rank; d++) append_dimension(c, &shape, domain->extents[d]);
  for (int d = 0; d < shape.rank; d++) {
    Expr *extent = evaluate(shape.at[d], &c->binds);
    // A slice that is read twice leaves a term for the next round.
    for (int before = INT32_MAX; extent && terms.count < before;) {
      before = terms.count;
      terms = joined_along(c, &shape, d, extent->integer, terms);
    }
  }
  return terms;
}
