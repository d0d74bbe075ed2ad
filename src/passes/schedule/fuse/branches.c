// Rewrites the selections that concatenations and rolls leave, so that their branches share reads.
#include "passes/schedule/fuse/inliner.h"

enum { MOST_BRANCHES = 8, MOST_CHANNELS = 4 };

// Where a branch of a concatenation is taken at only one value of a short digit, it gets that value, so that all
// branches name an element alike. `values` has a bit for each value of `digit` that is still possible.
static Expr *by_branch(Space *space, Expr *e, const Digit *digit, unsigned values) {
  if (digit && !(values & (values - 1)))
    return values ? with_value(space->facts, e, digit->variable, number(space->planner, __builtin_ctz(values))) : e;
  if (e->op != OP_SELECT) return e;
  VarSet set = digits_in(space, e->args[0]);
  EACH(each, space->digits) {
    if (digit || (*each)->bit != set || !expr_is_const((*each)->extent) || (*each)->extent->integer > MOST_BRANCHES)
      continue;
    digit = *each;
    values = (1U << digit->extent->integer) - 1;
  }
  if (!digit || digit->bit != set) return e;
  unsigned taken = 0;
  for (int value = 0; value < digit->extent->integer; value++) {
    Expr *choice = with_value(space->facts, e->args[0], digit->variable, number(space->planner, value));
    if (!expr_is_const(choice)) return e;
    taken |= (unsigned)choice->integer << value;
  }
  return expr_select(e->args[0], by_branch(space, e->args[1], digit, values & taken),
                     by_branch(space, e->args[2], digit, values & ~taken));
}

static Expr *past_inlined_views(Space *space, Expr *e) {
  while (e->op == OP_READ && e->tensor->kind == TENSOR_MAP && e->tensor->body->op == OP_READ && !e->tensor->cycle &&
         !is_stored(space->planner, e->tensor))
    e = at_axes(space, e->tensor->body, e->count, e->args);
  return e;
}

// The first of the dimensions that vectors run along: the last, or the one before a few channels.
static int first_of_row(const Tensor *tensor) {
  int d = tensor->rank - 1;
  return d > 0 && expr_is_const(tensor->extents[d]) && tensor->extents[d]->integer <= MOST_CHANNELS ? d - 1 : d;
}

// A choice between rows of one tensor, as in a roll or at an edge that `cat` repeats, is one read of a chosen row.
// Along a row the reads stay apart, since they keep their vectors.
static Expr *as_one_read(Space *space, Expr *e) {
  if (e->op != OP_SELECT) return e;
  Expr *first = as_one_read(space, e->args[1]), *second = as_one_read(space, e->args[2]), *indices[MAX_AXES];
  if (first->op != OP_READ || second->op != OP_READ) return e;
  if (first->tensor != second->tensor) {
    first = past_inlined_views(space, first);
    second = past_inlined_views(space, second);
  }
  VarSet set = digits_in(space, e->args[0]);
  if (first->tensor != second->tensor || first->field != second->field || first->count < 2 ||
      !(set & (digits_in(space, first) | digits_in(space, second))))
    return e;
  for (int d = first_of_row(first->tensor); d < first->count; d++)
    if (first->args[d] != second->args[d] || set & digits_in(space, first->args[d])) return e;
  for (int d = 0; d < first->count; d++)
    indices[d] = simplify_expr(space->facts, expr_select(e->args[0], first->args[d], second->args[d]));
  return expr_rebuild(first, first->count, indices);
}

Expr *with_shared_reads(Space *space, Expr *body) { return as_one_read(space, by_branch(space, body, NULL, 0)); }
