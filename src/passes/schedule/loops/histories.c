// A backward loop needs the state before each forward step. Storing all of those moves more bytes than the loop's
// inputs do. So both loops take STRIDE steps at a time, written out, and only the state before each stride is stored:
//
//   forward     H[c + 1] = f(f(H[c], x[2c]), x[2c + 1])                               with a stride of 2
//   backward    h0 = H[c];  h1 = f(h0, x[2c]);  then the gradients of steps 2c + 1 and 2c, from h1 and h0
//
// The backward step loads `x` anyway. The strides of both loops coincide only if they are all whole.
#include "passes/schedule/loops/histories.h"

#include "passes/graph_rewrite.h"
#include "passes/schedule/loops/recurrences.h"

enum { STRIDE = 8, MOST_STATES = 3, MOST_TENSORS = 64 };

typedef struct {
  Planner *planner;
  const Graph *graph;
  TensorList states;
  Map stepping; // the set of the tensors that a step makes of those, or is
  Expr *steps, *strides;
} Unroller;

static bool is_elementwise_step(const Unroller *u, const Tensor *tensor, bool *depends) {
  ExprList parts = tensor->body ? expr_parts(tensor->body) : (ExprList){0};
  bool is_elementwise = tensor->kind == TENSOR_MAP;
  EACH(part, parts) {
    const Expr *read = *part;
    if (read->op != OP_READ || !map_get(&u->stepping, read->tensor)) continue;
    *depends = true;
    is_elementwise &= read->args[0] == expr_axis(read->pool, 0) && read->count == tensor->rank;
    for (int d = 1; d < read->count; d++)
      is_elementwise &= read->args[d]->on_host || read->args[d] == expr_axis(read->pool, d);
  }
  return is_elementwise;
}

// False unless each of the loop's steps is a short piece of elementwise work.
static bool find_steps(Unroller *u, const Expr *counter) {
  Map others = {.arena = u->planner->arena}; // the set of the tensors that need the states in another way
  EACH(each, u->graph->tensors) {
    Tensor *tensor = *each;
    bool is_state = tensor->kind == TENSOR_RECURRENCE && tensor->counter == counter, depends = false;
    if (is_state) PUSH(others.arena, &u->states, tensor);
    bool is_plain = is_state || is_elementwise_step(u, tensor, &depends);
    TensorList operands = is_state ? (TensorList){0} : operands_of_tensor(tensor, &(Map){.arena = others.arena});
    EACH(operand, operands) if (map_get(&others, *operand)) is_plain = false, depends = true;
    if (is_state || depends) map_put(is_plain ? &u->stepping : &others, tensor, tensor);
  }
  EACH(state, u->states) if (map_get(&others, (*state)->next)) return false;
  if (!u->states.count || u->states.count > MOST_STATES || u->stepping.count > MOST_TENSORS) return false;
  u->steps = on_sizes(u->planner, steps_of(u->states.items[0]));
  u->strides = on_sizes(u->planner, expr_with_int(OP_FLOOR_DIV, u->steps, STRIDE));
  return true;
}

static Tensor *add_stride_map(const Unroller *u, const Tensor *model, Expr *body) {
  return new_tensor(u->planner, like_state(model, NULL, 1, &u->strides, body));
}

// The tensor in one step of each stride. `copies` has the states before that step.
static Tensor *in_step(const Unroller *u, Tensor *tensor, Expr *step, Map *copies) {
  Planner *planner = u->planner;
  Tensor *copy = map_get(copies, tensor);
  if (copy) return copy;
  Map replacements = {.arena = planner->arena};
  map_put(&replacements, expr_axis(planner->pool, 0), step);
  Expr *body = map_get(&u->stepping, tensor) ? tensor->body : read_at(planner, tensor, 0, NULL, 0);
  ExprList parts = expr_parts(body);
  EACH(part, parts) {
    const Expr *read = *part;
    if (read->op != OP_READ || !map_get(&u->stepping, read->tensor)) continue;
    map_put(&replacements, read, expr_read(read->pool, in_step(u, read->tensor, step, copies), 0, read->args));
  }
  map_put(copies, tensor, copy = add_stride_map(u, tensor, expr_substitute(body, &replacements)));
  return copy;
}

typedef struct {
  Tensor *before[STRIDE + 1][MOST_STATES]; // each step of a stride, and then after the last
} Stride;

// Fills in all but `before[0]`.
static void write_out_stride(const Unroller *u, Stride *stride) {
  for (int j = 0; j < STRIDE; j++) {
    Expr *step = expr_with_int(OP_ADD, expr_with_int(OP_MUL, expr_axis(u->planner->pool, 0), STRIDE), j);
    Map copies = {.arena = u->planner->arena};
    for (int i = 0; i < u->states.count; i++) map_put(&copies, u->states.items[i], stride->before[j][i]);
    for (int i = 0; i < u->states.count; i++)
      stride->before[j + 1][i] = in_step(u, u->states.items[i]->next, step, &copies);
  }
}

// State number `i` before the step that axis 0 names.
static Expr *before_step(const Unroller *u, const Stride *stride, int i) {
  Planner *planner = u->planner;
  Expr *position = expr_axis(planner->pool, 0), *place = expr_with_int(OP_MOD, position, STRIDE);
  Expr *which = expr_with_int(OP_FLOOR_DIV, position, STRIDE), *state = NULL;
  for (int j = STRIDE - 1; j >= 0; j--) {
    Expr *own = read_at(planner, stride->before[j][i], 1, &which, 1);
    state = state ? expr_select(expr_with_int(OP_LT, place, j + 1), own, state) : own;
  }
  return state;
}

// Gives the recurrences over the strides, in `before[0]`.
static Stride unroll(const Unroller *u, Map *given) {
  Planner *planner = u->planner;
  Stride stride = {0};
  for (int i = 0; i < u->states.count; i++) {
    const Tensor *state = u->states.items[i];
    stride.before[0][i] =
        add_recurrence(planner, state, like_state(state, state->node.name, 1, &u->strides, state->body));
  }
  write_out_stride(u, &stride);
  for (int i = 0; i < u->states.count; i++) {
    stride.before[0][i]->next = stride.before[STRIDE][i];
    Expr *last = read_at(planner, stride.before[0][i], 1, &u->strides, 0);
    replace_state(planner, u->graph, given, u->states.items[i], before_step(u, &stride, i), last);
    ((Tensor *)map_get(given, u->states.items[i]))->cut = CUT_RARELY;
  }
  return stride;
}

// The number of the state of which the tensor stores each step, or -1.
static int recorded_state(const Unroller *u, Tensor *tensor) {
  if (tensor->cut != CUT_ALWAYS || !tensor->leaves_loop || !tensor->body) return -1;
  Facts *facts = facts_within(u->planner->variant.facts, tensor->rank, tensor->extents);
  Expr *e = tensor->body;
  while (e->op == OP_READ && (e->tensor->kind == TENSOR_MAP || e->tensor->kind == TENSOR_UPDATE) && e->tensor->body)
    e = simplify_expr(facts, at_indices(e->tensor->body, e->count, e->args));
  for (int i = 0; i < u->states.count; i++)
    if (e == simplify_expr(facts, read_at(u->planner, u->states.items[i], 0, NULL, 0))) return i;
  return -1;
}

static void thin_out(Unroller *forward, Unroller *backward, Map *given) {
  Planner *planner = forward->planner;
  TensorList histories = {0};
  EACH(tensor, forward->graph->tensors)
  if (recorded_state(forward, *tensor) >= 0) PUSH(planner->arena, &histories, *tensor);
  Expr *steps = forward->steps;
  if (!histories.count ||
      !ask(planner, expr_and(is_multiple(steps, STRIDE), expr_less(number(planner, STRIDE), steps))))
    return;
  planner->mode_was_used = true;
  unroll(backward, given);
  Stride recalled = unroll(forward, given);
  for (int i = 0; i < forward->states.count; i++) {
    Expr *first = read_at(planner, recalled.before[0][i], 0, NULL, 0);
    recalled.before[0][i] =
        add_stored(planner, like_state(forward->states.items[i], "history", 1, &forward->strides, first));
  }
  write_out_stride(forward, &recalled);
  EACH(history, histories) {
    Expr *body = before_step(forward, &recalled, recorded_state(forward, *history));
    Tensor steps = like_state(*history, NULL, 1, (*history)->extents, body);
    steps.cut = CUT_RARELY;
    map_put(given, *history, new_tensor(planner, steps));
  }
}

const Graph *with_sparse_histories(Planner *planner, const Graph *graph) {
  Map given = {.arena = planner->arena};
  const CountedLoop *loop = NULL;
  int states = 0;
  EACH(tensor, graph->tensors) {
    if ((*tensor)->kind != TENSOR_RECURRENCE) continue;
    if (loop_of(graph, (*tensor)->counter)->reverses) loop = loop_of(graph, (*tensor)->counter);
    states++;
  }
  Unroller forward = {planner, graph, .stepping = given}, backward = forward;
  if (!loop || planner->mode != MODE_VECTOR || !find_steps(&forward, loop->reverses) ||
      !find_steps(&backward, loop->counter))
    return graph;
  // Any other loop would no longer share their passes.
  if (states == forward.states.count + backward.states.count) thin_out(&forward, &backward, &given);
  return given.count ? rewrite_with(graph, planner->variant.facts, STAGE_PREDICATES, &given) : graph;
}
