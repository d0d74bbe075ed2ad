#include "backend/outline.h"

#include <string.h>

#include "backend/signature.h"
#include "ir/expr_print.h"

// In operators and operands. An expression within the first two bounds is written out in full.
enum { MAX_WHOLE_SIZE = 4000, MAX_WHOLE_DEPTH = 90, MAX_PART_SIZE = 24 };

static const char *const predefined[] = {"workspace", "sm_count", "inf", "nan"};

Outline outline_new(const Graph *graph) {
  Arena *arena = pool_arena(graph->pool);
  Outline outline = {
      arena, names_new(arena), {.arena = arena}, .sizes = {.arena = arena}, .largest_whole = MAX_WHOLE_SIZE};
  ParamList params = params_and_outputs(graph);
  EACH(param, params) take_name(&outline.names, (*param)->name);
  EACH(size, graph->sizes) take_name(&outline.names, (*size)->var->name);
  for (int i = 0; i < COUNT_OF(predefined); i++) outline.renamed[i] = take_name(&outline.names, predefined[i]);
  return outline;
}

const char *outline_name(const Outline *outline, const char *user_name) {
  for (int i = 0; i < COUNT_OF(predefined); i++)
    if (!strcmp(user_name, predefined[i])) return outline->renamed[i];
  return user_name;
}

static const char *spell_variable(const Outline *outline, const Var *var) {
  if (var->kind == VAR_WORKSPACE) return "workspace";
  const char *name = outline_name(outline, var->param ? var->param->name : var->name);
  return var->kind == VAR_STRIDE ? arena_printf(outline->arena, "%s.stride(%d)", name, var->dimension) : name;
}

typedef struct {
  int whole;  // written out in full, counted up to just past the bound
  int parted; // with its large operands named; 0 until they are
} Sizes;

static Sizes *measure(Outline *outline, Expr *e) {
  Sizes *sizes = map_get(&outline->sizes, e);
  if (sizes) return sizes;
  sizes = NEW(outline->arena, Sizes);
  sizes->whole = 1;
  for (int i = 0; i < e->count; i++) {
    int sum = sizes->whole + measure(outline, e->args[i])->whole;
    sizes->whole = sum > MAX_WHOLE_SIZE ? MAX_WHOLE_SIZE + 1 : sum;
  }
  if (e->op == OP_VAR) map_put(&outline->spellings, e, (void *)spell_variable(outline, e->var));
  map_put(&outline->sizes, e, sizes);
  return sizes;
}

static void name_part(Outline *outline, Expr *e) {
  const char *value = expr_string_with_names(e, &outline->spellings);
  const char *name = take_name(&outline->names, arena_printf(outline->arena, "t%d", outline->parts.count + 1));
  PUSH(outline->arena, &outline->parts, (Part){name, value});
  map_put(&outline->spellings, e, (void *)name);
}

static int name_large_operands(Outline *outline, Expr *e) {
  Sizes *sizes = measure(outline, e);
  if (sizes->parted) return sizes->parted;
  sizes->parted = 1;
  for (int i = 0; i < e->count; i++) {
    int size = name_large_operands(outline, e->args[i]);
    if (size > MAX_PART_SIZE && !map_get(&outline->spellings, e->args[i])) name_part(outline, e->args[i]);
    sizes->parted += size > MAX_PART_SIZE ? 1 : size;
  }
  return sizes->parted;
}

const char *outline_counter(Outline *outline, Expr *counter) {
  if (!map_get(&outline->sizes, counter)) {
    measure(outline, counter);
    map_put(&outline->spellings, counter, (void *)take_name(&outline->names, counter->var->name));
  }
  return map_get(&outline->spellings, counter);
}

const char *outline_expr(Outline *outline, Expr *e) {
  if (measure(outline, e)->whole > outline->largest_whole || e->depth > MAX_WHOLE_DEPTH)
    name_large_operands(outline, e);
  const char *name = map_get(&outline->spellings, e);
  return name ? name : expr_string_with_names(e, &outline->spellings);
}

static const char *outline_param(Outline *outline, const Param *param) {
  Text shape = {.arena = outline->arena};
  for (int d = 0; d < param->rank; d++) text_join(&shape, ", ", outline_expr(outline, param->shape[d]));
  return arena_printf(outline->arena, "%s: %s%s%s%s%s", outline_name(outline, param->name),
                      param->is_strided ? "strided " : "", type_name(param->storage), param->is_tensor ? "[" : "",
                      text_string(&shape), param->is_tensor ? "]" : "");
}

const char *outline_fusion(Outline *outline, const Graph *graph) {
  Text params = {.arena = outline->arena}, outputs = {.arena = outline->arena};
  EACH(param, graph->params) text_join(&params, ", ", outline_param(outline, *param));
  EACH(output, graph->outputs) {
    const Param *param = output->param;
    text_join(&outputs, ", ", param->is_in_place ? outline_name(outline, param->name) : outline_param(outline, param));
  }
  return arena_printf(outline->arena, "%s(%s) -> (%s)", graph->name, text_string(&params), text_string(&outputs));
}
