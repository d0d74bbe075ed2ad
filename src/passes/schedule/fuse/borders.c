#include "passes/schedule/fuse/borders.h"

#include "passes/schedule/accesses.h"

enum {
  MARGIN = 4,              // rows or planes
  LAST_MARGIN_BYTES = 128, // so that the interior's accesses stay on their cache lines
  MARGINS_IN_AN_AXIS = 16, // at least, so that the borders are little of the work
};

// Whether some read is shifted along the axis, or chosen by it.
static bool has_edges(const Space *space, Expr *axis) {
  if (axis->op != OP_VAR) return false;
  EACH(read, space->reads) {
    for (int d = 0; d < (*read)->count; d++)
      if ((*read)->args[d] != axis && digits_in(space, (*read)->args[d]) == digits_in(space, axis)) return true;
  }
  return false;
}

// The operations behind one of the sink's elements, or 0 if it needs a reduction or a stored tensor.
static int inlined_size(Planner *planner, Sink sink) {
  Space *space = space_of_sink(planner, &sink);
  return inline_tensors(space) && !space->reductions.count ? store_expressions(planner->arena, &space->stores).count
                                                           : 0;
}

static Sink interior_along(Planner *planner, const Sink *sink, int axis, int margin) {
  return slice_of_sink(planner, sink, axis, number(planner, margin),
                       expr_with_int(OP_SUB, sink->domain[axis], 2LL * margin));
}

static Sink interior_of(Planner *planner, Sink sink, const int *margins) {
  for (int axis = 0; axis < sink.rank; axis++)
    if (margins[axis]) sink = interior_along(planner, &sink, axis, margins[axis]);
  return sink;
}

// Tries the interior out with no trace in the guard, so that a question is asked only if it matters.
static bool gains_by_interior(Planner *planner, const Sink *sink, const int *margins, Expr *is_large, int whole_size) {
  ScheduledVariant before = planner->variant;
  planner->variant.guard = (ExprList){0};
  int size = assume(planner, is_large) ? inlined_size(planner, interior_of(planner, *sink, margins)) : 0;
  planner->variant = before;
  return size && 8 * size <= 7 * whole_size;
}

// Whether the edges are why a tensor would be stored, or slow down a kernel that has no instructions to spare.
static bool suffers_from_edges(Space *space) {
  if (space->obstacle) return space->obstacle->kind == TENSOR_MAP;
  return !space->reductions.count && space->planner->sinks.count == 1 &&
         is_bound_by_instructions(space->planner, &space->digits, &space->stores);
}

bool cut_off_borders(Space *space) {
  Planner *planner = space->planner;
  const Member *member = space->members.items;
  Sink *sink = member->sink;
  if (planner->mode != MODE_VECTOR || !can_be_sliced(planner, sink) || sink->stands_alone || !suffers_from_edges(space))
    return false;
  int margins[MAX_AXES] = {0};
  Expr *is_large = NULL;
  for (int axis = 0; axis < sink->rank; axis++) {
    if (!has_edges(space, member->axes[axis])) continue;
    margins[axis] = axis == sink->rank - 1 ? LAST_MARGIN_BYTES / type_bytes(sink->buffer->storage) : MARGIN;
    Expr *is_long = expr_at_most(number(planner, (int64_t)MARGINS_IN_AN_AXIS * margins[axis]), sink->domain[axis]);
    is_large = is_large ? expr_and(is_large, is_long) : is_long;
  }
  Sink border = *sink;
  border.is_border = border.stands_alone = true;
  int whole_size = is_large ? inlined_size(planner, border) : 0;
  if (!whole_size || !gains_by_interior(planner, sink, margins, is_large, whole_size) || !ask(planner, is_large))
    return false;
  for (int axis = 0; axis < sink->rank; axis++) {
    if (!margins[axis]) continue;
    Expr *margin = number(planner, margins[axis]);
    add_sink(planner, slice_of_sink(planner, &border, axis, number(planner, 0), margin));
    add_sink(planner, slice_of_sink(planner, &border, axis, expr_sub(border.domain[axis], margin), margin));
    border = interior_along(planner, &border, axis, margins[axis]);
  }
  *sink = border; // what is left of it is the interior
  sink->is_border = false;
  return true;
}
