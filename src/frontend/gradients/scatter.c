// The gradient of a read whose index cannot be solved, such as `table[ids]`: each element is added where it came from.
#include "frontend/gradients/rules.h"

Term scattered(Context *c, const Domain *domain, Expr *read, Term gradient) {
  Shape shape = tensor_shape(read->tensor), extents = {0}, target = {.rank = read->count};
  for (int axis = 0; axis < domain->rank; axis++) append_dimension(c, &extents, domain->extents[axis]);
  for (int d = 0; d < read->count; d++) target.at[d] = read->args[d];
  Update update = update_over(&extents, &target, NULL);
  update.collision = COLLISION_SUM;
  // Indices may collide only along the axes that no dimension has to itself.
  update.key_axes = (1U << domain->rank) - 1;
  Expr *is_inside = expr_bool(c->pool, true);
  for (int d = 0; d < read->count; d++) {
    Expr *index = target.at[d];
    if (index->on_host) continue;
    if (index->op == OP_VAR && update.key_axes & axes_in(index) && update.key_axes != axes_in(index)) {
      update.key_axes &= ~axes_in(index);
      continue;
    }
    update.keys[update.key_count] = index;
    update.key_extents[update.key_count++] = shape.at[d];
    is_inside = both(is_inside, in_range(index, shape.at[d]));
  }
  // An update skips by itself what is out of range.
  Term each = unmasked(gradient.value);
  ExprList conditions = conjuncts_of(c, gradient.mask), implied = conjuncts_of(c, is_inside);
  EACH(condition, conditions) if (expr_list_find(&implied, *condition) < 0) each = masked(each, *condition);
  update.value = as_read(c, domain, dense(each));
  const Value *zeros = make_map(c, &shape, expr_integer(c->pool, read->type, 0));
  return unmasked(own_element(c, make_update(c, zeros, update, NULL, NULL)->tensor, 0));
}
