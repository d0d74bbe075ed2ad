#include "passes/schedule/fuse/pieces.h"

#include "passes/schedule/accesses.h"
#include "passes/schedule/fuse/inliner.h"

enum { MOST_VIEWS = 8 };

static bool holds_a_reduction(Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op == OP_REDUCE) return true;
  }
  return false;
}

static void cut(Planner *planner, Sink *sink, int axis, Expr *edge) {
  sink->stands_alone |= axis < sink->rank - 1;
  add_sink(planner, slice_of_sink(planner, sink, axis, edge, expr_sub(sink->domain[axis], edge)));
  sink->domain[axis] = edge;
}

// Cuts where the sink's axis meets the edge of this comparison, if that lies inside.
static bool cut_at(const Space *space, const Expr *comparison, int first_axis, int end_axis) {
  Planner *planner = space->planner;
  const Member *member = space->members.items;
  Expr *variable = NULL, *edge = edge_of(space, comparison, &variable);
  for (int axis = first_axis; edge && axis < end_axis; axis++) {
    Expr *extent = on_sizes(planner, member->sink->domain[axis]);
    // Padding up to a length may turn out to be none.
    Expr *is_inside = expr_and(expr_less(number(planner, 0), edge), expr_at_most(edge, extent));
    if (variable != member->axes[axis] || !is_known(planner, is_inside)) continue;
    Expr *pieces = exact_quotient(planner->variant.facts, extent, edge);
    if (pieces && expr_is_const(pieces) && pieces->integer <= MOST_EQUAL_PIECES) return false;
    cut(planner, member->sink, axis, edge);
    return true;
  }
  return false;
}

// A reduction takes the digits of its own piece of a row only once that piece stands alone.
static bool cut_row(Planner *planner, Sink *sink) {
  Space *space = space_of_sink(planner, sink);
  renew_facts(space);
  Expr *value = at_axes(space, sink->value, sink->rank, space->members.items[0].axes);
  for (int depth = 0; depth < MOST_VIEWS && value->op != OP_SELECT; depth++) {
    if (value->op == OP_CONVERT)
      value = value->args[0];
    else if (value->op == OP_READ && value->tensor->kind == TENSOR_MAP && !is_stored(planner, value->tensor))
      value = at_axes(space, value->tensor->body, value->tensor->rank, value->args);
  }
  return value->op == OP_SELECT && sink->rank > 1 && cut_at(space, value->args[0], sink->rank - 1, sink->rank);
}

// A row that is read across, as a class token's is before the patches', puts all vectors after it out of line.
static bool cut_before_transposed(Space *space) {
  const Sink *sink = space->members.items[0].sink;
  VarSet rows = member_digits(space, space->members.items, 0, sink->rank - 1), across = 0;
  Accesses accesses = list_accesses(space->planner, &space->digits, &space->stores);
  EACH(access, accesses) across |= access->is_major && access->run ? access->order.items[0]->bit & rows : 0;
  ExprList all = store_expressions(space->planner->arena, &space->stores);
  EACH(e, all) {
    if ((*e)->op == OP_SELECT && digits_in(space, (*e)->args[0]) & across & ~owned_digits(&space->digits) &&
        !(*e)->args[1]->on_host && !(*e)->args[2]->on_host && cut_at(space, (*e)->args[0], 0, sink->rank - 1))
      return true;
  }
  return false;
}

bool cut_between_pieces(Space *space) {
  Planner *planner = space->planner;
  Sink *sink = space->members.items[0].sink;
  if (!can_be_sliced(planner, sink)) return false;
  bool is_unmatched = space->obstacle && space->obstacle->kind == TENSOR_REDUCE;
  EACH(digit, space->digits) is_unmatched |= (*digit)->is_inner;
  bool is_owned = sink->rank && !(member_digits(space, space->members.items, sink->rank - 1, sink->rank) &
                                  ~owned_digits(&space->digits));
  if (is_unmatched && (space->obstacle || !is_owned) && cut_row(planner, sink)) return true;
  if (space->obstacle || !space->reductions.count) return false;
  if (sink->rank > 1 && cut_before_transposed(space)) return true;
  if (space->reductions.count < 2) return false;
  ExprList all = store_expressions(planner->arena, &space->stores);
  EACH(e, all) {
    if ((*e)->op != OP_SELECT || !(digits_in(space, (*e)->args[0]) & ~owned_digits(&space->digits))) continue;
    if (holds_a_reduction((*e)->args[1]) && holds_a_reduction((*e)->args[2]) &&
        cut_at(space, (*e)->args[0], 0, sink->rank - 1))
      return true;
  }
  return false;
}
