// What the prelude needs to know of its arguments, and how it checks them.
#include "frontend/aliases.h"
#include "frontend/library.h"
#include "frontend/narrow.h"
#include "frontend/ops/builtin.h"

// A condition on device data cannot be checked before a launch, and passes.
static const Value *run_require(Context *c, const Call *call) {
  const Value *condition = call->args[0];
  if (condition->kind != VALUE_TENSOR)
    require(c, as_condition(c, condition, "a condition"), "%s", call->args[1]->string);
  return condition;
}

// The tensor, required to have a shape and then described by it. A number passes as it is.
static const Value *run_with_shape(Context *c, const Call *call) {
  const char *what = call->args[2]->string;
  const Value *input = as_operand(c, call->args[0], what);
  Shape own = shape_of(input), shape = as_integers(c, call->args[1], "an extent"), axes = axes_of(c, shape.rank);
  if (input->kind == VALUE_NUMBER) return input;
  require_same_shape(c, &own, &shape, -1, what);
  return make_view(c, input, &shape, &axes);
}

static const Value *run_choice(Context *c, const Call *call) {
  ValueList choices = call->args[2]->items;
  const char **names = NEW_ARRAY(c->arena, const char *, choices.count + 1);
  for (int i = 0; i < choices.count; i++) names[i] = choices.items[i]->string;
  return choices.items[as_choice(c, call->args[0], call->args[1]->string, names)];
}

static const Value *run_is_constant(Context *c, const Call *call) {
  const Value *value = call->args[0], *number = call->args[1];
  return boolean_value(c, is_constant(value) && (!number || expr_is(values_equal(c, value, number), true)));
}

static const Value *string_value(Context *c, const char *text) {
  return value_new(c, (Value){.kind = VALUE_STRING, .string = intern(&c->library->names, text)});
}

// A number is a "boolean", an "integer" or a "float".
static const Value *run_kind(Context *c, const Call *call) {
  static const char *const kinds[] = {
      [VALUE_NONE] = "none", [VALUE_ELLIPSIS] = "ellipsis", [VALUE_NUMBER] = "float",      [VALUE_TENSOR] = "tensor",
      [VALUE_TYPE] = "type", [VALUE_STRING] = "string",     [VALUE_SEQUENCE] = "sequence", [VALUE_SLICE] = "slice"};
  const Value *value = call->args[0];
  if (value->kind == VALUE_NUMBER && type_of(value) == TYPE_BOOL) return string_value(c, "boolean");
  return string_value(c, is_integer(value) || value->wide ? "integer" : kinds[value->kind]);
}

// The type that a tensor has in PyTorch, whatever it is computed in.
static const Value *run_nominal_type(Context *c, const Call *call) {
  return type_value(c, nominal_type(as_tensor(c, call->args[0], "the input")));
}

// A dimension counted from the start, of a tensor of this rank.
static const Value *run_dimension(Context *c, const Call *call) {
  return integer_value(c, as_dimension(c, call->args[0], (int)as_constant_integer(c, call->args[1], "a rank")));
}

static const Value *run_characters(Context *c, const Call *call) {
  const Value *text = call->args[0];
  if (text->kind != VALUE_STRING) fail_kind(c, text, call->args[1]->string, "a string");
  ValueList characters = {0};
  for (const char *byte = text->string; *byte; byte++)
    append_value(c, &characters, string_value(c, (char[]){*byte, '\0'}));
  return tuple_value(c, characters);
}

static const Value *run_record(Context *c, const Call *call) {
  return value_new(c, (Value){.kind = VALUE_SEQUENCE, .items = call->args[1]->items, .field_names = call->args[0]});
}

const Builtin reflection_builtins[] = {
    {"_require", "condition message", run_require, 0, INSPECTS},
    {"_with_shape", "input shape what", run_with_shape, 0, ALIASES},
    {"_choice", "value what *choices", run_choice, 0, INSPECTS},
    {"_is_constant", "value number?", run_is_constant, 0, INSPECTS},
    {"_kind", "value", run_kind, 0, INSPECTS},
    {"_nominal_type", "input", run_nominal_type, 0, INSPECTS},
    {"_dimension", "dim rank", run_dimension, 0, INSPECTS},
    {"_characters", "text what", run_characters, 0, INSPECTS},
    {"_record", "names items", run_record, 0, INSPECTS},
    {0},
};
