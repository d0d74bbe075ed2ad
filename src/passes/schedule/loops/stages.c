// A step is planned as a fusion of its own, which updates the loop's states in place.
//
//   w = softmax(v)                 stage 1    outputs w, and h = h0
//   h = h0                         repeat T times:
//   for t in range(T) {              stage 2  inputs w and x, and h in place
//     h = tanh(h @ w + x[t])       stage 3    input h; output y
//   }
//   y = h * 2
#include "passes/schedule/loops/stages.h"

#include <string.h>

#include "passes/graph_rewrite.h"
#include "passes/schedule/fuse/sinks.h"
#include "passes/schedule/loops/nesting.h"
#include "target/instructions.h"

enum { MOST_RECOMPUTED = 32 }; // instructions for each element, in every step

typedef VEC(Output) OutputList;

typedef struct {
  const Graph *graph;
  Facts *facts;
  Arena *arena;
  Map counters;
  Map held;    // a tensor that an earlier stage has written -> the input that reads it
  Map readers; // a tensor -> the one tensor that reads it, or else `graph`
  Map written; // the set of the outputs that a loop writes itself
  LaunchStages result;
} Splitter;

static void add_stage(Splitter *s, const OutputList *outputs) {
  if (!outputs->count) return;
  Graph part = *s->graph;
  part.outputs.items = outputs->items;
  part.outputs.count = part.outputs.capacity = outputs->count;
  PUSH(s->arena, &s->result.stages, (LaunchStage){rewrite_with(&part, s->facts, STAGE_PREDICATES, &s->held), NULL});
}

static Param *temporary_for(Splitter *s, const Tensor *tensor, Type storage) {
  Param *param = NEW(s->arena, Param);
  *param = (Param){.name = tensor->node.name ? tensor->node.name : "temporary",
                   .location = tensor->location,
                   .storage = storage,
                   .is_tensor = true,
                   .rank = tensor->rank};
  memcpy(param->shape, tensor->extents, sizeof(Expr *) * (size_t)tensor->rank);
  param->variable = expr_variable(s->graph->pool, TYPE_INDEX, (Var){.kind = VAR_DERIVED, .name = param->name});
  PUSH(s->arena, &s->result.temporaries, param);
  return param;
}

static void hold(Splitter *s, const Tensor *tensor, const Param *param) {
  Tensor *input = NEW(s->arena, Tensor);
  *input = (Tensor){.node = {tensor->node.id, param->name},
                    .location = tensor->location,
                    .type = tensor->type,
                    .rank = tensor->rank,
                    .param = param};
  memcpy(input->extents, tensor->extents, sizeof(Expr *) * (size_t)tensor->rank);
  map_put(&s->held, tensor, input);
}

static Type storage_of(const Splitter *s, Tensor *tensor) {
  Expr *axes[MAX_AXES];
  for (int d = 0; d < tensor->rank; d++) axes[d] = expr_axis(s->graph->pool, d);
  const Tensor *input = map_get(&s->held, tensor);
  return input ? input->param->storage : exact_storage(expr_read(s->graph->pool, tensor, 0, axes));
}

static bool is_free_to_read(const Tensor *tensor) {
  return tensor->kind == TENSOR_MAP && !tensor->leaves_loop &&
         (tensor->body->on_host || (tensor->body->op == OP_READ && state_fields(tensor->body->tensor->combiner) == 1));
}

static bool is_broadcast_along(const Tensor *tensor, Expr *read) {
  for (int d = 0; d < tensor->rank; d++)
    if (!expr_is(tensor->extents[d], 1) && !(axes_in(read) >> d & 1)) return true;
  return false;
}

// Whether a few instructions make it of indices and of smaller tensors, as they do a mask. A kernel can turn such a
// formula into bounds, where a stored one would have to be loaded.
static bool is_cheap_formula(const Splitter *s, const Tensor *tensor, int *budget) {
  if (tensor->kind != TENSOR_MAP || tensor->leaves_loop || map_get(&s->held, tensor)) return false;
  ExprList parts = expr_parts(tensor->body);
  EACH(part, parts) {
    Expr *e = *part;
    if (e->on_host || e->op == OP_VAR || e->type == TYPE_INDEX) continue;
    if ((*budget -= instructions_of(e->op)) < 0) return false;
    if (e->op == OP_READ && !is_broadcast_along(tensor, e) && !is_cheap_formula(s, e->tensor, budget)) return false;
  }
  return true;
}

// Has what the steps read, and none of them changes, written once before them.
static void add_invariant(Splitter *s, Tensor *tensor, OutputList *outputs, Map *seen) {
  if (map_get(seen, tensor) || map_get(&s->held, tensor) || tensor->kind == TENSOR_INPUT) return;
  map_put(seen, tensor, tensor);
  // A parameter holds one field. A reduction that has several, and that a step reads directly, is done in each step.
  if (is_free_to_read(tensor) || is_cheap_formula(s, tensor, &(int){MOST_RECOMPUTED}) ||
      state_fields(tensor->combiner) > 1) {
    TensorList operands = operands_of_tensor(tensor, &(Map){.arena = s->arena});
    EACH(operand, operands) add_invariant(s, *operand, outputs, seen);
  } else {
    PUSH(s->arena, outputs, (Output){temporary_for(s, tensor, storage_of(s, tensor)), tensor});
  }
}

static bool is_read_only_by(const Splitter *s, const Tensor *tensor, const void *reader) {
  return !map_get(&s->readers, tensor) || map_get(&s->readers, tensor) == reader;
}

// Whether the steps only write it, so that no rounding in memory is ever seen.
static bool is_only_written(const Splitter *s, const Tensor *final) {
  const Tensor *version = final->state->next, *reader = final->state;
  for (; version->update && !version->update->collision; version = version->update->base) {
    TensorList read = operands_of_tensor(&(Tensor){.body = version->update->value}, &(Map){.arena = s->arena});
    EACH(operand, read) {
      if (*operand == version->update->base) return false;
    }
    if (!is_read_only_by(s, version, reader)) return false;
    reader = version;
  }
  return version == final->state && is_read_only_by(s, version, reader) && is_read_only_by(s, final, NULL);
}

static Type state_storage(const Splitter *s, const Tensor *state) {
  Type storage = storage_of(s, state->initial);
  const Tensor *version = state->next;
  for (; version->update && !version->update->collision; version = version->update->base)
    if (exact_storage(version->update->value) != storage) return state->type;
  return version == state || storage_of(s, (Tensor *)version) == storage ? storage : state->type;
}

// The output that can be the state's memory; or NULL.
static Param *output_for(const Splitter *s, const Tensor *final) {
  const Tensor *state = final->state;
  Param *param = NULL;
  EACH(output, s->graph->outputs) {
    if (output->value == final && param) return NULL;
    if (output->value == final) param = output->param;
  }
  if (!param || type_computed_as(param->storage) != final->type) return NULL;
  if (param->storage != final->type && param->storage != state_storage(s, state) && !is_only_written(s, final))
    return NULL;
  EACH(input, s->graph->tensors) {
    if ((*input)->param != param) continue;
    if (*input != state->initial || !is_read_only_by(s, *input, state)) return NULL;
    EACH(output, s->graph->outputs) {
      if (output->value == *input) return NULL;
    }
  }
  return param;
}

static void add_loops(Splitter *s, const Expr *outer);

static void add_loop(Splitter *s, const CountedLoop *loop) {
  OutputList before = {0}, step = {0};
  TensorList states = {0};
  Map seen = {.arena = s->arena}, finals = seen;
  EACH(each, s->graph->tensors) {
    Tensor *tensor = *each;
    if (tensor->state) map_put(&finals, tensor->state, tensor);
    if (tensor->kind == TENSOR_STATE && tensor->counter == loop->counter) PUSH(s->arena, &states, tensor);
    if (!lies_in(s->graph, map_get(&s->counters, tensor), loop->counter)) continue;
    TensorList operands = operands_of_tensor(tensor, &(Map){.arena = s->arena});
    EACH(operand, operands) {
      bool is_first_value = tensor->counter == loop->counter && *operand != tensor->next;
      if (!is_first_value && !lies_in(s->graph, map_get(&s->counters, *operand), loop->counter))
        add_invariant(s, *operand, &before, &seen);
    }
  }
  if (!states.count) return;
  int invariants = before.count;
  EACH(state, states) {
    const Tensor *final = map_get(&finals, *state);
    Param *param = final ? output_for(s, final) : NULL;
    if (param) map_put(&s->written, param, param);
    if (!param) param = temporary_for(s, *state, state_storage(s, *state));
    if ((*state)->initial->param != param) PUSH(s->arena, &before, (Output){param, (*state)->initial});
    PUSH(s->arena, &step, (Output){param, (*state)->next});
  }
  add_stage(s, &before);
  for (int i = 0; i < invariants; i++) hold(s, before.items[i].value, before.items[i].param);
  for (int i = 0; i < states.count; i++) hold(s, states.items[i], step.items[i].param);
  PUSH(s->arena, &s->result.stages, (LaunchStage){NULL, loop});
  add_loops(s, loop->counter);
  add_stage(s, &step);
  PUSH(s->arena, &s->result.stages, (LaunchStage){0});
  for (int i = 0; i < states.count; i++)
    if (map_get(&finals, states.items[i])) hold(s, map_get(&finals, states.items[i]), step.items[i].param);
}

static void add_loops(Splitter *s, const Expr *outer) {
  EACH(loop, s->graph->loops) {
    if (loop->outer == outer) add_loop(s, loop);
  }
}

LaunchStages split_into_stages(const Graph *graph, Facts *facts) {
  Arena *arena = pool_arena(graph->pool);
  Map empty = {.arena = arena};
  Splitter s = {graph, facts, arena, find_counters(graph), empty, empty, empty, {{0}, {0}}};
  EACH(tensor, graph->tensors) {
    TensorList operands = operands_of_tensor(*tensor, &(Map){.arena = arena});
    EACH(operand, operands) {
      if (*operand != (*tensor)->state)
        map_put(&s.readers, *operand, is_read_only_by(&s, *operand, *tensor) ? (void *)*tensor : (void *)graph);
    }
  }
  add_loops(&s, NULL);
  OutputList rest = {0};
  EACH(output, graph->outputs) {
    if (!map_get(&s.written, output->param)) PUSH(arena, &rest, *output);
  }
  add_stage(&s, &rest);
  return s.result;
}
