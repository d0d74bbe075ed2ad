// What names mean: variables, then consts, then the predefined ones.
#include <math.h>
#include <string.h>

#include "frontend/interpret.h"
#include "frontend/library.h"
#include "frontend/loops/carried.h"

static const struct {
  const char *name;
  double value;
} reals[] = {{"inf", INFINITY}, {"nan", NAN}, {"pi", M_PI}};

// The language's spelling comes first.
static const struct {
  Type type;
  const char *names[3];
} types[] = {
    {TYPE_F16, {"f16", "float16", "half"}},
    {TYPE_BF16, {"bf16", "bfloat16"}},
    {TYPE_F32, {"f32", "float32", "float"}},
    {TYPE_F64, {"f64", "float64", "double"}},
    {TYPE_F8E4M3, {"f8e4m3", "float8_e4m3fn"}},
    {TYPE_F8E5M2, {"f8e5m2", "float8_e5m2"}},
    {TYPE_BOOL, {"bool"}},
    {TYPE_I8, {"i8", "int8"}},
    {TYPE_U8, {"u8", "uint8"}},
    {TYPE_I16, {"i16", "int16", "short"}},
    {TYPE_U16, {"u16", "uint16"}},
    {TYPE_I32, {"i32", "int32"}},
    {TYPE_U32, {"u32", "uint32"}},
    {TYPE_I64, {"i64", "int64", "long"}},
};

static const struct {
  const char *name, *advice;
} habits[] = {
    {"true", "write True"},
    {"false", "write False"},
    {"null", "write None"},
    {"none", "write None"},
    {"int", "write i32 or i64"},
    {"fp16", "write f16"},
    {"fp32", "write f32"},
    {"fp64", "write f64"},
    {"fp8", "write f8e4m3 or f8e5m2"},
    {"f8", "write f8e4m3 or f8e5m2"},
    {"u64", "there is no unsigned 64-bit type; use i64"},
    {"Tensor", "write a type and a shape, as in f32[M, N]"},
};

static const struct {
  const char *name;
  Namespace meaning;
} modules[] = {
    {"torch", MODULE_TORCH},
    {"nn", MODULE_TORCH},
    {"autograd", MODULE_TORCH},
    {"special", MODULE_SPECIAL},
    {"linalg", MODULE_LINALG},
    {"masked", MODULE_MASKED},
    {"signal", MODULE_TORCH},
    {"windows", MODULE_WINDOWS},
    {"fft", MODULE_FFT},
    {"F", MODULE_FUNCTIONAL},
    {"functional", MODULE_FUNCTIONAL},
    {"math", MODULE_MATH},
    {"np", MODULE_NUMPY},
    {"numpy", MODULE_NUMPY},
    {"jnp", MODULE_NUMPY},
};

static const Value *find_predefined(Context *c, const char *name) {
  for (int i = 0; i < COUNT_OF(reals); i++)
    if (strcmp(name, reals[i].name) == 0) return number_value(c, expr_real(c->pool, TYPE_F64, reals[i].value));
  for (int i = 0; i < COUNT_OF(types); i++)
    for (int j = 0; j < COUNT_OF(types[i].names) && types[i].names[j]; j++)
      if (strcmp(name, types[i].names[j]) == 0) return type_value(c, types[i].type);
  return NULL;
}

void set_variable(Context *c, const char *name, const Value *value) {
  if (!map_get(&c->frame->variables, name)) PUSH(c->arena, &c->frame->names, name);
  map_put(&c->frame->variables, name, (void *)value);
}

static void check_constant(Context *c, const Ast *constant, const Value *value) {
  ValueList items = as_one_or_many(c, value);
  EACH(item, items)
  if (!is_constant(*item) && (*item)->kind != VALUE_TYPE && (*item)->kind != VALUE_STRING && !is_none(*item))
    fail(c, "the const '%s' must be a number, a boolean or a type, not %s", constant->text, describe(c, value));
}

// Expressions belong to one fusion's pool, so each fusion evaluates the consts that it uses.
const Value *constant_value(Context *c, const Ast *constant) {
  static const Value pending;
  const Value *value = map_get(&c->constants, constant->text);
  if (value == &pending) fail(c, "the const '%s' is defined in terms of itself", constant->text);
  if (value) return value;
  map_put(&c->constants, constant->text, (void *)&pending);
  const Ast *override = map_get(&c->library->overrides, constant->text);
  Frame *outer = c->frame, empty = {.variables = {.arena = c->arena}, .depth = outer->depth};
  c->frame = &empty;
  value = interpret(c, override ? override : constant->first);
  c->at = constant->location;
  check_constant(c, constant, value);
  c->frame = outer;
  map_put(&c->constants, constant->text, (void *)value);
  return value;
}

const Value *find_name(Context *c, const char *name) {
  const Value *variable = map_get(&c->frame->variables, name);
  if (variable) return variable;
  const Ast *constant = is_in_prelude(c) ? NULL : map_get(&c->library->constants, name);
  return constant ? constant_value(c, constant) : find_predefined(c, name);
}

static void consider_predefined(Suggestion *suggestion) {
  for (int i = 0; i < COUNT_OF(reals); i++) suggestion_consider(suggestion, reals[i].name);
  for (int i = 0; i < COUNT_OF(types); i++) suggestion_consider(suggestion, types[i].names[0]);
}

static const char *advice_for(Context *c, const char *name) {
  for (int i = 0; i < COUNT_OF(habits); i++)
    if (strcmp(name, habits[i].name) == 0) return arena_printf(c->arena, "; %s", habits[i].advice);
  for (const Frame *frame = c->frame->caller; frame; frame = frame->caller)
    if (map_get(&frame->variables, name)) return "; a def does not see its caller's names, so pass it as an argument";
  EACH(output, c->graph->outputs)
  if (output->param->name == name) return "; an output has no value until it is assigned one";
  Suggestion suggestion = {.typed = name};
  EACH(variable, c->frame->names) suggestion_consider(&suggestion, *variable);
  EACH(constant, c->library->constant_list) suggestion_consider(&suggestion, (*constant)->text);
  if (!suggestion.best && is_function_name(c, name)) return "; it is a function, which can only be called";
  consider_predefined(&suggestion);
  return suggestion_text(c->arena, &suggestion);
}

static const Value *free_integer(Context *c, const char *name) {
  EACH(known, *c->free_names)
  if (strcmp((*known)->var->name, name) == 0) return number_value(c, *known);
  Expr *variable = expr_variable(c->pool, TYPE_INDEX, (Var){.kind = VAR_SCALAR, .name = name});
  PUSH(c->arena, c->free_names, variable);
  return number_value(c, variable);
}

const Value *look_up(Context *c, const Ast *name) {
  if (c->free_names && !is_in_prelude(c)) return free_integer(c, name->text);
  const Value *value = find_name(c, name->text);
  if (!value) fail(c, "unknown name '%s'%s", name->text, advice_for(c, name->text));
  check_restriction(c, value, name);
  return value;
}

const Value *look_up_in_module(Context *c, const Ast *attribute) {
  if (strcmp(attribute->text, "e") == 0) return number_value(c, expr_real(c->pool, TYPE_F64, M_E));
  if (strcmp(attribute->text, "int") == 0) return type_value(c, TYPE_I32);
  const Value *value = find_predefined(c, attribute->text);
  if (value) return value;
  Suggestion suggestion = {.typed = attribute->text};
  consider_predefined(&suggestion);
  fail(c, "unknown type or constant '%s'%s", attribute->text, suggestion_text(c->arena, &suggestion));
}

static Namespace module_named(const char *name) {
  for (int i = 0; i < COUNT_OF(modules); i++)
    if (strcmp(name, modules[i].name) == 0) return modules[i].meaning;
  return NO_MODULE;
}

Namespace module_of(Context *c, const Ast *node) {
  const Ast *outermost = node;
  while (outermost->kind == AST_ATTRIBUTE && module_named(outermost->text)) outermost = outermost->first;
  bool is_module = outermost->kind == AST_NAME && module_named(outermost->text) && !find_name(c, outermost->text);
  return is_module ? module_named(node->text) : NO_MODULE;
}
