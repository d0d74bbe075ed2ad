// `grad`, and the operations that steer it.
#include "frontend/aliases.h"
#include "frontend/gradients/rules.h"
#include "frontend/gradients/tape.h"
#include "frontend/narrow.h"

static ValueList one_or_many(Context *c, const Value *value) {
  value = snapshot(c, value);
  if (value->has_indices) fail_kind(c, value, "an argument of 'grad'", "a tensor, or a tuple or a list of tensors");
  return as_one_or_many(c, value);
}

static Tensor *float_tensor(Context *c, const Value *value, const char *what) {
  if (value->kind == VALUE_NUMBER)
    fail(c, "%s must be a float tensor, not %s; a scalar that has a gradient is a tensor such as f32[]", what,
         describe(c, value));
  if (value->kind != VALUE_TENSOR) fail_kind(c, value, what, "a float tensor");
  if (!type_is_float(type_of(value)))
    fail(c, "%s must be a float tensor, not %s: integers and booleans have no gradient", what, describe(c, value));
  return value->tensor;
}

static Seed seed_of(Context *c, const Value *output, const Value *given) {
  Tensor *tensor = float_tensor(c, output, "an output of 'grad'");
  Shape shape = shape_of(output), axes = axes_of(c, shape.rank);
  if (is_none(given)) {
    require(c, equals_int(element_count(c, &shape), 1),
            "an output of 'grad' has shape %s, so it needs its gradient in 'grad_outputs'; or else sum it first",
            shape_text(c, &shape));
    return (Seed){tensor, expr_integer(c->pool, tensor->type, 1)};
  }
  if (given->kind != VALUE_TENSOR) fail_kind(c, given, "a gradient in 'grad_outputs'", "a tensor or None");
  Shape given_shape = shape_of(given);
  require_same_shape(c, &given_shape, &shape, -1, "a gradient in 'grad_outputs'");
  return (Seed){tensor, element_as(c, given, &axes, tensor->type)};
}

static const Value *run_grad(Context *c, const Call *call) {
  ValueList outputs = one_or_many(c, call->args[0]), inputs = one_or_many(c, call->args[1]), results = {0};
  ValueList given = call->args[2] ? one_or_many(c, call->args[2]) : (ValueList){0};
  if (!inputs.count) fail(c, "'grad' needs at least one input");
  if (call->args[2] && given.count != outputs.count)
    fail(c, "'grad_outputs' needs one gradient for each output: %d, not %d", outputs.count, given.count);
  as_flag(c, call->args[3], true, "retain_graph");
  bool is_differentiable = as_flag(c, call->args[4], true, "create_graph");
  as_flag(c, call->args[5], true, "only_inputs");
  as_flag(c, call->args[6], true, "allow_unused");
  if (as_flag(c, call->args[7], false, "is_grads_batched"))
    fail(c, "'is_grads_batched' is not supported; call 'grad' in a loop, and stack the results");
  as_flag(c, call->args[8], true, "materialize_grads");

  SeedList seeds = {0};
  TensorList tensors = {0};
  for (int i = 0; i < outputs.count; i++)
    PUSH(c->arena, &seeds, seed_of(c, outputs.items[i], given.count ? given.items[i] : NULL));
  EACH(input, inputs) {
    Tensor *tensor = float_tensor(c, *input, "an input of 'grad'");
    while (note_of(c, tensor).route == BY_EARLIER) tensor = note_of(c, tensor).surrogate;
    PUSH(c->arena, &tensors, tensor);
  }
  ExprList gradients = gradients_of(c, seeds, tensors);
  for (int i = 0; i < inputs.count; i++) {
    Shape shape = shape_of(inputs.items[i]);
    const Value *result = tensor_value(c, as_whole_tensor(c, &shape, gradients.items[i]), NO_STORAGE);
    if (!is_differentiable) result = rerouted(c, result, NULL);
    append_value(c, &results, new_object(c, promoted_from(c, result, 1, &inputs.items[i]), false));
  }
  return tuple_value(c, results);
}

static const Value *run_detach(Context *c, const Call *call) {
  const Value *input = input_of(c, call);
  if (!differentiates(c)) return input;
  return as_view_of(c, input, rerouted(c, snapshot(c, input), NULL), (View){.kind = VIEW_DETACHED});
}

// Every float tensor can be an input of `grad`.
static const Value *run_requires_grad(Context *c, const Call *call) {
  if (!as_flag(c, call->args[1], true, "requires_grad")) fail(c, "to stop a gradient, use .detach()");
  float_tensor(c, call->args[0], "what requires a gradient");
  return call->args[0];
}

static const Value *run_round_grad(Context *c, const Call *call) {
  const Value *input = call->args[0];
  Tensor *source = float_tensor(c, input, "the input of 'round_grad'");
  Type storage = as_type(c, call->args[1], "dtype");
  if (!type_is_float(storage)) fail_kind(c, call->args[1], "dtype", "a float type");
  if (storage == source->type) return input;
  Shape shape = shape_of(input);
  Tensor *conversion = make_map(c, &shape, expr_convert(own_element(c, source, 0), storage))->tensor;
  const Value *result = rerouted(c, input, NULL);
  set_note(c, result->tensor, (Note){BY_ROUNDING, conversion});
  return result;
}

// A surrogate whose derivative by `input` is `slope`.
static const Value *run_with_slope(Context *c, const Call *call) {
  Operands operands = combine_operands(c, 2, call->args, AS_FLOAT);
  const Value *result = make_map(c, &operands.shape, expr_mul(operands.x[0], operands.x[1]));
  set_note(c, result->tensor, (Note){.route = BY_SLOPE});
  return result;
}

const Builtin gradient_builtins[] = {
    {"grad",
     "outputs inputs grad_outputs? retain_graph? create_graph? only_inputs? allow_unused? is_grads_batched? "
     "materialize_grads?",
     run_grad, 0, ALIASES},
    {"detach", "input", run_detach, 0, ALIASES},
    {"requires_grad_", "input requires_grad?", run_requires_grad, 0, ALIASES},
    {"round_grad", "input dtype", run_round_grad, 0, COMPUTES},
    {"_with_slope", "input slope", run_with_slope, 0, COMPUTES},
    {0},
};
