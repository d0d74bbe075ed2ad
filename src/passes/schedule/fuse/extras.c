// A row with a few extra elements at one end, such as an attention sink, is reduced without them. It then matches a
// consumer that drops them, and they join its result afterwards.
#include <math.h>
#include <string.h>

#include "passes/schedule/fuse/inliner.h"

enum { MOST_EXTRAS = 4, MOST_SEARCHED = 100 };

// The condition of a selection along `axis` alone, in `e` or in the elementwise tensors that it reads; or NULL.
static Expr *seam_in(Space *space, Expr *e, Expr *axis, int *budget) {
  if (e->on_host || e->type == TYPE_INDEX || --*budget < 0) return NULL;
  if (e->op == OP_READ)
    return e->tensor->kind == TENSOR_MAP && !is_stored(space->planner, e->tensor)
               ? seam_in(space, at_axes(space, e->tensor->body, e->count, e->args), axis, budget)
               : NULL;
  if (e->op == OP_SELECT && e->args[0]->count == 2 && (e->args[0]->args[0] == axis || e->args[0]->args[1] == axis))
    return e->args[0];
  Expr *seam = NULL;
  for (int i = 0; i < e->count && !seam; i++) seam = seam_in(space, e->args[i], axis, budget);
  return seam;
}

static bool changes_at(Space *space, Expr *seam, Expr *axis, Expr *place) {
  Expr *before = with_value(space->facts, seam, axis, expr_with_int(OP_SUB, place, 1));
  Expr *after = with_value(space->facts, seam, axis, place);
  return expr_is_const(before) && expr_is_const(after) && before != after;
}

// NULL if it has been shortened in another way.
static Tensor *shortened(Planner *planner, const Tensor *tensor, Expr *start, Expr *extent) {
  Tensor rest = *tensor;
  Expr *axis = expr_axis(planner->pool, tensor->rank);
  Map shifted = {.arena = planner->arena};
  map_put(&shifted, axis, expr_add(axis, start));
  rest.body = expr_substitute(tensor->body, &shifted);
  rest.extents[tensor->rank] = extent;
  Tensor *known = map_get(&planner->shortened, tensor);
  if (known) return known->body == rest.body && known->extents[tensor->rank] == extent ? known : NULL;
  Tensor *added = add_tensor(planner, rest);
  map_put(&planner->shortened, tensor, added);
  map_put(&planner->shortened, added, added);
  return added;
}

static void add_to_softmax(Expr **fields, Expr *x) {
  Expr *peak = expr_max(fields[0], x);
  Expr *is_empty = expr_equal(peak, expr_real(x->pool, x->type, -INFINITY));
  Expr *base = expr_select(is_empty, expr_real(x->pool, x->type, 0), peak);
  Expr *earlier = expr_mul(fields[1], expr_unary(OP_EXP, expr_sub(fields[0], base)));
  fields[1] = expr_add(earlier, expr_unary(OP_EXP, expr_sub(x, base)));
  fields[0] = peak;
}

static Expr *with_extras(Space *space, Expr *read, Tensor *rest, Expr *first_extra, int extras) {
  const Tensor *tensor = read->tensor;
  Expr *axes[MAX_AXES];
  memcpy(axes, read->args, sizeof(Expr *) * (size_t)read->count);
  Expr *fields[] = {expr_read(read->pool, rest, 0, axes), expr_read(read->pool, rest, 1, axes)};
  for (int i = 0; i < extras; i++) {
    axes[tensor->rank] = expr_with_int(OP_ADD, first_extra, i);
    Expr *element = at_axes(space, tensor->body, tensor->rank + 1, axes);
    if (tensor->combiner == COMBINE_SOFTMAX)
      add_to_softmax(fields, element);
    else
      fields[0] = combined(tensor, fields[0], element);
  }
  return fields[read->field];
}

Expr *without_extras(Space *space, Expr *read, VarSet free) {
  Planner *planner = space->planner;
  Tensor *tensor = read->tensor;
  bool can_join = tensor->combiner <= COMBINE_MIN || tensor->combiner == COMBINE_SOFTMAX;
  if (tensor->inner_rank != 1 || tensor->counts_if || !can_join || map_get(&planner->shortened, tensor) == tensor)
    return NULL;
  Expr *kept = volume(planner, &space->digits, free), *zero = number(planner, 0);
  Expr *extras = on_sizes(planner, expr_sub(tensor->extents[tensor->rank], kept));
  if (!free || !expr_is_const(extras) || extras->integer < 1 || extras->integer > MOST_EXTRAS) return NULL;
  Expr *axis = expr_axis(planner->pool, tensor->rank),
       *seam = seam_in(space, tensor->body, axis, &(int){MOST_SEARCHED});
  if (!seam) return NULL;
  bool are_last = changes_at(space, seam, axis, kept);
  if (!are_last && !changes_at(space, seam, axis, extras)) return NULL;
  Tensor *rest = shortened(planner, tensor, are_last ? zero : extras, kept);
  return rest ? with_extras(space, read, rest, are_last ? kept : zero, (int)extras->integer) : NULL;
}
