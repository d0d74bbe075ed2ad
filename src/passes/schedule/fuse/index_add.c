#include "passes/schedule/fuse/index_add.h"

#include <string.h>

static Expr *with_axis(Planner *planner, Expr *e, int axis, Expr *value) {
  Map replacements = {.arena = planner->arena};
  map_put(&replacements, expr_axis(planner->pool, axis), value);
  return expr_substitute(e, &replacements);
}

// For each slice, the least `body` among the slices with the same target, where axis 1 is the other slice.
static Tensor *among_equals(Planner *planner, const Tensor *updated, const char *name, Expr *body) {
  const Update *update = updated->update;
  Expr *target = update->keys[0], *slices = update->domain[update->adds_along];
  Expr *own = with_axis(planner, target, update->adds_along, expr_axis(planner->pool, 0));
  Expr *other = with_axis(planner, target, update->adds_along, expr_axis(planner->pool, 1));
  Tensor *tensor = add_tensor(planner, (Tensor){.node.name = name,
                                                .kind = TENSOR_REDUCE,
                                                .location = updated->location,
                                                .type = TYPE_I64,
                                                .rank = 1,
                                                .inner_rank = 1,
                                                .extents = {slices, slices},
                                                .body = expr_convert(body, TYPE_I64),
                                                .combiner = COMBINE_MIN,
                                                .counts_if = expr_equal(own, other)});
  store_tensor(planner, tensor, "slices that add to the same place are linked first");
  return tensor;
}

void add_in_order(Planner *planner, const Tensor *updated, Sink *sink) {
  const Update *update = updated->update;
  Pool *pool = planner->pool;
  Expr *slices = update->domain[update->adds_along], *own = expr_axis(pool, 0), *other = expr_axis(pool, 1);
  Tensor *first = among_equals(planner, updated, "first", other);
  Tensor *next = among_equals(planner, updated, "next", expr_select(expr_less(own, other), other, slices));

  Expr *slice = expr_axis(pool, update->adds_along), *link = expr_axis(pool, update->rank);
  Expr *is_first = expr_equal(expr_convert(expr_read(pool, first, 0, &slice), TYPE_INDEX), slice);
  sink->condition = sink->condition ? expr_and(sink->condition, is_first) : is_first;
  Tensor sum = {.node.name = "added",
                .kind = TENSOR_REDUCE,
                .location = updated->location,
                .type = updated->type,
                .rank = update->rank,
                .inner_rank = 1,
                .body = with_axis(planner, update->value, update->adds_along, link),
                .combiner = updated->type == TYPE_BOOL ? COMBINE_MAX : COMBINE_SUM};
  memcpy(sum.extents, update->domain, sizeof update->domain);
  sum.extents[update->rank] = slices;
  Tensor *added = add_tensor(planner, sum);
  Expr *links[] = {expr_select(is_first, slice, slices), expr_convert(expr_read(pool, next, 0, &link), TYPE_INDEX)};
  map_put(&planner->links, added, arena_copy(planner->arena, links, sizeof links));
  Expr *old = expr_read(pool, update->base, 0, sink->target);
  sink->value = expr_binary(updated->type == TYPE_BOOL ? OP_OR : OP_ADD, old, read_in_order(planner, added, 0));
}
