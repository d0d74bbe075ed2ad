// Lifting gives each tensor of a step a first dimension, along which lie all of its steps.
//
//   h = state(h0, next)               H[t, i] = recurrence from h0[i], with Next
//   next = tanh(h + x[counter])       Next[t, i] = tanh(H[t, i] + x[t, i])
//   last = final(h)                   last[i] = H[count, i]
//
// Only a recurrence then needs its steps in order. All else is an ordinary tensor, to be inlined or stored as any
// other. A state that collects results, as `y` does in `y[counter] = next`, needs no recurrence: see collected.h.
#include "passes/schedule/loops/lift.h"

#include "passes/every_step.h"
#include "passes/graph_rewrite.h"
#include "passes/schedule/loops/collected.h"
#include "passes/schedule/loops/nesting.h"

typedef struct {
  Pool *pool;
  Arena *arena;
  const CountedLoop *loop;
  Map collections; // state -> Collection
  Map lifted;      // of tensors and expressions
  TensorList tensors;
} Lifter;

static Tensor *add(Lifter *l, Tensor tensor) {
  tensor.node.id = pool_next_id(l->pool);
  Tensor *added = arena_copy(l->arena, &tensor, sizeof tensor);
  PUSH(l->arena, &l->tensors, added);
  return added;
}

static Expr *read_from(const Lifter *l, Tensor *tensor, Expr *step, int first_axis) {
  Expr *indices[MAX_AXES] = {step};
  for (int d = step != NULL; d < tensor->rank; d++) indices[d] = expr_axis(l->pool, first_axis++);
  return expr_read(l->pool, tensor, 0, indices);
}

static Expr *lift(Lifter *l, Expr *e) {
  if (!e || e == l->loop->counter) return e ? expr_axis(l->pool, 0) : NULL;
  if (e->op == OP_VAR) return e->var->kind == VAR_AXIS ? expr_axis(l->pool, e->var->dimension + 1) : e;
  if (map_get(&l->lifted, e)) return map_get(&l->lifted, e);
  Expr **args = NEW_ARRAY(l->arena, Expr *, e->count + 1);
  args[0] = expr_axis(l->pool, 0);
  for (int i = 0; i < e->count; i++) args[i + 1] = lift(l, e->args[i]);
  Tensor *steps = e->op == OP_READ ? map_get(&l->lifted, e->tensor) : NULL;
  Expr *result = steps ? expr_read(l->pool, steps, e->field, args) : e->count ? expr_rebuild(e, e->count, args + 1) : e;
  map_put(&l->lifted, e, result);
  return result;
}

// A map of the tensor's shape and type, over all steps. It lacks its body.
static Tensor over_steps(const Lifter *l, const Tensor *tensor) {
  Tensor lifted = {.node = tensor->node, .kind = TENSOR_MAP, .location = tensor->location, .type = tensor->type};
  lifted.rank = tensor->rank + 1;
  lifted.extents[0] = l->loop->count;
  for (int d = 0; d < tensor->rank + tensor->inner_rank; d++) lifted.extents[d + 1] = tensor->extents[d];
  return lifted;
}

static Tensor *add_recurrence(Lifter *l, const Tensor *model, Expr *initial) {
  Tensor recurrence = over_steps(l, model);
  recurrence.kind = TENSOR_RECURRENCE;
  recurrence.extents[0] = expr_with_int(OP_ADD, l->loop->count, 1);
  recurrence.counter = l->loop->counter;
  recurrence.body = initial;
  return add(l, recurrence);
}

static void set_next(Lifter *l, Tensor *recurrence, Expr *next) {
  Tensor steps = {.kind = TENSOR_MAP, .location = recurrence->location, .type = recurrence->type, .body = next};
  for (; steps.rank < recurrence->rank; steps.rank++) steps.extents[steps.rank] = recurrence->extents[steps.rank];
  steps.extents[0] = l->loop->count;
  bool is_whole =
      next->op == OP_READ && next == read_from(l, next->tensor, NULL, 0) && next->tensor->rank == steps.rank;
  recurrence->next = is_whole ? next->tensor : add(l, steps);
}

// The slice of a collecting state that some step writes, over the axes from 1 on.
static Expr *slice_of(const Lifter *l, const Collection *collection, Tensor *tensor, Expr *step, Expr *written_in) {
  Expr *indices[MAX_AXES] = {step};
  for (int d = 0, axis = 1; d < tensor->rank - (step != NULL); d++)
    indices[d + (step != NULL)] = d == collection->dimension
                                      ? expr_add(collection->start, expr_mul(collection->stride, written_in))
                                      : expr_axis(l->pool, axis++);
  return expr_read(l->pool, tensor, 0, indices);
}

// A step sees the state's first value, except in the last few slices, which recurrences hand on.
static Tensor *lift_collecting_state(Lifter *l, Tensor *state, Collection *collection) {
  Tensor seen = over_steps(l, state), slice = *state;
  seen.body = read_from(l, state->initial, NULL, 1);
  slice.rank--;
  for (int d = collection->dimension; d < slice.rank; d++) slice.extents[d] = state->extents[d + 1];
  Expr *step = expr_axis(l->pool, 0), *indices[MAX_AXES] = {step};
  for (int d = 0; d < slice.rank; d++) indices[d + 1] = expr_axis(l->pool, d + 1 + (d >= collection->dimension));
  Expr *age = expr_sub(step, step_that_writes(collection, expr_axis(l->pool, collection->dimension + 1)));
  Tensor *younger = NULL;
  for (int back = 1; back <= collection->look_back; back++) {
    Tensor *delayed =
        add_recurrence(l, &slice, slice_of(l, collection, state->initial, NULL, expr_index(l->pool, -back)));
    if (younger) set_next(l, delayed, read_from(l, younger, NULL, 0));
    if (!younger) collection->latest = delayed;
    seen.body = expr_select(expr_with_int(OP_EQ, age, back), expr_read(l->pool, delayed, 0, indices), seen.body);
    younger = delayed;
  }
  return add(l, seen);
}

static Tensor *lift_tensor(Lifter *l, Tensor *tensor) {
  if (map_get(&l->collections, tensor)) return lift_collecting_state(l, tensor, map_get(&l->collections, tensor));
  if (tensor->kind == TENSOR_STATE) return add_recurrence(l, tensor, read_from(l, tensor->initial, NULL, 1));
  Tensor lifted = *tensor, shape = over_steps(l, tensor);
  lifted.rank = shape.rank;
  for (int d = 0; d < lifted.rank + lifted.inner_rank; d++) lifted.extents[d] = shape.extents[d];
  lifted.body = lift(l, tensor->body);
  lifted.counts_if = lift(l, tensor->counts_if);
  lifted.scan_axis += tensor->kind == TENSOR_SCAN;
  if (tensor->update) lifted.kind = TENSOR_MAP;
  lifted.update = NULL;
  return add(l, lifted);
}

// One of the state's updates, made for all steps at once.
static Tensor *collect_version(Lifter *l, const Collection *collection, const Tensor *state, const Tensor *version) {
  if (version == state) return state->initial;
  const Update *old = version->update;
  Update update = {.base = collect_version(l, collection, state, old->base), .rank = old->rank + 1};
  update.domain[0] = l->loop->count;
  for (int axis = 0; axis < old->rank; axis++) update.domain[axis + 1] = old->domain[axis];
  for (int d = 0; d < version->rank; d++) update.target[d] = lift(l, old->target[d]);
  update.value = lift(l, old->value);
  Tensor all = *version;
  all.update = arena_copy(l->arena, &update, sizeof update);
  all.leaves_loop = true;
  Expr *step = step_that_writes(collection, expr_axis(l->pool, collection->dimension));
  Expr *is_written = expr_and(expr_at_most(expr_index(l->pool, 0), step), expr_less(step, l->loop->count));
  all.body = expr_select(is_written, read_from(l, map_get(&l->lifted, version), step, 0),
                         read_from(l, state->initial, NULL, 0));
  return add(l, all);
}

static Tensor *lift_final(Lifter *l, const Tensor *final) {
  const Collection *collection = map_get(&l->collections, final->state);
  if (collection) {
    Tensor *all = collect_version(l, collection, final->state, final->state->next);
    all->cut = final->cut;
    return all;
  }
  Tensor last = *final;
  last.kind = TENSOR_MAP;
  last.state = NULL;
  last.leaves_loop = true;
  last.body = read_from(l, map_get(&l->lifted, final->state), l->loop->count, 0);
  return arena_copy(l->arena, &last, sizeof last);
}

static void close_cycle(Lifter *l, const Tensor *state) {
  const Collection *collection = map_get(&l->collections, state);
  Expr *step = expr_axis(l->pool, 0);
  if (!collection)
    set_next(l, map_get(&l->lifted, state), lift(l, read_from(l, state->next, NULL, 0)));
  else if (collection->latest)
    set_next(l, collection->latest, slice_of(l, collection, map_get(&l->lifted, state->next), step, step));
}

static bool can_be_lifted(const Tensor *tensor, const Expr *counter) {
  if (mentioned_counter(tensor, true) == counter || tensor->rank + tensor->inner_rank + 3 > MAX_RANK) return false;
  if (tensor->kind == TENSOR_STATE) return true;
  bool is_inlined = tensor->kind == TENSOR_MAP || tensor->kind == TENSOR_REDUCE || tensor->kind == TENSOR_SCAN ||
                    (tensor->kind == TENSOR_UPDATE && !tensor->update->is_piece);
  return is_inlined && tensor->body && !tensor->leaves_loop;
}

// The same graph where the loop cannot be lifted.
static const Graph *lift_loop(const Graph *graph, Facts *facts, const CountedLoop *loop) {
  Arena *arena = pool_arena(graph->pool);
  Map counters = find_counters(graph), given = {.arena = arena};
  Lifter l = {graph->pool, arena, loop, given, given, {0}};
  TensorList body = {0};
  EACH(tensor, graph->tensors) {
    const Expr *counter = map_get(&counters, *tensor);
    if (!lies_in(graph, counter, loop->counter)) continue;
    if (counter != loop->counter || !can_be_lifted(*tensor, counter)) return graph;
    PUSH(arena, &body, *tensor);
  }
  if (!body.count || !find_collections(&body, facts_in_step(graph, facts, loop->counter), &l.collections)) return graph;
  EACH(tensor, graph->tensors) {
    if (map_get(&counters, *tensor) == loop->counter) map_put(&l.lifted, *tensor, lift_tensor(&l, *tensor));
    if ((*tensor)->state && (*tensor)->state->counter == loop->counter)
      map_put(&given, *tensor, lift_final(&l, *tensor));
    PUSH(arena, &l.tensors, *tensor);
  }
  EACH(tensor, body) {
    if ((*tensor)->kind == TENSOR_STATE) close_cycle(&l, *tensor);
  }
  Graph lifted = *graph;
  lifted.tensors = l.tensors;
  return rewrite_with(&lifted, facts, STAGE_PREDICATES, &given);
}

const Graph *lift_loops(const Graph *graph, Facts *facts, const ExprList *repeated) {
  for (int i = graph->loops.count - 1; i >= 0; i--)
    if (expr_list_find(repeated, graph->loops.items[i].counter) < 0)
      graph = lift_loop(graph, facts, &graph->loops.items[i]);
  return graph;
}
