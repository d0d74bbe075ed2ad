#include "passes/schedule/sort/chains.h"

#include "passes/schedule/fuse/inliner.h"

Tensor *add_chain(Planner *planner, Tensor shape, Expr *item, Expr *links, Span span) {
  Tensor total = shape;
  Expr *link = expr_axis(planner->pool, total.rank);
  // At least two, since a reduction of one element would be written out without its links.
  Expr *past = expr_with_int(OP_MAX, links, 2);
  total.node.name = "combined";
  total.kind = TENSOR_REDUCE;
  total.extents[total.rank] = on_sizes(planner, past);
  total.inner_rank = 1;
  total.body = item;
  Expr *none = total.type == TYPE_BOOL ? expr_bool(planner->pool, total.combiner == COMBINE_MIN)
                                       : empty_field(planner->pool, total.combiner, total.type, 0);
  for (int i = 1; i < span.at_once; i++) {
    // Past the end the first item is loaded again, which costs no traffic and no branch.
    Expr *index = expr_with_int(OP_ADD, link, i), *is_inside = expr_less(index, span.end);
    Map moved = {.arena = planner->arena};
    map_put(&moved, link, expr_select(is_inside, index, link));
    Expr *own = expr_select(is_inside, expr_substitute(item, &moved), none);
    total.body = combined(&total, total.body, own);
  }
  Tensor *added = add_tensor(planner, total);
  Expr *next = expr_with_int(OP_ADD, link, span.at_once);
  Expr *ends[] = {expr_select(expr_and(span.condition, expr_less(span.start, span.end)), span.start, past),
                  expr_select(expr_less(next, span.end), next, past)};
  map_put(&planner->links, added, arena_copy(planner->arena, ends, sizeof ends));
  return added;
}
