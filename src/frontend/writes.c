// Carries an update from a view up to the tensor that owns the memory, one parent at a time.
//
//   row = cache[2]; row[1:] = v      row:   over [N - 1], [i + 1] = v[i]
//                                    cache: over [N - 1], [2, i + 1] = v[i]
//
// Each step restates the update in two forms. The targets go forwards through the view's index, so that a store in
// place touches only its elements. The body, for readers, goes backwards: where(a == 2, new_row[b], cache[a, b]).
#include "frontend/writes.h"

#include "frontend/aliases.h"
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

typedef struct {
  const Value *after; // the whole tensor
  Update update;
  bool is_whole;
} Change;

static Change whole_change(Context *c, const Value *after) {
  Shape shape = shape_of(after), axes = axes_of(c, shape.rank);
  return (Change){after, update_over(&shape, &axes, element(c, after, &axes)), true};
}

static Expr *at_targets(Context *c, Expr *e, const Update *update, int rank) {
  Map targets = {.arena = c->arena};
  for (int d = 0; d < rank; d++) map_put(&targets, expr_axis(c->pool, d), update->target[d]);
  spend(c, 4);
  return expr_substitute(e, &targets);
}

static Change through_index(Context *c, const View *view, const Value *parent, Change change) {
  Shape shape = shape_of(parent), own = shape_of(change.after), axes = axes_of(c, shape.rank), position;
  Expr *body = NULL;
  if (view->kind == VIEW_RESHAPE && change.after->tensor->body) {
    const Value *restored = reshaped(c, change.after, shape);
    if (change.is_whole) return whole_change(c, restored);
    body = element(c, restored, &axes);
  } else if (change.after->tensor->body && !view->in_range) {
    Expr *is_covered = locate_in_view(c, &shape, &own, &view->index, &position);
    body = choose(is_covered, element(c, change.after, &position), element(c, parent, &axes));
  }
  Update update = change.update;
  for (int d = 0; d < shape.rank; d++) update.target[d] = at_targets(c, view->index.at[d], &change.update, own.rank);
  // An index that leaves the view may still be inside the parent.
  Expr *inside = view->in_range ? view->in_range : expr_bool(c->pool, true);
  for (int d = 0; !change.after->tensor->body && d < own.rank; d++)
    inside = both(inside, in_range(change.update.target[d], own.at[d]));
  if (!expr_is(inside, true)) update.in_range = update.in_range ? both(update.in_range, inside) : inside;
  return (Change){make_update(c, parent, update, body, change.after), update, false};
}

// A write of wide elements is a write of several narrow ones each. The reverse would have to read them.
static Change through_bits(Context *c, const View *view, const Value *parent, Change change) {
  const Value *restored = reinterpreted(c, converted(c, change.after, view->own_type), view->parent_type);
  int ratio = type_bytes(view->own_type) / type_bytes(view->parent_type), rank = parent->tensor->rank;
  Update update = change.update;
  if (change.is_whole || !ratio || update.collision || update.rank == MAX_RANK) return whole_change(c, restored);
  Expr *bits = expr_bits(OP_TO_BITS, convert(update.value, view->own_type), view->own_type);
  if (ratio > 1) {
    Expr *part = expr_axis(c->pool, update.rank);
    update.domain[update.rank++] = expr_index(c->pool, ratio);
    update.target[rank - 1] = plus(fold_with_int(OP_MUL, update.target[rank - 1], ratio), part);
    bits = part_of_word(bits, part, view->parent_type);
  }
  update.value = expr_bits(OP_FROM_BITS, bits, view->parent_type);
  Shape axes = axes_of(c, rank);
  Expr *body = change.after->tensor->body ? element(c, restored, &axes) : NULL;
  return (Change){make_update(c, parent, update, body, restored), update, false};
}

static Change in_parent(Context *c, const Alias *alias, Change change) {
  const View *view = alias->view;
  if (view->kind < VIEW_STRIDED) return change;
  if (view->kind == VIEW_OVERLAPPING)
    fail(c, "this tensor comes from 'expand' or 'unfold', so its elements may share memory; update a .clone() of it");
  Value parent = *refreshed(c, alias->parent->value);
  parent.alias = NULL;
  change = (view->kind == VIEW_BITS ? through_bits : through_index)(c, view, &parent, change);
  if (!change.after->tensor->node.name) change.after->tensor->node.name = parent.tensor->node.name;
  return change;
}

static int kind_of(Type type) { return type_is_float(type) ? 2 : type != TYPE_BOOL; }

// PyTorch refuses a result of another shape or of a higher kind. Here only a tensor that has views must keep its own.
static const Value *fitted_to(Context *c, const Value *old, const Value *contents) {
  Shape shape = shape_of(old), given = shape_of(contents), axes = axes_of(c, shape.rank);
  bool has_views = old->alias->memory->has_views;
  if (kind_of(type_of(contents)) > kind_of(type_of(old))) {
    if (!has_views) return contents;
    fail(c, "a result of type %s cannot be written into %s", type_name(type_of(contents)), describe(c, old));
  }
  if (has_views) {
    require_same_shape(c, &given, &shape, -1, "the result of the update");
    contents = make_view(c, contents, &shape, &axes);
  }
  return held_like(c, type_of(contents) == type_of(old) ? contents : converted(c, contents, type_of(old)), old);
}

static void note_write(Context *c, Alias *target) {
  Write write = {target, user_location(c), ++c->time};
  target->memory->changed = c->time;
  target->memory->family->last_write = write;
  for (Alias *alias = target, *below = NULL; alias; below = alias, alias = alias->parent) {
    if (alias->parent && alias->is_named) target->memory->through_other_name = write;
    alias->last_write = write;
    alias->last_write.through = below && below->view->kind == VIEW_SECOND_NAME ? below : alias;
  }
}

void overwrite(Context *c, const Value *target, const Value *contents) {
  const Value *old = current(c, target);
  contents = fitted_to(c, old, contents);
  const Update *partial = contents->tensor->update;
  Change change =
      partial && partial->base == old->tensor ? (Change){contents, *partial, false} : whole_change(c, contents);
  if (!contents->tensor->node.name) contents->tensor->node.name = old->tensor->node.name;

  // Each parent is still needed as it was, so the new contents are noted afterwards.
  ValueList afters = {0};
  PUSH(c->arena, &afters, contents);
  for (const Alias *alias = target->alias; alias->parent; alias = alias->parent) {
    spend(c, 1);
    change = in_parent(c, alias, change);
    PUSH(c->arena, &afters, change.after);
  }
  note_write(c, target->alias);
  // A view that was written through indices is better read from its root, which may be updated in place.
  const Value **after = afters.items;
  for (Alias *alias = target->alias; alias; alias = alias->parent, after++)
    if (!alias->parent || (*after)->tensor->body) set_contents(c, alias, *after);
}
