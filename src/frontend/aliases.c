#include "frontend/aliases.h"

#include "frontend/gradients/tape.h"
#include "frontend/ops/builtin.h"

// No operation looks deeper into nested lists.
enum { DEEPEST_SNAPSHOT = MAX_RANK + 2 };

static const Value *with_alias(Context *c, const Value *value, Alias *alias) {
  if (value->alias == alias) return value;
  Value *copy = arena_copy(c->arena, value, sizeof *value);
  copy->alias = alias;
  return copy;
}

// An update through `detach` changes the elements, but their gradient goes where it went before. The views that the
// update went through are taken again.
static void hide_detached_write(Context *c, const Alias *root, const Value *contents) {
  const Write *write = &root->memory->family->last_write;
  if (!write->through || write->through->memory != root->memory || write->time != c->time || root->time == c->time)
    return;
  bool is_detached = false;
  for (const Alias *alias = write->through; alias->parent; alias = alias->parent)
    is_detached |= alias->view->kind == VIEW_DETACHED;
  bool is_carried = contents->tensor->kind == TENSOR_STATE || contents->tensor->kind == TENSOR_FINAL;
  if (!is_detached || is_carried || contents->tensor == root->value->tensor) return;
  set_note(c, contents->tensor, (Note){.route = BY_EARLIER, .surrogate = root->value->tensor});
  for (Alias *alias = write->through; alias->parent; alias = alias->parent) alias->time = c->time - 1;
}

void set_contents(Context *c, Alias *alias, const Value *contents) {
  if (!alias->parent && alias->value) hide_detached_write(c, alias, contents);
  alias->value = with_alias(c, contents, alias);
  alias->time = c->time;
}

static const Value *new_alias(Context *c, Alias alias, const Value *contents) {
  alias.made = c->time;
  Alias *added = arena_copy(c->arena, &alias, sizeof alias);
  set_contents(c, added, contents);
  return added->value;
}

static const Value *new_root(Context *c, Memory memory, const Value *contents, bool may_be_permuted) {
  if (!memory.family) memory.family = NEW(c->arena, Family);
  memory.made = c->time;
  memory.made_at = user_location(c);
  Alias root = {.memory = arena_copy(c->arena, &memory, sizeof memory)};
  root.may_be_permuted = may_be_permuted && contents->tensor->rank > 1;
  return new_alias(c, root, unshared(c, contents));
}

const Value *new_object(Context *c, const Value *tensor, bool may_be_permuted) {
  return new_root(c, (Memory){0}, tensor, may_be_permuted);
}

const Value *input_object(Context *c, const Value *tensor, const Param *param) {
  return new_root(c, (Memory){.input = param, .may_have_gaps = param->is_strided}, tensor, param->is_strided);
}

const Value *view_or_copy(Context *c, const Value *source, const Value *result, const char *copier) {
  if (result->tensor != source->tensor) set_note(c, result->tensor, (Note){.route = ONE_TO_ONE});
  if (!source->alias) return result;
  Memory memory = {.family = source->alias->memory->family, .copier = copier, .may_have_gaps = true};
  return new_root(c, memory, result, source->alias->may_be_permuted);
}

Walk walk_of(Expr *index) {
  Walk walk = {-1, expr_index(index->pool, 0), expr_index(index->pool, 1)};
  Expr *axis = index;
  if (axis->op == OP_ADD) {
    walk.start = axis->args[1];
    axis = axis->args[0];
  }
  if (axis->op == OP_MUL) {
    walk.step = axis->args[1];
    axis = axis->args[0];
  }
  if (axis->op != OP_VAR || axis->var->kind != VAR_AXIS) return (Walk){-1, index, NULL};
  walk.axis = axis->var->dimension;
  return walk;
}

static bool reorders(const View *view) {
  for (int d = 0, last = -1; view->kind == VIEW_STRIDED && d < view->index.rank; d++) {
    int axis = walk_of(view->index.at[d]).axis;
    if (axis >= 0 && axis < last) return true;
    if (axis >= 0) last = axis;
  }
  return false;
}

const Value *as_view_of(Context *c, const Value *source, const Value *result, View view) {
  Alias *parent = source->alias;
  if (view.kind == VIEW_RESHAPE && result->tensor != source->tensor)
    set_note(c, result->tensor, (Note){.route = ONE_TO_ONE});
  if (parent && view.kind >= VIEW_DETACHED) result = unshared(c, result);
  if (!parent) return result;
  parent->memory->has_views |= view.kind >= VIEW_STRIDED;
  Alias alias = {.parent = parent, .memory = parent->memory, .view = arena_copy(c->arena, &view, sizeof view)};
  alias.may_be_permuted = result->tensor->rank > 1 && (parent->may_be_permuted || reorders(&view));
  const Value *value = new_alias(c, alias, result);
  // Moving dimensions of one element reorders nothing.
  if (alias.may_be_permuted && is_contiguous(c, value)) value->alias->may_be_permuted = false;
  return value;
}

static Alias *object_of(Alias *alias) {
  return alias->parent && alias->view->kind == VIEW_SECOND_NAME ? alias->parent : alias;
}

const Value *under_new_name(Context *c, const Value *value, bool is_bare) {
  if (!value->alias) return value;
  if (is_bare || (!value->alias->parent && value->alias->memory->input)) {
    current(c, value);
    const Value *object = refreshed(c, object_of(value->alias)->value);
    value = as_view_of(c, object, object, (View){.kind = is_bare ? VIEW_SECOND_NAME : VIEW_SAME});
  }
  value->alias->is_named = true;
  return value;
}

static const Value *taken_again(Context *c, const Alias *alias) {
  const View *view = alias->view;
  const Value *parent = with_alias(c, alias->parent->value, NULL);
  if (view->kind == VIEW_DETACHED) return rerouted(c, parent, NULL);
  if (view->kind < VIEW_STRIDED) return parent;
  if (view->kind == VIEW_BITS) return reinterpreted(c, converted(c, parent, view->parent_type), view->own_type);
  Shape shape = shape_of(alias->value);
  const Value *taken = make_gather(c, parent, &shape, &view->index, view->in_range);
  if (view->kind == VIEW_RESHAPE && taken->tensor != parent->tensor)
    set_note(c, taken->tensor, (Note){.route = ONE_TO_ONE});
  return taken;
}

const Value *refreshed(Context *c, const Value *value) {
  if (!value || !value->alias) return value;
  VEC(Alias *) stale = {0};
  for (Alias *alias = value->alias; alias->parent && alias->time < alias->memory->changed; alias = alias->parent)
    PUSH(c->arena, &stale, alias);
  spend(c, stale.count);
  while (stale.count--) set_contents(c, stale.items[stale.count], taken_again(c, stale.items[stale.count]));
  return value->alias->value;
}

static void check_family(Context *c, const Memory *memory) {
  const Write *write = &memory->family->last_write;
  if (!write->through || write->through->memory == memory || write->time <= memory->made) return;
  const Memory *other = write->through->memory;
  const Memory *copy = !other->copier || (memory->copier && memory->made > other->made) ? memory : other;
  fail_with_note(c, write->location, "the update is here",
                 "whether this tensor sees an update depends on whether the '%s' at %s:%d makes a copy; add .clone() "
                 "there for a copy, or use 'view' for a view",
                 copy->copier, copy->made_at.source->name, copy->made_at.line);
}

static void check_names(Context *c, Alias *alias) {
  const Write *write = &object_of(alias)->last_write;
  if (write->through && write->through != alias && write->time > alias->made)
    fail_with_note(c, write->location, "the update is here",
                   "this tensor was updated under a second name, on line %d; for a copy, write b = a.clone(), or else "
                   "use one name",
                   write->location.line);
  const Param *input = alias->memory->input;
  write = &alias->memory->through_other_name;
  if (!alias->parent && input && !input->is_in_place && write->through)
    fail_with_note(c, write->location, "the update is here",
                   "the input '%s' was updated through another name, on line %d; update a .clone() of it, or list it "
                   "among the outputs",
                   input->name, write->location.line);
}

const Value *current(Context *c, const Value *value) {
  if (!value || !value->alias) return value;
  check_family(c, value->alias->memory);
  check_names(c, value->alias);
  return refreshed(c, value);
}

static const Value *snapshot_within(Context *c, const Value *value, int depth) {
  if (!value || value->kind == VALUE_TENSOR) return value ? with_alias(c, current(c, value), NULL) : NULL;
  if (value->kind != VALUE_SEQUENCE || !depth) return value;
  ValueList items = as_sequence(c, value, "a sequence");
  Value *copy = NULL;
  for (int i = 0; i < items.count; i++) {
    const Value *item = snapshot_within(c, items.items[i], depth - 1);
    if (item == items.items[i]) continue;
    if (!copy) copy = arena_copy(c->arena, value, sizeof *value);
    copy->surplus = 0;
    if (copy->items.items == items.items) copy->items = copy_of_items(c, items);
    copy->items.items[i] = item;
  }
  return copy ? copy : value;
}

const Value *snapshot(Context *c, const Value *value) { return snapshot_within(c, value, DEEPEST_SNAPSHOT); }

Shape row_major_strides(Context *c, const Shape *shape) {
  Shape strides = {.rank = shape->rank};
  Expr *stride = expr_index(c->pool, 1);
  for (int d = shape->rank - 1; d >= 0; d--) {
    strides.at[d] = stride;
    stride = times(stride, shape->at[d]);
  }
  return strides;
}

Shape strides_of(Context *c, const Value *tensor) {
  const Alias *alias = tensor->alias;
  while (alias && alias->parent && alias->view->kind < VIEW_STRIDED) {
    spend(c, 1);
    alias = alias->parent;
  }
  if (alias && alias->parent) return alias->view->strides;
  Shape shape = shape_of(tensor);
  bool is_known = alias && !alias->may_be_permuted && !alias->memory->may_have_gaps;
  return is_known ? row_major_strides(c, &shape) : (Shape){0};
}

bool is_contiguous(Context *c, const Value *tensor) {
  Shape shape = shape_of(tensor), strides = strides_of(c, tensor);
  Expr *stride;
  return expr_is(element_count(c, &shape), 1) ||
         (lie_as_one(&shape, &strides, 0, shape.rank, &stride) && stride && expr_is(stride, 1));
}

bool lie_as_one(const Shape *shape, const Shape *strides, int start, int stop, Expr **stride) {
  *stride = NULL;
  for (int d = 0; d < shape->rank; d++) {
    if (!expr_is(shape->at[d], 0)) continue;
    *stride = expr_index(shape->at[d]->pool, 1); // any stride describes no elements
    return true;
  }
  for (int d = stop - 1, inner = -1; d >= start; d--) {
    if (expr_is(shape->at[d], 1)) continue;
    if (inner < 0)
      *stride = strides->at[d];
    else if (!strides->at[d] || !strides->at[inner] ||
             !same_product(1, &strides->at[d], 2, (Expr *[]){strides->at[inner], shape->at[inner]}))
      return false;
    inner = d;
  }
  return true;
}
