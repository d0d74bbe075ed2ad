// An expression *carries* the axis if it is its value at the run's start plus the place in the run. The axis does, as
// does a sum with one such term, and the remainder of one by a multiple of the width. A quotient by such a multiple, or
// a comparison with one, is the same all along the run.
#include "passes/schedule/tiles/runs.h"

typedef enum { SAME, CARRIES, VARIES } Change;

typedef struct {
  Planner *planner;
  Expr *axis;
  int width;
  Expr *needed; // of the host
  Map changes;
} Checker;

static bool need_multiple(Checker *c, Expr *value) {
  Expr *condition = on_sizes(c->planner, expr_with_int(OP_EQ, expr_with_int(OP_MOD, value, c->width), 0));
  c->needed = expr_and(c->needed, condition);
  return !expr_is(condition, false);
}

// At the start of a run.
static bool is_aligned(Checker *c, Expr *e) {
  if (e == c->axis || facts_divisor(c->planner->variant.facts, e) % c->width == 0) return true;
  if (e->on_host) return need_multiple(c, e);
  if (e->op == OP_MUL) {
    for (int i = 0; i < e->count; i++)
      if (e->args[i] == c->axis) return true;
    return need_multiple(c, host_factor(e));
  }
  if (e->op == OP_ADD) {
    // Terms such as C * row and 3 * C * head ask the same of C.
    for (int i = 0; i < e->count; i++)
      if (!e->args[i]->on_host && !is_aligned(c, e->args[i])) return false;
    return need_multiple(c, host_terms(e));
  }
  if (e->op != OP_MOD && e->op != OP_SELECT) return false;
  return is_aligned(c, e->args[e->count - 2]) && is_aligned(c, e->args[e->count - 1]);
}

static Change change_of(Checker *c, Expr *e);

static Change change_of_order(Checker *c, Expr *e) {
  Change left = change_of(c, e->args[0]), right = change_of(c, e->args[1]);
  if (left == SAME && right == SAME) return SAME;
  if (left + right != CARRIES) return VARIES;
  // The step lies between the carrying side's values -1 and 0.
  Expr *gap = left == CARRIES ? expr_with_int(OP_SUB, expr_sub(e->args[0], e->args[1]), e->op == OP_LE)
                              : expr_with_int(OP_SUB, expr_sub(e->args[1], e->args[0]), e->op == OP_LT);
  return is_aligned(c, on_sizes(c->planner, gap)) ? SAME : VARIES;
}

static Change work_out(Checker *c, Expr *e) {
  if ((e->op == OP_LT || e->op == OP_LE) && e->args[0]->type == TYPE_INDEX) return change_of_order(c, e);
  int carriers = 0;
  for (int i = 0; i < e->count; i++) {
    Change change = change_of(c, e->args[i]);
    if (change == VARIES) return VARIES;
    carriers += change == CARRIES;
  }
  if (!carriers) return SAME;
  if (e->op == OP_SELECT && carriers == 2) return CARRIES;
  if (carriers > 1) return VARIES;
  if (e->op == OP_ADD) return CARRIES;
  bool divides = (e->op == OP_FLOOR_DIV || e->op == OP_MOD) && e->args[1]->on_host;
  if (!divides || !is_aligned(c, e->args[0]) || !need_multiple(c, e->args[1])) return VARIES;
  return e->op == OP_MOD ? CARRIES : SAME;
}

static Change change_of(Checker *c, Expr *e) {
  static Change changes[] = {SAME, CARRIES, VARIES};
  if (e->on_host || e->op == OP_VAR) return e == c->axis ? CARRIES : SAME;
  if (!map_get(&c->changes, e)) map_put(&c->changes, e, &changes[work_out(c, e)]);
  return *(Change *)map_get(&c->changes, e);
}

static bool assume_needed(Checker *c, const Buffer *buffer, Alignment alignment) {
  Planner *planner = c->planner;
  int bytes = c->width * type_bytes(buffer->storage);
  if (buffer->param)
    c->needed = expr_and(c->needed, expr_with_int(OP_EQ, expr_with_int(OP_MOD, buffer->address, bytes), 0));
  Expr *needed = on_sizes(planner, c->needed);
  if (expr_is_const(needed)) return needed->integer;
  planner->mode_was_used |= planner->mode == MODE_VECTOR || alignment == ALIGNMENT_OPTIONAL;
  if (planner->mode > (alignment == ALIGNMENT_VITAL ? MODE_RAGGED : MODE_VECTOR)) return false;
  ExprList each = operands_of(OP_AND, needed);
  EACH(condition, each) {
    if (!assume(planner, *condition)) return false;
  }
  return true;
}

bool moves_in_runs(Planner *planner, const Buffer *buffer, Expr *offset, Expr *condition, const TileAxis *axis,
                   int width, Alignment alignment) {
  Checker c = {planner, axis->variable, width, expr_bool(planner->pool, true), {.arena = planner->arena}};
  bool starts_aligned = axis->number || expr_is(axis->first, 0);
  return starts_aligned && width * type_bytes(buffer->storage) <= VECTOR_BYTES && change_of(&c, offset) == CARRIES &&
         is_aligned(&c, offset) && change_of(&c, condition) == SAME && need_multiple(&c, axis->extent) &&
         assume_needed(&c, buffer, alignment);
}

bool could_move_in_runs(Planner *planner, Expr *offset, Expr *condition, Expr *axis, int width) {
  Checker c = {planner, axis, width, expr_bool(planner->pool, true), {.arena = planner->arena}};
  return change_of(&c, offset) == CARRIES && is_aligned(&c, offset) && change_of(&c, condition) == SAME;
}

bool assume_aligned(Planner *planner, const Buffer *buffer, const ExprList *values, int width, Alignment alignment) {
  Checker c = {planner, NULL, width, expr_bool(planner->pool, true), {0}};
  EACH(value, *values) {
    if (!is_aligned(&c, *value)) return false;
  }
  return assume_needed(&c, buffer, alignment);
}

Expr *with_wide_loads(Planner *planner, Expr *e, const TileAxis *axis, int width, Alignment alignment) {
  ExprList parts = expr_parts(e);
  Map marked = {.arena = planner->arena};
  EACH(part, parts) {
    if ((*part)->op != OP_LOAD) continue;
    const Buffer *buffer = buffer_of_load(*part);
    Expr wide = **part;
    wide.field =
        width * type_bytes(buffer->storage) <= VECTOR_BYTES ? width : VECTOR_BYTES / type_bytes(buffer->storage);
    if (moves_in_runs(planner, buffer, wide.args[0], wide.args[1], axis, wide.field, alignment))
      map_put(&marked, *part, expr_intern(planner->pool, wide));
  }
  return expr_substitute(e, &marked);
}
