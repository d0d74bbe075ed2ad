#include "frontend/loops/loop.h"

#include "frontend/ops/builtin.h"

Expr *open_loop(Context *c, Expr *count) {
  Expr *counter = expr_variable(c->pool, TYPE_INDEX, (Var){.kind = VAR_SCALAR, .name = arena_printf(c->arena, "step")});
  PUSH(c->arena, &c->graph->loops, (CountedLoop){counter, count, c->counter, .location = user_location(c)});
  return c->counter = counter;
}

void close_loop(Context *c) { c->counter = loop_of(c->graph, c->counter)->outer; }

static Tensor *tensor_like(Context *c, TensorKind kind, Tensor *model) {
  Shape shape = shape_of(tensor_value(c, model, NO_STORAGE));
  return tensor_new(c, kind, model->type, &shape);
}

Tensor *carry_state(Context *c, Expr *counter, Tensor *initial) {
  Tensor *state = tensor_like(c, TENSOR_STATE, initial);
  state->counter = counter;
  state->initial = initial;
  state->next = state;
  return state;
}

Tensor *final_state(Context *c, Tensor *state, Tensor *next) {
  state->next = next;
  Tensor *final = tensor_like(c, TENSOR_FINAL, state);
  final->state = state;
  final->node.name = state->node.name;
  return final;
}

const Value *collect_steps(Context *c, Expr *counter, const Value *value) {
  Shape own = shape_of(value), shape = with_item_inserted(c, own, 0, loop_of(c->graph, counter)->count);
  Shape axes = axes_of(c, shape.rank), rest = without_item(axes, 0), own_axes = axes_of(c, own.rank);
  Tensor *state = carry_state(c, counter, make_map(c, &shape, expr_integer(c->pool, type_of(value), 0))->tensor);
  const Value *before = tensor_value(c, state, NO_STORAGE);
  Shape target = with_item_inserted(c, own_axes, 0, counter);
  Expr *body = choose(equal(axes.at[0], counter), element(c, value, &rest), element(c, before, &axes));
  const Value *after = make_update(c, before, update_over(&own, &target, element(c, value, &own_axes)), body, value);
  Value all = *value;
  all.alias = NULL;
  all.tensor = final_state(c, state, after->tensor);
  return value_new(c, all);
}
