#include "passes/schedule/pieces.h"

enum { MOST_SINKS = 16 };

static bool holds_a_reduction(Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op == OP_REDUCE) return true;
  }
  return false;
}

static void cut(Planner *planner, Sink *sink, int axis, Expr *edge) {
  Sink *rest = add_sink(planner, *sink);
  Map shifted = {.arena = planner->arena};
  map_put(&shifted, expr_axis(planner->pool, axis), expr_add(expr_axis(planner->pool, axis), edge));
  rest->value = expr_substitute(sink->value, &shifted);
  for (int d = 0; d < sink->buffer->rank; d++) rest->target[d] = expr_substitute(sink->target[d], &shifted);
  rest->domain[axis] = on_sizes(planner, expr_sub(sink->domain[axis], edge));
  sink->domain[axis] = edge;
}

bool cut_between_pieces(Space *space) {
  Planner *planner = space->planner;
  const Member *member = space->members.items;
  Sink *sink = member->sink;
  if (space->reductions.count < 2 || sink->partial || sink->condition || sink->defines || sink->buffer->overwrites ||
      sink->pieces || planner->sinks.count >= MOST_SINKS)
    return false;
  ExprList all = store_expressions(planner->arena, &space->stores);
  EACH(e, all) {
    if ((*e)->op != OP_SELECT || !(digits_in(space, (*e)->args[0]) & ~owned_digits(space))) continue;
    Expr *variable = NULL, *edge = edge_of(space, (*e)->args[0], &variable);
    for (int axis = 0; edge && axis < sink->rank - 1; axis++) {
      if (variable != member->axes[axis] ||
          !is_known(planner, expr_and(expr_less(number(planner, 0), edge), expr_less(edge, sink->domain[axis]))))
        continue;
      if (!holds_a_reduction((*e)->args[1]) || !holds_a_reduction((*e)->args[2])) continue;
      cut(planner, sink, axis, edge);
      return true;
    }
  }
  return false;
}
