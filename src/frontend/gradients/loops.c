// The gradient of a loop of launch-time length, which is a loop over the same steps from last to first.
//
//   for t in range(T) {                  for t in reversed(range(T)) {
//     h = tanh(w * h + x[t])               h = history[t];  step = tanh(w * h + x[t])
//   }                                      g = dh * (1 - step * step)
//                                          dh = g * w;  dw += g * h;  dx[t] = g
//                                        }
//
// The forward loop keeps a history of each state. A backward step copies the body, computes it again from that history,
// and is swept like any other graph. What it passes to tensors outside the loop is summed in a state, like dw; but
// where the place moves with the step, like dx, the steps are collected and the read is transposed after the loop.
#include <string.h>

#include "frontend/gradients/rules.h"
#include "frontend/gradients/tape.h"
#include "frontend/loops/loop.h"

// The gradient of a read of an outer tensor, at a place that moves.
typedef struct {
  Shape domain;
  Expr *read;
  Tensor *gradient;
} MovingRead;

struct BackwardLoop {
  Expr *counter; // the tensors of its body are those with later ids
  VEC(MovingRead) moving;
  TensorList outer; // those that have got terms
};

static bool lies_in(const Graph *graph, const Expr *inner, const Expr *counter) {
  while (inner && inner != counter) inner = loop_of(graph, inner)->outer;
  return inner;
}

static bool mentions_step(Context *c, Expr *e, const Expr *counter) {
  return lies_in(c->graph, innermost_counter(e), counter);
}

static bool has_steps_in(Context *c, int count, Expr *const *extents, const Expr *counter) {
  for (int d = 0; d < count; d++)
    if (mentions_step(c, extents[d], counter)) return true;
  return false;
}

static TensorList sources_of(Context *c, const Tensor *tensor) {
  TensorList sources = operands_of_tensor(tensor, &(Map){.arena = c->arena});
  if (note_of(c, tensor).surrogate) PUSH(c->arena, &sources, note_of(c, tensor).surrogate);
  return sources;
}

static bool changes_by_step(Context *c, const Tensor *tensor, const Expr *counter, const Map *body) {
  if (tensor->kind == TENSOR_STATE) return lies_in(c->graph, tensor->counter, counter);
  if (tensor->kind == TENSOR_FINAL) return lies_in(c->graph, loop_of(c->graph, tensor->state->counter)->outer, counter);
  if (has_steps_in(c, tensor->rank + tensor->inner_rank, tensor->extents, counter)) return true;
  if (tensor->update && has_steps_in(c, tensor->update->rank, tensor->update->domain, counter)) return true;
  ExprList parts = definition_parts(tensor);
  EACH(part, parts) if (is_counter(*part) && lies_in(c->graph, *part, counter)) return true;
  TensorList sources = sources_of(c, tensor);
  EACH(source, sources) if (map_get(body, *source)) return true;
  return false;
}

// The set of the tensors that change from step to step.
static Map body_of_loop(Context *c, const Expr *counter) {
  Map body = {.arena = c->arena};
  EACH(tensor, c->graph->tensors) {
    if ((*tensor)->node.id > counter->var->id && changes_by_step(c, *tensor, counter, &body))
      map_put(&body, *tensor, *tensor);
  }
  spend(c, c->graph->tensors.count);
  return body;
}

// The tensors of the body that these states need, in the graph's order.
static TensorList needed_part(Context *c, const Expr *counter, TensorList pending) {
  Map body = body_of_loop(c, counter), needed = {.arena = c->arena};
  while (pending.count) {
    Tensor *tensor = pending.items[--pending.count];
    if (!map_get(&body, tensor) || map_get(&needed, tensor)) continue;
    map_put(&needed, tensor, tensor);
    TensorList sources = sources_of(c, tensor);
    EACH(source, sources) PUSH(c->arena, &pending, *source);
  }
  TensorList part = {0};
  EACH(tensor, c->graph->tensors) if (map_get(&needed, *tensor)) PUSH(c->arena, &part, *tensor);
  return part;
}

// Copying the body

typedef struct {
  Context *c;
  Map copies; // of tensors, counters and expressions
} Copier;

static Tensor *copy_of(const Copier *copier, Tensor *tensor) {
  Tensor *copy = tensor ? map_get(&copier->copies, tensor) : NULL;
  return copy ? copy : tensor;
}

static Expr *copied(Copier *copier, Expr *e) {
  Expr *copy = e ? map_get(&copier->copies, e) : NULL;
  if (copy || !e) return copy;
  Expr prototype = *e;
  prototype.args = NEW_ARRAY(copier->c->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) prototype.args[i] = copied(copier, e->args[i]);
  if (e->op == OP_READ) prototype.tensor = copy_of(copier, e->tensor);
  copy = expr_intern(e->pool, prototype);
  map_put(&copier->copies, e, copy);
  return copy;
}

static void copy_each(Copier *copier, int count, Expr **expressions) {
  for (int i = 0; i < count; i++) expressions[i] = copied(copier, expressions[i]);
}

static Update *copy_update(Copier *copier, const Tensor *tensor) {
  Update *update = arena_copy(copier->c->arena, tensor->update, sizeof *update);
  update->base = copy_of(copier, update->base);
  copy_each(copier, update->rank, update->domain);
  copy_each(copier, tensor->rank, update->target);
  copy_each(copier, update->key_count, update->keys);
  copy_each(copier, update->key_count, update->key_extents);
  copy_each(copier, 1, &update->value);
  copy_each(copier, 1, &update->in_range);
  return update;
}

static Tensor *copy_tensor(Copier *copier, Tensor *tensor) {
  Context *c = copier->c;
  Tensor *copy = tensor_new(c, tensor->kind, tensor->type, &(Shape){0});
  int id = copy->node.id;
  *copy = *tensor;
  copy->node.id = id;
  copy_each(copier, copy->rank + copy->inner_rank, copy->extents);
  copy_each(copier, 1, &copy->body);
  copy_each(copier, 1, &copy->counts_if);
  copy_each(copier, 1, &copy->counter);
  if (copy->update) copy->update = copy_update(copier, tensor);
  copy->initial = copy_of(copier, copy->initial);
  copy->state = copy_of(copier, copy->state);
  Note note = note_of(c, tensor);
  note.surrogate = copy_of(copier, note.surrogate);
  set_note(c, copy, note);
  return copy;
}

// Gives the loops within the forward one counters of their own, within the backward one.
static void copy_inner_loops(Copier *copier, Expr *forward, Expr *backward) {
  Context *c = copier->c;
  for (int i = 0, count = c->graph->loops.count; i < count; i++) {
    CountedLoop inner = c->graph->loops.items[i];
    if (!lies_in(c->graph, inner.outer, forward)) continue;
    c->counter = inner.outer == forward ? backward : copied(copier, inner.outer);
    map_put(&copier->copies, inner.counter, open_loop(c, copied(copier, inner.count)));
  }
  c->counter = backward;
}

static bool is_own_state(const Tensor *tensor, const Expr *counter) {
  return tensor->kind == TENSOR_STATE && tensor->counter == counter;
}

// A step that looks at one slice of a state, as in `y[t - 1]`, needs the history of that slice and not of the state.
static bool has_history(Context *c, const Tensor *tensor, const Expr *counter) {
  if (is_own_state(tensor, counter)) return true;
  if (tensor->kind != TENSOR_MAP || tensor->body->op != OP_READ || !is_own_state(tensor->body->tensor, counter))
    return false;
  Note note = note_of(c, tensor);
  return innermost_counter(tensor->body) == counter && !has_steps_in(c, tensor->rank, tensor->extents, counter) &&
         (note.route == BY_DEFINITION || note.route == ONE_TO_ONE);
}

static Tensor *history_of(Context *c, Expr *counter, Tensor *tensor) {
  return collect_steps(c, counter, tensor_value(c, tensor, NO_STORAGE))->tensor;
}

static Expr *at_step(Context *c, Tensor *history, Expr *step, Expr *const *index) {
  Expr *whole[MAX_RANK] = {step};
  memcpy(whole + 1, index, sizeof(Expr *) * (size_t)(history->rank - 1));
  return expr_read(c->pool, history, 0, whole);
}

static void copy_body(Copier *copier, TensorList body, const Map *histories, Expr *step) {
  Context *c = copier->c;
  EACH(each, body) {
    Tensor *tensor = *each, *history = map_get(histories, tensor);
    Tensor *copy = history && tensor->kind == TENSOR_STATE ? NULL : copy_tensor(copier, tensor);
    if (history) {
      Shape shape = tensor_shape(tensor), axes = axes_of(c, shape.rank);
      Tensor *recalled = make_map(c, &shape, at_step(c, history, step, axes.at))->tensor;
      if (copy) set_note(c, recalled, (Note){.route = BY_SURROGATE, .surrogate = copy});
      copy = recalled;
    }
    map_put(&copier->copies, tensor, copy);
  }
  EACH(each, body) {
    Tensor *copy = copy_of(copier, *each);
    if (copy->kind == TENSOR_STATE) copy->next = copy_of(copier, copy->next);
  }
}

// What leaves a backward step

static bool is_outer(const BackwardLoop *loop, const Tensor *tensor) {
  return tensor->node.id < loop->counter->var->id;
}

void note_outer_term(Sweep *sweep, Tensor *tensor) {
  if (sweep->loop && is_outer(sweep->loop, tensor) && !map_get(&sweep->terms, tensor))
    PUSH(sweep->c->arena, &sweep->loop->outer, tensor);
}

bool defer_moving_read(Sweep *sweep, const Domain *domain, Expr *read, Term gradient) {
  Context *c = sweep->c;
  BackwardLoop *loop = sweep->loop;
  if (!loop || !is_outer(loop, read->tensor) || domain->rank >= MAX_RANK) return false;
  bool moves = mentions_step(c, read, loop->counter);
  ExprList parts = expr_parts(read);
  EACH(part, parts) {
    if ((*part)->op != OP_READ || is_outer(loop, (*part)->tensor)) continue;
    if ((*part)->field || has_steps_in(c, (*part)->count, (*part)->tensor->extents, loop->counter)) return false;
    moves = true;
  }
  if (!moves || has_steps_in(c, domain->rank, domain->extents, loop->counter)) return false;
  MovingRead moving = {.domain.rank = domain->rank, .read = read};
  memcpy(moving.domain.at, domain->extents, sizeof moving.domain.at);
  moving.gradient = as_whole_tensor(c, &moving.domain, dense(gradient));
  PUSH(c->arena, &loop->moving, moving);
  return true;
}

// The step becomes the first axis of the read's domain.
static void pass_moving_read(Sweep *sweep, const BackwardLoop *loop, MovingRead moving) {
  Context *c = sweep->c;
  Domain domain = {moving.domain.rank + 1, {loop_of(c->graph, loop->counter)->count}};
  memcpy(domain.extents + 1, moving.domain.at, sizeof moving.domain.at);
  Expr *step = expr_axis(c->pool, 0), *axes[MAX_RANK];
  Copier lifted = {c, {.arena = c->arena}};
  map_put(&lifted.copies, loop->counter, step);
  for (int d = 0; d < moving.domain.rank; d++)
    map_put(&lifted.copies, expr_axis(c->pool, d), axes[d] = expr_axis(c->pool, d + 1));
  ExprList parts = expr_parts(moving.read);
  EACH(part, parts) {
    if ((*part)->op != OP_READ || is_outer(loop, (*part)->tensor)) continue;
    Expr *const *index = copied(&lifted, *part)->args;
    map_put(&lifted.copies, *part, at_step(c, history_of(c, loop->counter, (*part)->tensor), step, index));
  }
  Expr *gradient = at_step(c, history_of(c, loop->counter, moving.gradient), step, axes);
  pass_to_read(sweep, &domain, copied(&lifted, moving.read), unmasked(gradient));
}

static Tensor *whole_gradient(Sweep *sweep, Tensor *tensor, int field) {
  Shape shape = tensor_shape(tensor);
  return as_whole_tensor(sweep->c, &shape, total_gradient(sweep, tensor, field));
}

static void sum_over_steps(Sweep *sweep, Sweep *step, Tensor *outer, int field) {
  Context *c = sweep->c;
  Shape shape = tensor_shape(outer);
  Expr *own = own_element(c, whole_gradient(step, outer, field), 0);
  Tensor *total = carry_state(c, step->loop->counter, make_map(c, &shape, expr_integer(c->pool, own->type, 0))->tensor);
  Tensor *next = make_map(c, &shape, plus(own_element(c, total, 0), own))->tensor;
  add_term(sweep, outer, field, unmasked(own_element(c, final_state(c, total, next), 0)));
}

// The backward loop

typedef struct {
  Tensor *state;
  Tensor *last;     // the gradient of what the last step leaves
  Tensor *gradient; // the backward loop's state
} Carried;

static Tensor *gradient_after_loop(Sweep *sweep, Tensor *state, TensorList finals) {
  Context *c = sweep->c;
  Expr *total = NULL;
  EACH(final, finals) {
    if ((*final)->state != state) continue;
    Expr *own = total_gradient(sweep, *final, 0);
    total = total ? plus(total, own) : own;
  }
  Shape shape = tensor_shape(state);
  return as_whole_tensor(c, &shape, total ? total : expr_integer(c->pool, state->type, 0));
}

void differentiate_loop(Sweep *sweep, Tensor *final) {
  Context *c = sweep->c;
  Expr *forward = final->state->counter, *count = loop_of(c->graph, forward)->count;
  TensorList finals = {0}, reached = {0};
  EACH(other, c->graph->tensors) {
    if ((*other)->kind != TENSOR_FINAL || (*other)->state->counter != forward) continue;
    // Only at the earliest of them have all got their terms.
    if ((*other)->node.id < final->node.id) return;
    if (!map_get(&sweep->terms, *other)) continue;
    PUSH(c->arena, &finals, *other);
    PUSH(c->arena, &reached, (*other)->state);
  }
  if (!finals.count) return;
  TensorList body = needed_part(c, forward, reached);
  Map histories = {.arena = c->arena};
  VEC(Carried) carried = {0};
  EACH(each, body) {
    if (has_history(c, *each, forward)) {
      Tensor *history = history_of(c, forward, *each);
      history->cut = CUT_ALWAYS; // it is read against the order in which it is made
      map_put(&histories, *each, history);
    }
    if (is_own_state(*each, forward) && needs_gradient(sweep, own_element(c, *each, 0)))
      PUSH(c->arena, &carried, (Carried){*each, gradient_after_loop(sweep, *each, finals), NULL});
  }

  BackwardLoop loop = {.counter = open_loop(c, count)};
  c->graph->loops.items[c->graph->loops.count - 1].reverses = forward;
  Sweep step = {.c = c, .loop = &loop, .dependent = map_extending(&sweep->dependent), .terms.arena = c->arena};
  EACH(each, carried) each->gradient = carry_state(c, loop.counter, each->last);
  Copier copier = {c, {.arena = c->arena}};
  Expr *forward_step = minus(offset_by(count, -1), loop.counter);
  map_put(&copier.copies, forward, forward_step);
  copy_inner_loops(&copier, forward, loop.counter);
  int first = c->graph->tensors.count;
  copy_body(&copier, body, &histories, forward_step);
  SeedList seeds = {0};
  EACH(each, carried) {
    map_put(&step.dependent, copy_of(&copier, each->state), each);
    PUSH(c->arena, &seeds, (Seed){copy_of(&copier, each->state->next), own_element(c, each->gradient, 0)});
  }
  sweep_back(&step, first, seeds);

  EACH(each, carried) {
    Tensor *before = final_state(c, each->gradient, whole_gradient(&step, copy_of(&copier, each->state), 0));
    add_term(sweep, each->state->initial, 0, unmasked(own_element(c, before, 0)));
  }
  EACH(outer, loop.outer) {
    for (int field = 0; field < MAX_FIELDS; field++)
      if (((TermList *)map_get(&step.terms, *outer))[field].count) sum_over_steps(sweep, &step, *outer, field);
  }
  close_loop(c);
  EACH(moving, loop.moving) pass_moving_read(sweep, &loop, *moving);
}

Expr *sums_from_the_end(Context *c, const Shape *shape, int axis, Expr *addend, Expr *factor) {
  Shape row = without_item(*shape, axis), axes = axes_of(c, shape->rank);
  Expr *last = offset_by(shape->at[axis], -1), *counter = open_loop(c, shape->at[axis]);
  Shape index = with_item_inserted(c, axes_of(c, row.rank), axis, minus(last, counter));
  Tensor *later = carry_state(c, counter, make_map(c, &row, expr_integer(c->pool, addend->type, 0))->tensor);
  Tensor *sum = make_map(c, &row, plus(at_index(c, addend, index.rank, index.at), own_element(c, later, 0)))->tensor;
  final_state(c, later,
              make_map(c, &row, times(at_index(c, factor, index.rank, index.at), own_element(c, sum, 0)))->tensor);
  close_loop(c);
  Shape others = without_item(axes, axis);
  return at_step(c, history_of(c, counter, sum), minus(last, axes.at[axis]), others.at);
}
