// Rewrites the selections that concatenations and rolls leave, so that their branches share reads.
#include "passes/schedule/fuse/inliner.h"

enum { MOST_BRANCHES = 8 };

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

// A choice between two rows of one tensor, as in a roll, is one read of a chosen row. Along the last dimension the two
// reads stay, since they keep their vectors.
static Expr *as_one_read(Space *space, Expr *e) {
  if (e->op != OP_SELECT || e->args[1]->op != OP_READ || e->args[2]->op != OP_READ) return e;
  Expr *first = e->args[1], *second = e->args[2], *indices[MAX_AXES];
  int last = first->count - 1;
  VarSet set = digits_in(space, e->args[0]);
  if (first->tensor != second->tensor || first->field != second->field || last < 1) return e;
  if (first->args[last] != second->args[last] || set & digits_in(space, first->args[last]) ||
      !(set & digits_in(space, first)))
    return e;
  for (int d = 0; d <= last; d++)
    indices[d] = simplify_expr(space->facts, expr_select(e->args[0], first->args[d], second->args[d]));
  return expr_rebuild(first, first->count, indices);
}

Expr *with_shared_reads(Space *space, Expr *body) { return as_one_read(space, by_branch(space, body, NULL, 0)); }
