#include "frontend/gradients/backward.h"

#include <string.h>

#include "frontend/gradients/rules.h"
#include "frontend/library.h"

// What follows `fusion:` in the request, or NULL if it is for another.
static const char *names_for(const char *request, const char *fusion) {
  size_t length = strcspn(request, ":");
  if (strlen(fusion) != length || strncmp(request, fusion, length) != 0) return NULL;
  return request + length + (request[length] == ':');
}

bool is_requested(StringList requests, const char *fusion) {
  EACH(request, requests) if (names_for(*request, fusion)) return true;
  return false;
}

static const Param *param_named(const Graph *graph, const char *name) {
  EACH(param, graph->params) if (strcmp((*param)->name, name) == 0) return *param;
  EACH(output, graph->outputs) if (strcmp(output->param->name, name) == 0) return output->param;
  return NULL;
}

static bool is_float_tensor(const Param *param) { return param->is_tensor && type_is_float(param->storage); }

static Map named_params(Context *c, const char *names) {
  Map named = {.arena = c->arena};
  for (size_t length; *names; names += length + (names[length] == ',')) {
    length = strcspn(names, ",");
    const char *name = arena_printf(c->arena, "%.*s", (int)length, names);
    const Param *param = param_named(c->graph, name);
    if (!param) fail(c, "--backward: '%s' has no parameter or output '%s'", c->graph->name, name);
    c->at = param->location;
    if (!is_float_tensor(param)) fail(c, "--backward: '%s' is not a float tensor, so it has no gradient", name);
    c->at = c->graph->location;
    map_put(&named, param, c);
  }
  return named;
}

static bool is_taken(const Graph *graph, const char *name) {
  EACH(size, graph->sizes) if (strcmp((*size)->var->name, name) == 0) return true;
  return param_named(graph, name);
}

static Param *gradient_param(Context *c, const Param *of) {
  const char *name = arena_printf(c->arena, "%s_grad", of->name);
  while (is_taken(c->graph, name)) name = arena_printf(c->arena, "%s_", name);
  Param *param = NEW(c->arena, Param);
  *param = (Param){.name = intern(&c->library->names, name),
                   .location = of->location,
                   .storage = of->storage,
                   .is_tensor = true,
                   .rank = of->rank};
  memcpy(param->shape, of->shape, sizeof param->shape);
  param->variable = expr_variable(c->pool, TYPE_INDEX, (Var){.kind = VAR_ADDRESS, .name = param->name, .param = param});
  return param;
}

static Seed given_gradient(Context *c, Output output) {
  Param *param = gradient_param(c, output.param);
  PUSH(c->arena, &c->graph->params, param);
  Shape shape = tensor_shape(output.value);
  Tensor *input = tensor_new(c, TENSOR_INPUT, type_computed_as(param->storage), &shape);
  input->param = param;
  input->node.name = param->name;
  return (Seed){output.value, convert(own_element(c, input, 0), output.value->type)};
}

static void replace_by_backward(Context *c, const char *names) {
  Graph *graph = c->graph;
  c->at = graph->location;
  Map named = named_params(c, names);
  bool names_output = false;
  EACH(output, graph->outputs) {
    if (output->param->is_in_place)
      fail(c, "--backward: '%s' writes '%s' in place, so it has no backward pass", graph->name, output->param->name);
    names_output |= map_get(&named, output->param) != NULL;
  }
  TensorList inputs = {0}, floats = {0};
  EACH(tensor, graph->tensors) {
    if ((*tensor)->kind != TENSOR_INPUT || !(*tensor)->param || !is_float_tensor((*tensor)->param)) continue;
    PUSH(c->arena, &floats, *tensor);
    if (map_get(&named, (*tensor)->param)) PUSH(c->arena, &inputs, *tensor);
  }
  if (!inputs.count) inputs = floats;
  if (!inputs.count) fail(c, "--backward: '%s' has no float tensor among its parameters", graph->name);

  SeedList seeds = {0};
  EACH(output, graph->outputs) {
    if (names_output ? map_get(&named, output->param) != NULL : is_float_tensor(output->param))
      PUSH(c->arena, &seeds, given_gradient(c, *output));
  }
  ExprList gradients = gradients_of(c, seeds, inputs);
  graph->outputs.count = 0;
  for (int i = 0; i < inputs.count; i++) {
    Shape shape = tensor_shape(inputs.items[i]);
    Output output = {gradient_param(c, inputs.items[i]->param), as_whole_tensor(c, &shape, gradients.items[i])};
    if (!output.value->node.name) output.value->node.name = output.param->name;
    PUSH(c->arena, &graph->outputs, output);
  }
  graph->name = intern(&c->library->names, arena_printf(c->arena, "%s_backward", graph->name));
}

void derive_backward(Context *c, StringList requests) {
  EACH(request, requests) {
    const char *names = names_for(*request, c->graph->name);
    if (names) replace_by_backward(c, names);
  }
}

void keep_requested(Module *module, StringList requests) {
  if (!requests.count) return;
  Library *library = module->library;
  int kept = 0, applied = 0;
  for (int i = 0; i < module->fusions.count; i++) {
    Graph *graph = module->fusions.items[i];
    size_t added = strlen(graph->name) - strlen(library->fusions.items[i]->text);
    applied += (int)(added / strlen("_backward"));
    if (added) module->fusions.items[kept++] = graph;
  }
  module->fusions.count = kept;
  if (applied < requests.count)
    fail_at(command_line(library), "each --backward must name another fusion of the file, as in --backward %s:x,w",
            library->fusions.items[0]->text);
}
