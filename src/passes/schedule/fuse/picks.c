// Finds butterflies. A tensor that is read at both values of one bit is computed at the thread's own value of it, and
// the other is picked from a register or a lane. Without this, each level of a transform would double the work.
#include <assert.h>

#include "passes/schedule/fuse/inliner.h"

enum { MOST_READS = 4, MOST_PICKED_BITS = 9 };

static Expr *pick(Expr *value, Digit *digit, Expr *at) {
  assert(value);
  digit->is_picked = true;
  Expr *operands[] = {value, at};
  return expr_intern(value->pool,
                     (Expr){.op = OP_PICK, .type = value->type, .node = &digit->node, .count = 2, .args = operands});
}

static bool can_pick(const Inliner *inliner, const Digit *digit) {
  int picked = 0;
  EACH(other, inliner->space->digits) picked += (*other)->is_picked && *other != digit;
  return expr_is(digit->extent, 2) && !digit->is_atomic && digit->bit & inliner->active && picked < MOST_PICKED_BITS;
}

// The read that is `low` where the digit is 0 and `high` where it is 1, when these lie a fixed step apart.
static Expr *read_between(Space *space, Expr *low, Expr *high, const Digit *digit) {
  Expr *indices[MAX_AXES];
  for (int d = 0; d < low->count; d++) {
    Expr *step = simplify_expr(space->facts, expr_sub(high->args[d], low->args[d]));
    if (!step->on_host || !prove(space->facts, expr_at_most(number(space->planner, 0), step))) return NULL;
    indices[d] = simplify_expr(space->facts, expr_add(low->args[d], expr_mul(step, digit->variable)));
  }
  return expr_rebuild(low, low->count, indices);
}

static bool pick_pair(Inliner *inliner, Expr *first, Expr *second, Digit *digit) {
  Space *space = inliner->space;
  Expr *zero = number(space->planner, 0), *one = number(space->planner, 1);
  if (digits_in(space, first) & digit->bit) {
    Expr *other = simplify_expr(space->facts, expr_sub(one, digit->variable));
    if (with_value(space->facts, first, digit->variable, other) != second) return false;
    Expr *low = with_value(space->facts, first, digit->variable, zero);
    if (read_between(space, low, with_value(space->facts, first, digit->variable, one), digit) != first) return false;
    map_put(&inliner->bodies, second, pick(first, digit, other));
    return true;
  }
  Expr *own = read_between(space, first, second, digit);
  if (!own) return false;
  map_put(&inliner->bodies, first, pick(own, digit, zero));
  map_put(&inliner->bodies, second, pick(own, digit, one));
  want(inliner, own);
  return true;
}

// Loading twice is as cheap as picking.
static bool is_view_of_memory(const Planner *planner, const Tensor *tensor) {
  while (!is_stored(planner, tensor) && tensor->kind == TENSOR_MAP && tensor->body->op == OP_READ)
    tensor = tensor->body->tensor;
  return is_stored(planner, tensor);
}

void pick_pairs(Inliner *inliner, Tensor *tensor, ExprList *reads) {
  int count = reads->count;
  if (count < 2 || count > MOST_READS || tensor->kind != TENSOR_MAP || is_view_of_memory(inliner->planner, tensor))
    return;
  for (int i = 0; i < count * count; i++) {
    Expr *first = reads->items[i / count], *second = reads->items[i % count];
    EACH(digit, inliner->space->digits) {
      if (first == second || map_get(&inliner->bodies, first) || map_get(&inliner->bodies, second)) break;
      if (can_pick(inliner, *digit)) pick_pair(inliner, first, second, *digit);
    }
  }
}
