// The gradient of a read whose index cannot be solved, such as `table[ids]`: each element is added where it came from.
//
// A dimension that the read walks one to one stays a dimension. The others are numbered through as one, and the
// reader's other axes as a list of slices, which makes it an `index_add` into zeros.
#include "frontend/gradients/rules.h"

// The reader's axis that alone walks a dimension, from end to end; or -1.
static int walking_axis(const Domain *domain, const Expr *read, int dimension) {
  const Expr *index = read->args[dimension];
  if (index->op != OP_VAR || index->var->kind != VAR_AXIS) return -1;
  int axis = index->var->dimension;
  for (int d = 0; d < read->count; d++)
    if (d != dimension && has_dimension(axes_in(read->args[d]), axis)) return -1;
  return domain->extents[axis] == read->tensor->extents[dimension] ? axis : -1;
}

Term scattered(Context *c, const Domain *domain, Expr *read, Term gradient) {
  Shape shape = {0}, index = {0}, keyed_shape = {0}, keys = {0}, keyed_axes = {0};
  Expr *renamed[MAX_AXES] = {0}, *is_inside = expr_bool(c->pool, true);
  int along = -1;
  for (int d = 0; d < read->count; d++) {
    int axis = walking_axis(domain, read, d);
    if (axis >= 0) renamed[axis] = expr_axis(c->pool, shape.rank);
    if (axis < 0) {
      append_dimension(c, &keyed_shape, read->tensor->extents[d]);
      append_dimension(c, &keys, read->args[d]);
      append_dimension(c, &keyed_axes, expr_axis(c->pool, d));
      is_inside = both(is_inside, in_range(read->args[d], read->tensor->extents[d]));
      if (along >= 0) continue;
      along = shape.rank;
    }
    append_dimension(c, &shape, read->tensor->extents[d]);
    append_dimension(c, &index, expr_axis(c->pool, d));
  }
  shape.at[along] = element_count(c, &keyed_shape);
  index.at[along] = linear_position(c, &keyed_shape, &keyed_axes);

  Expr *slice = expr_axis(c->pool, along), *slices = expr_index(c->pool, 1);
  int outermost = 0;
  while (outermost < domain->rank && renamed[outermost]) outermost++;
  for (int axis = domain->rank - 1; axis >= outermost; axis--) {
    if (renamed[axis]) continue;
    renamed[axis] = axis == outermost ? slice : modulo(slice, domain->extents[axis]);
    slice = quotient(slice, domain->extents[axis]);
    slices = times(domain->extents[axis], slices);
  }
  // What the mask hides of whole slices is not added at all. An update skips a target that is out of range by itself.
  bool is_one_key = keys.rank == 1 && !expr_is(keyed_shape.at[0], 1);
  Term each = unmasked(gradient.value);
  Expr *key = linear_position(c, &keyed_shape, &keys), *counts = is_one_key ? each.mask : is_inside;
  ExprList conditions = conjuncts_of(c, gradient.mask), implied = conjuncts_of(c, is_inside);
  EACH(condition, conditions) {
    if (expr_list_find(&implied, *condition) >= 0) continue;
    if (axes_in(at_index(c, *condition, domain->rank, renamed)) & ~(1U << along))
      each = masked(each, *condition);
    else
      counts = both(counts, *condition);
  }
  key = at_index(c, choose(counts, key, expr_index(c->pool, -1)), domain->rank, renamed);

  Shape slices_shape = with_item(shape, along, slices), target = with_item(axes_of(c, shape.rank), along, key);
  Tensor *added = as_whole_tensor(c, &slices_shape, at_index(c, dense(each), domain->rank, renamed));
  Update update = update_over(&slices_shape, &target, own_element(c, added, 0));
  update.keys[update.key_count] = key;
  update.key_extents[update.key_count++] = shape.at[along];
  update.key_axes = 1U << along;
  update.adds_along = along;
  const Value *zeros = make_map(c, &shape, expr_integer(c->pool, read->type, 0));
  return unmasked(element(c, make_update(c, zeros, update, NULL, NULL), &index));
}
