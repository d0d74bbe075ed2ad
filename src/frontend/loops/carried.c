// A step is the loop's body, interpreted once with a counter for its position. What it carries shows only once it has
// run, so it runs on trial until nothing new is seen to change, and each trial is undone.
//
//   for t in range(T) {          trial 1 starts from the values before the loop; `h` and the memory of `y` change
//     h = tanh(h + x[t])         trial 2 starts from a state for each; nothing else changes, so it stands
//     y[t] = h
//   }
//
// Three kinds of place can change: a variable, the memory of a tensor (aliases.h), and the items of a list.
#include "frontend/loops/carried.h"

#include <assert.h>
#include <stdio.h>
#include <string.h>

#include "frontend/aliases.h"
#include "frontend/interpret.h"
#include "frontend/loops/loop.h"
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

typedef struct {
  Expr *condition;
  const char *message;
  bool was_read;
  const Map *appends; // NULL, or the names in the body that only append to this list, and so may read it
  const Value *rows;  // NULL, or the items of this list, stacked
} Restriction;

// What the trials have shown of one value.
typedef struct Carry Carry;
struct Carry {
  const char *name;
  const Value *before; // NULL where only the steps assign it
  bool changes;
  const Value *form;   // a tensor as some step left it, with what is known of its storage in every step
  const char *problem; // NULL, or why a step cannot start from it
  Carry *items;        // of a sequence
  // In the current trial.
  const Value *entered;
  Tensor *state;
};

typedef struct {
  Carry carry;
  Alias *root; // of the memory, or NULL
  Write write; // the last to its family
  const Value *list;
  bool grows;
} Place;

typedef struct {
  void *address, *bytes;
  size_t size;
} Saved;

typedef struct {
  Context *c;
  Expr *counter, *count;
  VEC(Place) places;
  VEC(Saved) saved;
  Map seen, appends;
  int start_time;
  bool has_learnt;
} Trials;

static Restriction *restrict_value(Context *c, const Value *value, Expr *condition, const char *message) {
  Restriction *restriction = NEW(c->arena, Restriction);
  *restriction = (Restriction){.condition = condition, .message = message};
  map_put(&c->restrictions, value, restriction);
  return restriction;
}

static const Value *unreadable(Context *c, const char *message) {
  const Value *value = value_new(c, (Value){.kind = VALUE_NONE});
  restrict_value(c, value, expr_bool(c->pool, false), message);
  return value;
}

static void check_within(Context *c, const Value *value, const Ast *name, int depth) {
  Restriction *restriction = map_get(&c->restrictions, value);
  if (restriction && restriction->appends && name && map_get(restriction->appends, name)) return;
  if (restriction) {
    restriction->was_read = true;
    require(c, restriction->condition, "%s", restriction->message);
  }
  for (int i = 0; depth && value->kind == VALUE_SEQUENCE && i < value->items.count; i++) {
    spend(c, 1);
    check_within(c, value->items.items[i], NULL, depth - 1);
  }
}

void check_restriction(Context *c, const Value *value, const Ast *name) {
  if (c->restrictions.count) check_within(c, value, name, MAX_RANK);
}

// Finding the places

static bool save(Trials *t, const void *address, size_t size) {
  if (map_get(&t->seen, address)) return false;
  map_put(&t->seen, address, t);
  PUSH(t->c->arena, &t->saved, (Saved){(void *)address, arena_copy(t->c->arena, address, size), size});
  return true;
}

static void reach(Trials *t, const Value *value, const char *name) {
  Context *c = t->c;
  for (Alias *alias = value->alias; alias && save(t, alias, sizeof *alias); alias = alias->parent) {
    if (alias->parent) continue;
    save(t, alias->memory, sizeof(Memory));
    save(t, alias->memory->family, sizeof(Family));
    PUSH(c->arena, &t->places, (Place){.carry = {.name = name, .before = alias->value}, .root = alias});
  }
  if (value->kind != VALUE_SEQUENCE || !save(t, value, sizeof *value)) return;
  if (value->is_list)
    PUSH(c->arena, &t->places, (Place){.carry = {.name = name, .before = tuple_value(c, value->items)}, .list = value});
  if (++c->nesting > MAX_NESTING) fail(c, "'%s' is nested more than %d deep", name, MAX_NESTING);
  EACH(item, value->items) reach(t, *item, name);
  c->nesting--;
}

// A def sees only its arguments, so the body can reach nothing but through the names in it.
static void find_places(Trials *t, const Ast *node) {
  Context *c = t->c;
  if (!node) return;
  descend(c, node);
  if (node->kind == AST_CALL && node->first && !strcmp(node->text, "append")) map_put(&t->appends, node->first, t);
  if (node->kind == AST_NAME && !map_get(&t->seen, node->text)) {
    map_put(&t->seen, node->text, t);
    const Value *value = map_get(&c->frame->variables, node->text);
    PUSH(c->arena, &t->places, (Place){.carry = {.name = node->text, .before = value}});
    if (value) reach(t, value, node->text);
  }
  const Ast *parts[] = {node->first, node->second, node->third};
  for (int i = 0; i < COUNT_OF(parts); i++) find_places(t, parts[i]);
  EACH(item, node->items) find_places(t, *item);
  c->nesting--;
}

// Starting a step

static Expr *have_one_shape(Context *c, const Value *a, const Value *b) {
  Expr *agree = expr_bool(c->pool, true);
  for (int d = 0; d < a->tensor->rank; d++) {
    Expr *first = a->tensor->extents[d], *second = b->tensor->extents[d];
    // What `cat` has lengthened would agree only where the other piece is empty, which nobody means.
    if (second->op == OP_ADD && (second->args[0] == first || second->args[1] == first))
      return expr_bool(c->pool, false);
    if (first != second) agree = both(agree, equal(first, second));
  }
  return agree;
}

static const char *change_text(Context *c, const Carry *carry, const Value *after) {
  return arena_printf(c->arena,
                      "what a loop of launch-time length carries keeps its shape and type, but '%s' goes from %s to %s",
                      carry->name, describe(c, carry->before), describe(c, after));
}

static const Value *in_form(Context *c, const Value *form, Tensor *tensor) {
  Value value = *form;
  value.alias = NULL;
  value.tensor = tensor;
  return value_new(c, value);
}

static const Value *filled_like(Context *c, const Value *model, const Value *number) {
  Shape shape = shape_of(model);
  return make_map(c, &shape, element_as(c, number, NULL, type_of(model)));
}

static bool may_be_permuted(const Value *value) { return value && value->alias && value->alias->may_be_permuted; }

static const Value *enter_tensor(Trials *t, Carry *carry) {
  Context *c = t->c;
  bool is_number = carry->before->kind == VALUE_NUMBER;
  const Value *initial = is_number ? filled_like(c, carry->form, carry->before) : carry->before;
  carry->state = carry_state(c, t->counter, initial->tensor);
  carry->state->node.name = carry->name;
  return in_form(c, carry->form, carry->state);
}

static const Value *enter(Trials *t, Carry *carry) {
  Context *c = t->c;
  carry->state = NULL;
  if (!carry->before || !carry->changes) return carry->entered = carry->before;
  if (carry->problem) return carry->entered = unreadable(c, carry->problem);
  if (carry->items) {
    Value sequence = *carry->before;
    sequence.items = copy_of_items(c, sequence.items);
    for (int i = 0; i < sequence.items.count; i++) sequence.items.items[i] = enter(t, &carry->items[i]);
    return carry->entered = value_new(c, sequence);
  }
  carry->before = refreshed(c, carry->before);
  carry->entered =
      new_object(c, enter_tensor(t, carry), may_be_permuted(carry->before) || may_be_permuted(carry->form));
  // It may be a name that each step merely uses again, so its shape matters only if it is read.
  Restriction *restriction = restrict_value(c, carry->entered, have_one_shape(c, carry->entered, carry->form),
                                            change_text(c, carry, carry->form));
  const Restriction *earlier = map_get(&c->restrictions, carry->before);
  if (earlier && !expr_is(earlier->condition, true)) {
    restriction->condition = both(earlier->condition, restriction->condition);
    restriction->message = earlier->message;
  }
  return carry->entered;
}

static void set_memory(Context *c, const Place *place, const Value *contents) {
  Memory *memory = place->root->memory;
  memory->changed = ++c->time;
  memory->family->last_write = place->write;
  memory->family->last_write.time = c->time;
  set_contents(c, place->root, contents);
}

static const char *append_text(Context *c, const Place *place) {
  return arena_printf(c->arena,
                      "a loop of launch-time length appends to '%s', so it can only be given to 'stack' or 'cat' "
                      "afterwards",
                      place->carry.name);
}

// Variables come first, since they start from what memory held before the loop.
static void enter_places(Trials *t) {
  Context *c = t->c;
  EACH(place, t->places) {
    if (place->grows)
      restrict_value(c, place->list, expr_bool(c->pool, false), append_text(c, place))->appends = &t->appends;
    else if (place->list)
      replace_items(place->list, enter(t, &place->carry));
    else if (!place->root && enter(t, &place->carry))
      set_variable(c, place->carry.name, place->carry.entered);
  }
  EACH(place, t->places) {
    if (!place->root) continue;
    if (place->carry.changes) set_memory(c, place, enter_tensor(t, &place->carry));
    place->carry.entered = place->root->value;
  }
}

// Learning from a trial

static bool is_in_steps(const Trials *t, const Value *tensor) {
  for (int d = 0; d < tensor->tensor->rank; d++)
    if (innermost_counter(tensor->tensor->extents[d]) == t->counter) return true;
  return false;
}

static bool is_updated(const Trials *t, const Value *value) {
  EACH(place, t->places) {
    if (place->root && place->carry.changes && value->alias && value->alias->memory == place->root->memory) return true;
  }
  return false;
}

static void note_problem(Trials *t, Carry *carry, const char *problem) {
  t->has_learnt |= !carry->problem;
  if (!carry->problem) carry->problem = problem;
}

static void learn_form(Trials *t, Carry *carry, const Value *after) {
  Context *c = t->c;
  const Value *known = carry->form ? carry->form : carry->before;
  Value form = *after;
  if (known->kind == VALUE_NUMBER ? !is_exact_in(known, stored_type(after)) : known->storage != after->storage) {
    form.nominal = nominal_type(after);
    form.storage = NO_STORAGE;
  }
  form.was_shifted |= known->was_shifted;
  t->has_learnt |= !carry->form || form.storage != known->storage || form.was_shifted != known->was_shifted;
  // A step that starts from a state may leave another shape than the first trial did.
  if (!t->has_learnt && !expr_is(have_one_shape(c, known, after), true))
    require(c, have_one_shape(c, known, after), "%s", change_text(c, carry, after));
  carry->form = value_new(c, form);
}

static bool can_become(const Trials *t, const Carry *carry, const Value *after) {
  const Value *before = carry->form ? carry->form : carry->before;
  if (before->kind == VALUE_NUMBER)
    return !is_in_steps(t, after) && common_type(t->c, 2, (const Value *[]){before, after}) == type_of(after);
  return before->kind == VALUE_TENSOR && type_of(before) == type_of(after) &&
         before->tensor->rank == after->tensor->rank;
}

static bool is_same(const Value *a, const Value *b) {
  if (a->kind == VALUE_TENSOR) return b->kind == VALUE_TENSOR && (a->alias ? a->alias == b->alias : a == b);
  return a == b || (a->kind == VALUE_NUMBER && b->kind == VALUE_NUMBER && a->number == b->number);
}

static void learn(Trials *t, Carry *carry, const Value *after) {
  Context *c = t->c;
  if (!carry->before || carry->problem || (!carry->changes && is_same(carry->before, after))) return;
  t->has_learnt |= !carry->changes;
  carry->changes = true;
  const Value *before = carry->before;
  const Restriction *restriction = map_get(&c->restrictions, before);
  if (restriction && expr_is(restriction->condition, false)) {
    note_problem(t, carry, restriction->message);
  } else if (before->kind == VALUE_SEQUENCE && after->kind == VALUE_SEQUENCE &&
             before->items.count == after->items.count) {
    if (!carry->items) carry->items = NEW_ARRAY(c->arena, Carry, before->items.count + 1);
    for (int i = 0; i < before->items.count; i++) {
      carry->items[i].name = carry->name;
      if (!carry->items[i].before) carry->items[i].before = before->items.items[i];
      learn(t, &carry->items[i], after->items.items[i]);
    }
  } else if (before->kind == VALUE_NUMBER && after->kind == VALUE_NUMBER) {
    note_problem(t, carry,
                 arena_printf(c->arena,
                              "a loop of launch-time length carries only tensors, but the number '%s' changes in it; "
                              "work it out from the loop's variable, or make it a tensor",
                              carry->name));
  } else if (after->kind != VALUE_TENSOR || !can_become(t, carry, after)) {
    note_problem(t, carry, change_text(c, carry, after));
  } else if (is_updated(t, before) || is_updated(t, after)) {
    note_problem(t, carry,
                 arena_printf(c->arena,
                              "this loop both binds '%s' anew and updates its memory in place; write 'h = h + x' for "
                              "'h += x', or assign it a .clone() of what the loop updates",
                              carry->name));
  } else {
    learn_form(t, carry, refreshed(c, after));
  }
}

static void learn_memory(Trials *t, Place *place) {
  Carry *carry = &place->carry;
  const Value *after = place->root->value;
  if (after->tensor == carry->entered->tensor) return;
  if (!can_become(t, carry, after)) fail(t->c, "%s", change_text(t->c, carry, after));
  require(t->c, have_one_shape(t->c, carry->before, after), "%s", change_text(t->c, carry, after));
  carry->changes = true;
  place->write = place->root->memory->family->last_write;
  learn_form(t, carry, after);
}

static void learn_list(Trials *t, Place *place) {
  ValueList before = place->carry.before->items, after = place->list->items;
  bool only_grows = after.count > before.count, is_changed = place->carry.changes || after.count != before.count;
  for (int i = 0; i < before.count && i < after.count; i++) {
    only_grows &= before.items[i] == after.items[i];
    is_changed |= before.items[i] != after.items[i];
  }
  t->has_learnt |= only_grows && !place->grows;
  place->grows |= only_grows;
  if (is_changed && !only_grows) learn(t, &place->carry, tuple_value(t->c, after));
  if (place->carry.problem) fail(t->c, "%s", place->carry.problem);
}

static void learn_places(Trials *t) {
  EACH(place, t->places) {
    if (place->root) learn_memory(t, place);
  }
  EACH(place, t->places) {
    if (place->list)
      learn_list(t, place);
    else if (!place->root)
      learn(t, &place->carry, map_get(&t->c->frame->variables, place->carry.name));
  }
}

// Leaving the loop

static const Value *final_value(Trials *t, const Value *form, Tensor *state, const Value *after) {
  Context *c = t->c;
  Shape shape = shape_of(tensor_value(c, state, NO_STORAGE)), axes = axes_of(c, shape.rank);
  return in_form(c, form, final_state(c, state, make_gather(c, after, &shape, &axes, NULL)->tensor));
}

// The object that a variable names afterwards. It may be another tensor's view, or the one from before the loop.
static const Value *as_result(Trials *t, const Value *final, const Value *after) {
  const Alias *alias = after->alias;
  bool is_shared = alias && (alias->parent || alias->memory->made <= t->start_time);
  return is_shared ? view_or_copy(t->c, after, final, "for") : new_object(t->c, final, may_be_permuted(after));
}

// The result of a state that no step reads, which is `initial` if there are no steps.
static const Value *unread_state(Trials *t, const char *name, const Value *form, const Value *initial,
                                 const Value *after) {
  Tensor *state = carry_state(t->c, t->counter, initial->tensor);
  state->node.name = name;
  return as_result(t, final_value(t, form, state, after), after);
}

// What the last step made, whatever came before.
static const Value *from_last_step(Trials *t, const char *name, const Value *after) {
  Context *c = t->c;
  const Restriction *earlier = map_get(&c->restrictions, after);
  Value *value = arena_copy(c->arena, after, sizeof *after);
  bool is_lost = after->kind == VALUE_SLICE || (earlier && expr_is(earlier->condition, false));
  if (is_lost || (after->kind == VALUE_TENSOR && is_in_steps(t, after)))
    return unreadable(c, arena_printf(c->arena, "'%s' does not outlive the step that it is made in", name));
  Map last = {.arena = c->arena};
  map_put(&last, t->counter, offset_by(t->count, -1));
  if (after->kind == VALUE_NUMBER) value->number = expr_substitute(after->number, &last);
  if (after->kind == VALUE_SEQUENCE) {
    if (++c->nesting > MAX_NESTING) fail(c, "'%s' is nested more than %d deep", name, MAX_NESTING);
    value->items = copy_of_items(c, after->items);
    EACH(item, value->items) *item = from_last_step(t, name, *item);
    c->nesting--;
  }
  const Value *result = value;
  if (after->kind == VALUE_TENSOR) {
    after = refreshed(c, after);
    result = unread_state(t, name, after, filled_like(c, after, boolean_value(c, false)), after);
  }
  Expr *has_run = at_least_int(t->count, 1);
  restrict_value(c, result, earlier ? both(has_run, expr_substitute(earlier->condition, &last)) : has_run,
                 arena_printf(c->arena, "'%s' comes from a loop's last step, but the loop has none", name));
  return result;
}

// No step reads it, so the shape that it had before the loop matters only if there are none.
static const Value *from_last_step_or_before(Trials *t, const Carry *carry, const Value *after, Expr *keeps_shape) {
  Context *c = t->c;
  after = refreshed(c, after);
  Shape shape = shape_of(after), axes = axes_of(c, shape.rank);
  const Value *initial = make_gather(c, carry->before, &shape, &axes, keeps_shape);
  const Value *result = unread_state(t, carry->name, carry->form, initial, after);
  restrict_value(c, result, either(at_least_int(t->count, 1), keeps_shape),
                 arena_printf(c->arena, "'%s' has another shape if the loop has no steps", carry->name));
  return result;
}

static const Value *leave(Trials *t, const Carry *carry, const Value *after) {
  Context *c = t->c;
  if (carry->before && !carry->changes) return carry->before;
  if (carry->before && carry->before->kind == VALUE_NUMBER && after->kind == VALUE_NUMBER &&
      type_of(carry->before) == type_of(after))
    return number_value(
        c, choose(at_least_int(t->count, 1), from_last_step(t, carry->name, after)->number, carry->before->number));
  if (!carry->before || carry->problem) return from_last_step(t, carry->name, after);
  if (carry->items) {
    Value sequence = *after;
    sequence.items = copy_of_items(c, after->items);
    for (int i = 0; i < sequence.items.count; i++)
      sequence.items.items[i] = leave(t, &carry->items[i], after->items.items[i]);
    return value_new(c, sequence);
  }
  const Restriction *own = map_get(&c->restrictions, carry->entered);
  if (!own->was_read && !expr_is(own->condition, true)) {
    Expr *keeps_shape = both(own->condition, have_one_shape(c, carry->before, after));
    if (expr_is(keeps_shape, false) || is_in_steps(t, after) || map_get(&c->restrictions, after))
      return from_last_step(t, carry->name, after);
    return from_last_step_or_before(t, carry, after, keeps_shape);
  }
  if (carry->entered->alias->memory->changed)
    fail_with_note(c, carry->entered->alias->last_write.location, "the update is here",
                   "this loop both updates '%s' in place and binds the name anew; do only one, as in 'h = h + x'",
                   carry->name);
  check_restriction(c, after, NULL);
  return as_result(t, final_value(t, carry->form, carry->state, refreshed(c, after)), after);
}

static void leave_grown_list(Trials *t, const Place *place) {
  assert(place->list);
  Context *c = t->c;
  ValueList before = place->carry.before->items, all = place->list->items;
  ValueList added = {all.items + before.count, all.count - before.count, 0};
  EACH(item, added) {
    const Value *tensor = as_operand(c, *item, "what a loop of launch-time length appends");
    if (tensor->kind != VALUE_TENSOR || is_in_steps(t, tensor))
      fail(c, "what this loop appends to '%s' must be a tensor of one shape", place->carry.name);
    if (is_updated(t, tensor))
      fail(c, "this loop appends to '%s' a tensor that later steps update; append a .clone() of it", place->carry.name);
  }
  const Value *step = stacked(c, snapshot(c, tuple_value(c, added))->items, 0);
  Shape shape = shape_of(step);
  const Value *rows = added.count == 1 ? collect_steps(c, t->counter, snapshot(c, added.items[0]))
                                       : reshaped(c, collect_steps(c, t->counter, step),
                                                  with_item(shape, 0, times(t->count, shape.at[0])));
  replace_items(place->list, place->carry.before);
  restrict_value(c, place->list, expr_bool(c->pool, false), append_text(c, place))->rows = rows;
}

static void leave_places(Trials *t) {
  Context *c = t->c;
  EACH(place, t->places) {
    const Restriction *inner = place->list ? map_get(&c->restrictions, place->list) : NULL;
    const Value *after = place->list ? place->list : map_get(&c->frame->variables, place->carry.name);
    if (inner && inner->rows && inner->rows->tensor->node.id > t->counter->var->id)
      fail(c, "an inner loop appends to '%s', which is made outside this one; make it in each step", place->carry.name);
    if (place->grows)
      leave_grown_list(t, place);
    else if (place->list)
      replace_items(place->list, leave(t, &place->carry, after));
    else if (!place->root && after)
      set_variable(c, place->carry.name, leave(t, &place->carry, after));
  }
  EACH(place, t->places) {
    if (place->root && place->carry.changes)
      set_memory(c, place, final_value(t, place->carry.form, place->carry.state, place->root->value));
  }
}

// Everything that a trial may change, other than its places.
typedef struct {
  Context context;
  Graph graph;
  Frame frame;
} Checkpoint;

static Checkpoint checkpoint(Context *c) {
  Checkpoint before = {*c, *c->graph, *c->frame};
  Map *maps[] = {&c->required,  &c->guessed, &c->broadcast_parts, &c->restrictions,
                 &c->constants, &c->signs,   &c->frame->variables};
  for (int i = 0; i < COUNT_OF(maps); i++) {
    spend(c, maps[i]->count / 64);
    *maps[i] = map_copy(maps[i]);
  }
  return before;
}

static void undo(Trials *t, const Checkpoint *before) {
  Context *c = t->c;
  Context now = *c;
  *c = before->context;
  // A map that has grown has left its old table behind.
  c->labels = now.labels;
  c->weakly_named = now.weakly_named;
  *c->graph = before->graph;
  *c->frame = before->frame;
  EACH(saved, t->saved) memcpy(saved->address, saved->bytes, saved->size);
}

static Trials *new_trials(Context *c, Expr *count) {
  Map empty = {.arena = c->arena};
  Trials trials = {.c = c, .count = count, .seen = empty, .appends = empty, .start_time = c->time++};
  return arena_copy(c->arena, &trials, sizeof trials);
}

static void run_trials(Trials *t, const Ast *statement, const Iterable *iterable) {
  Context *c = t->c;
  c->at = statement->location;
  t->counter = open_loop(c, t->count);
  c->graph->loops.items[c->graph->loops.count - 1].is_rolled = is_rolled(iterable);
  find_places(t, statement->first);
  find_places(t, statement->third);
  ValueList iterated = iterated_tensors(c, iterable);
  EACH(tensor, iterated) reach(t, *tensor, "rows");
  for (;;) {
    Checkpoint before = checkpoint(c);
    enter_places(t);
    assign(c, statement->first, item_at(c, iterable, t->counter));
    run_block(c, statement->third);
    c->at = statement->location;
    if (c->frame->returned) fail(c, "a loop of launch-time length cannot return; put the 'return' after it");
    t->has_learnt = false;
    learn_places(t);
    if (!t->has_learnt) break;
    undo(t, &before);
  }
  leave_places(t);
  close_loop(c);
}

void run_counted_loop(Context *c, const Ast *statement, const Iterable *iterable, Expr *count) {
  run_trials(new_trials(c, count), statement, iterable);
}

bool try_counted_loop(Context *c, const Ast *statement, const Iterable *iterable, Expr *count) {
  Diagnostics *diagnostics = statement->location.source->diagnostics, outer = *diagnostics;
  FILE *unread = fopen("/dev/null", "w");
  if (!unread) return false;
  Trials *t = new_trials(c, count);
  Checkpoint before = checkpoint(c);
  jmp_buf on_error;
  *diagnostics = (Diagnostics){unread, &on_error};
  volatile bool fits = false;
  if (!setjmp(on_error)) {
    run_trials(t, statement, iterable);
    fits = true;
  }
  *diagnostics = outer;
  fclose(unread);
  // An unrolled loop's list can be put to any use afterwards.
  EACH(place, t->places) fits = fits && !place->grows;
  if (!fits) undo(t, &before);
  return fits;
}

const Value *join_appended(Context *c, const Ast *call) {
  bool stacks = !strcmp(call->text, "stack");
  if (!c->restrictions.count || !(stacks || !strcmp(call->text, "cat") || !strcmp(call->text, "concat"))) return NULL;
  const Ast *first = call->items.count && call->items.count <= 2 ? call->items.items[0] : NULL;
  const Value *list = first && first->kind == AST_NAME ? map_get(&c->frame->variables, first->text) : NULL;
  const Restriction *restriction = list ? map_get(&c->restrictions, list) : NULL;
  if (!restriction || !restriction->rows) return NULL;
  const Value *rows = restriction->rows;
  const Ast *dim = call->items.count == 2 ? call->items.items[1] : NULL;
  if (dim && dim->kind == AST_KEYWORD && strcmp(dim->text, "dim") != 0 && strcmp(dim->text, "axis") != 0) return NULL;
  const Value *given = dim ? interpret(c, dim->kind == AST_KEYWORD ? dim->first : dim) : integer_value(c, 0);
  c->at = call->location;
  if (list->items.count) {
    const Value *both_parts[] = {stacked(c, snapshot(c, list)->items, 0), rows};
    rows = concatenated(c, (ValueList){both_parts, 2, 2}, common_type(c, 2, both_parts), 0);
  } else {
    require(c, at_least_int(rows->tensor->extents[0], 1), "'%s' needs at least one tensor", call->text);
  }
  if (!stacks && rows->tensor->rank == 1) fail(c, "'%s' cannot join tensors without dimensions", call->text);
  int dimension = as_dimension(c, given, rows->tensor->rank - !stacks);
  for (int d = 0; d < dimension; d++) rows = transposed(c, rows, d, d + 1);
  Shape shape = shape_of(rows);
  if (!stacks)
    rows = reshaped(
        c, rows,
        without_item(with_item(shape, dimension, times(shape.at[dimension], shape.at[dimension + 1])), dimension + 1));
  return new_object(c, rows, false);
}
