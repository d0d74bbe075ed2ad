#include "frontend/fusion.h"

#include <string.h>

#include "frontend/aliases.h"
#include "frontend/canonical.h"
#include "frontend/gradients/backward.h"
#include "frontend/interpret.h"
#include "frontend/loops/carried.h"
#include "frontend/ops/builtin.h"

typedef struct {
  Context *c;
  const Ast *fusion;
  Map params;       // name -> Param, outputs included
  Map declarations; // the name of a size or a scalar -> the Ast that introduces it
} Builder;

static Param *declare_param(Builder *builder, const Ast *node) {
  Context *c = builder->c;
  c->at = node->location;
  if (map_get(&builder->params, node->text)) fail(c, "'%s' is declared twice", node->text);
  Param *param = NEW(c->arena, Param);
  *param = (Param){.name = node->text, .location = node->location, .is_strided = node->is_strided};
  map_put(&builder->params, node->text, param);
  return param;
}

// A type is looked up past the fusion's own names, so that a parameter may be called `half`.
static Type declared_type(Context *c, const Ast *node) {
  c->at = node->location;
  if (!node->first) fail(c, "'%s' needs a type, as in '%s: f32[N]'", node->text, node->text);
  Frame *outer = c->frame;
  c->frame = &(Frame){.variables = {.arena = c->arena}};
  Type type = as_type(c, interpret(c, node->first), "a parameter's type");
  c->frame = outer;
  return type;
}

static void declare_scalar(Builder *builder, Param *param, const Ast *node) {
  Context *c = builder->c;
  if (param->is_strided) fail(c, "only a tensor can be strided; give '%s' a shape", param->name);
  if (type_computed_as(param->storage) != param->storage)
    fail(c, "a host scalar is f32, f64, i32, i64 or bool; for one %s in device memory, write %s[]",
         type_name(param->storage), type_name(param->storage));
  Type type = type_is_float(param->storage) ? TYPE_F64 : param->storage == TYPE_BOOL ? TYPE_BOOL : TYPE_INDEX;
  param->variable = expr_variable(c->pool, type, (Var){.kind = VAR_SCALAR, .name = param->name, .param = param});
  set_variable(c, param->name, number_value(c, param->variable));
  if (type == TYPE_INDEX) map_put(&builder->declarations, param->name, (void *)node);
}

// In the order of the text, which is the launcher's.
static void declare_sizes(Builder *builder, const Ast *node) {
  Context *c = builder->c;
  if (!node) return;
  descend(c, node);
  bool is_new = node->kind == AST_NAME && !map_get(&builder->params, node->text) &&
                !map_get(&builder->declarations, node->text) && !map_get(&c->library->constants, node->text);
  if (is_new) {
    if (c->graph->sizes.count == MAX_PARAMETERS) fail(c, "a fusion may have at most %d sizes", MAX_PARAMETERS);
    Expr *size = expr_variable(c->pool, TYPE_INDEX, (Var){.kind = VAR_SIZE, .name = node->text});
    PUSH(c->arena, &c->graph->sizes, size);
    set_variable(c, node->text, number_value(c, size));
    map_put(&builder->declarations, node->text, (void *)node);
  }
  bool is_conditional = node->kind == AST_CONDITIONAL;
  declare_sizes(builder, is_conditional ? node->second : node->first);
  declare_sizes(builder, is_conditional ? node->first : node->second);
  declare_sizes(builder, node->third);
  EACH(item, node->items) declare_sizes(builder, *item);
  c->nesting--;
}

static void declare_params(Builder *builder) {
  Context *c = builder->c;
  EACH(node, builder->fusion->items) {
    Param *param = declare_param(builder, *node);
    param->storage = declared_type(c, *node);
    param->is_tensor = (*node)->second != NULL;
    if (!param->is_tensor) declare_scalar(builder, param, *node);
    PUSH(c->arena, &c->graph->params, param);
  }
  EACH(node, builder->fusion->items) declare_sizes(builder, (*node)->second);
}

static void apply_bind(Builder *builder, Assignment bind, Map *used_binds) {
  Context *c = builder->c;
  const char *name = intern(&c->library->names, bind.name);
  const Ast *declaration = map_get(&builder->declarations, name);
  if (!declaration) return;
  map_put(used_binds, name, (void *)name);
  const Source *source = text_source(c->library, arena_printf(c->arena, "<--bind %s>", name), bind.value);
  const Value *value = interpret(c, parse_expression(&c->library->names, source));
  int64_t integer = as_constant_integer(c, value, "the value of --bind");
  const Param *scalar = map_get(&builder->params, name);
  if (!scalar && integer < 0) fail(c, "the size '%s' cannot be negative", name);
  if (scalar && scalar->storage == TYPE_I32 && integer != (int32_t)integer)
    fail(c, "this does not fit in '%s', an i32", name);
  Expr *condition = equal(find_name(c, name)->number, value->number);
  map_put(&c->binds, find_name(c, name)->number, value->number);
  c->at = declaration->location;
  require(c, condition, "%s == %s does not hold (this build has --bind %s=%s)", name, extent_text(c, value->number),
          name, extent_text(c, value->number));
}

static Shape declared_shape(Context *c, const Ast *shape) {
  Shape extents = as_integers(c, interpret(c, shape), "an extent");
  for (int d = 0; d < extents.rank; d++)
    if (expr_is_const(extents.at[d])) require_nonnegative(c, extents.at[d], "an extent");
  return extents;
}

static void place_tensor(Context *c, Param *param, const Shape *shape) {
  param->is_tensor = true;
  param->rank = shape->rank;
  param->variable = expr_variable(c->pool, TYPE_INDEX, (Var){.kind = VAR_ADDRESS, .name = param->name, .param = param});
  for (int d = 0; d < shape->rank; d++) {
    param->shape[d] = shape->at[d];
    if (!param->is_strided) continue;
    const char *name = arena_printf(c->arena, "%s_stride%d", param->name, d);
    param->strides[d] = expr_variable(c->pool, TYPE_INDEX, (Var){VAR_STRIDE, name, .param = param, .dimension = d});
  }
}

static Shape shape_of_param(const Param *param) {
  Shape shape = {.rank = param->rank};
  for (int d = 0; d < param->rank; d++) shape.at[d] = param->shape[d];
  return shape;
}

static void load_input(Context *c, Param *param, const Ast *node) {
  Shape shape = declared_shape(c, node->second);
  place_tensor(c, param, &shape);
  c->at = node->location;
  Tensor *input = tensor_new(c, TENSOR_INPUT, type_computed_as(param->storage), &shape);
  input->param = param;
  input->node.name = param->name;
  set_variable(c, param->name, input_object(c, tensor_value(c, input, param->storage), param));
}

static void require_fact(Context *c, Expr *fact, const char *text) {
  spend(c, 1);
  if (fact->op == OP_AND) {
    for (int i = 0; i < fact->count; i++) require_fact(c, fact->args[i], text);
  } else {
    require(c, fact, "%s does not hold", text);
  }
}

static void state_fact(Context *c, const Ast *node) {
  const Value *fact = interpret(c, node->first);
  if (fact->kind != VALUE_NUMBER || fact->number->type != TYPE_BOOL)
    fail_kind(c, fact, "a fact after 'where'", "a condition on sizes and scalars");
  c->at = node->location;
  require_fact(c, fact->number, source_text(c->arena, node->location));
}

static void declare_in_place(Context *c, Param *param, const Ast *node) {
  if (param->is_in_place) fail(c, "the output '%s' is listed twice", param->name);
  if (!param->is_tensor) fail(c, "'%s' is a host scalar, so it cannot be an output", param->name);
  if (node->first && (declared_type(c, node) != param->storage || (node->is_strided && !param->is_strided)))
    fail(c, "'%s' is written in place, so it keeps the parameter's type; list only its name", param->name);
  if (node->second) {
    Shape declared = declared_shape(c, node->second), own = shape_of_param(param);
    require_same_shape(c, &own, &declared, -1, arena_printf(c->arena, "the parameter '%s'", param->name));
  }
  param->is_in_place = true;
}

static void declare_output(Builder *builder, const Ast *node) {
  Context *c = builder->c;
  c->at = node->location;
  Param *param = map_get(&builder->params, node->text);
  bool is_parameter = false;
  EACH(known, c->graph->params) is_parameter |= *known == param;
  if (is_parameter) {
    declare_in_place(c, param, node);
  } else {
    if (map_get(&builder->declarations, node->text)) fail(c, "'%s' is a size, so it cannot be an output", node->text);
    if (!node->first) fail(c, "'%s' is not a parameter, so it needs a type, as in '%s: f32'", node->text, node->text);
    param = declare_param(builder, node);
    param->storage = declared_type(c, node);
  }
  if (!is_parameter && node->second) {
    Shape shape = as_shape(c, interpret(c, node->second));
    place_tensor(c, param, &shape);
  }
  PUSH(c->arena, &c->graph->outputs, (Output){.param = param});
}

static const Value *output_value(Context *c, const Param *param) {
  const Value *value = map_get(&c->frame->variables, param->name);
  if (value) check_restriction(c, value, NULL);
  if (value) return as_operand(c, snapshot(c, value), arena_printf(c->arena, "the output '%s'", param->name));
  Suggestion suggestion = {.typed = param->name};
  EACH(name, c->frame->names) suggestion_consider(&suggestion, *name);
  if (suggestion.best) fail(c, "the output '%s' is never assigned, though '%s' is", param->name, suggestion.best);
  fail(c, "the output '%s' is never assigned", param->name);
}

static void finish_output(Context *c, Output *output, const Ast *node) {
  Param *param = output->param;
  c->at = node->location;
  const Value *value = output_value(c, param);
  Shape actual = shape_of(value);
  if (!param->is_tensor) place_tensor(c, param, &actual);
  Shape shape = shape_of_param(param), axes = axes_of(c, shape.rank);
  if (value->kind == VALUE_NUMBER) {
    // Straight from the host's precision to the output's.
    value = make_map(c, &shape, element_as(c, value, &axes, param->storage));
  } else {
    require_same_shape(c, &actual, &shape, -1, arena_printf(c->arena, "the value of '%s'", param->name));
    value = make_view(c, value, &shape, &axes);
  }
  output->value = value->tensor;
  if (!value->tensor->node.name) value->tensor->node.name = param->name;
}

Graph *build_fusion(Library *library, const Ast *fusion, Map *used_binds, StringList *bindable) {
  Context *c = context_new(library, pool_new(library->arena));
  Builder builder = {c, fusion, {.arena = c->arena}, {.arena = c->arena}};
  Graph *graph = c->graph;
  graph->name = fusion->text;
  c->at = graph->location = fusion->location;
  const Ast *outputs = fusion->first;
  if (!outputs->items.count) fail(c, "a fusion needs at least one output");
  if (fusion->items.count + outputs->items.count > MAX_PARAMETERS)
    fail(c, "a fusion may have at most %d parameters and outputs", MAX_PARAMETERS);

  declare_params(&builder);
  EACH(name, c->frame->names) if (map_get(&builder.declarations, *name)) PUSH(c->arena, bindable, *name);
  EACH(bind, library->options->binds) apply_bind(&builder, *bind, used_binds);
  for (int i = 0; i < graph->params.count; i++)
    if (graph->params.items[i]->is_tensor) load_input(c, graph->params.items[i], fusion->items.items[i]);
  EACH(fact, fusion->second->items) state_fact(c, *fact);
  EACH(output, outputs->items) declare_output(&builder, *output);
  run_block(c, fusion->third);
  for (int i = 0; i < graph->outputs.count; i++) finish_output(c, &graph->outputs.items[i], outputs->items.items[i]);
  derive_backward(c, library->options->backward);
  return graph;
}
