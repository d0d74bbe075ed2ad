#include "run/problem.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "backend/signature.h"
#include "ir/evaluate.h"
#include "run/infer.h"
#include "run/npy.h"
#include "run/random.h"

// The sizes' variables, then the scalars'.
static ExprList host_variables(const Graph *graph) {
  ExprList all = {0};
  EACH(size, graph->sizes) PUSH(pool_arena(graph->pool), &all, *size);
  EACH(param, graph->params) {
    if (!(*param)->is_tensor) PUSH(pool_arena(graph->pool), &all, (*param)->variable);
  }
  return all;
}

static Expr *variable_named(ExprList variables, const char *name) {
  EACH(variable, variables) {
    if (!strcmp((*variable)->var->name, name)) return *variable;
  }
  return NULL;
}

bool takes_value(const Graph *graph, const char *name) {
  EACH(param, graph->params) {
    if (!strcmp((*param)->name, name)) return true;
  }
  return variable_named(graph->sizes, name) != NULL;
}

static const char *value_given(AssignmentList given, const char *name) {
  for (int i = given.count - 1; i >= 0; i--)
    if (!strcmp(given.items[i].name, name)) return given.items[i].value;
  return NULL;
}

static bool parse_real(const char *text, double *value) {
  char *stop;
  *value = strtod(text, &stop);
  return stop != text && !*stop;
}

static int64_t parse_integer(Env env, const char *name, const char *text, Type type) {
  if (type == TYPE_BOOL && (!strcasecmp(text, "true") || !strcasecmp(text, "false"))) return !strcasecmp(text, "true");
  char *stop;
  errno = 0;
  int64_t value = strtoll(text, &stop, 10);
  if (*stop) BAD_ARGUMENT(env, "%s=%s: expected %s", name, text, type == TYPE_BOOL ? "True or False" : "an integer");
  if (errno || value < type_lowest(type) || value > type_highest(type))
    BAD_ARGUMENT(env, "%s=%s does not fit in %s", name, text, type_name(type));
  return value;
}

static Expr *parse_constant(Env env, const Expr *variable, const char *text) {
  const Var *var = variable->var;
  if (type_is_float(variable->type)) {
    double real;
    if (!parse_real(text, &real)) BAD_ARGUMENT(env, "%s=%s: expected a number", var->name, text);
    return expr_real(variable->pool, variable->type, round_to(real, var->param->storage));
  }
  int64_t integer = parse_integer(env, var->name, text, var->kind == VAR_SIZE ? TYPE_I64 : var->param->storage);
  if (var->kind == VAR_SIZE && integer < 0) BAD_ARGUMENT(env, "the size '%s' cannot be negative", var->name);
  return expr_integer(variable->pool, variable->type, integer);
}

// Of the sizes and scalars that are known.
static const char *values_text(const Problem *problem, ExprList variables) {
  Text text = {.arena = problem->values.arena};
  EACH(variable, variables) {
    const Expr *value = map_get(&problem->values, *variable);
    if (value && value->type == TYPE_INDEX)
      text_printf(&text, "%s%s=%" PRId64, text.length ? " " : "", (*variable)->var->name, value->integer);
  }
  return text_string(&text);
}

const char *sizes_text(const Problem *problem) { return values_text(problem, host_variables(problem->graph)); }

// The text between the brackets of `name(...)`, or NULL.
static char *call_arguments(Arena *arena, const char *text, const char *name) {
  size_t length = strlen(name), end = strlen(text) - 1;
  if (strncmp(text, name, length) != 0 || text[length] != '(' || text[end] != ')') return NULL;
  return arena_printf(arena, "%.*s", (int)(end - length - 1), text + length + 1);
}

static bool names_file(const char *text) {
  double number;
  bool is_boolean = !strcasecmp(text, "true") || !strcasecmp(text, "false");
  return !is_boolean && !parse_real(text, &number) && strcmp(text, "permutation") != 0 && text[strlen(text) - 1] != ')';
}

// A number, or the name of a size.
static bool parse_bound(const Problem *problem, const char *text, double *value) {
  if (!text) return false;
  const Expr *size = variable_named(problem->graph->sizes, text);
  if (size) *value = (double)((const Expr *)map_get(&problem->values, size))->integer;
  return size || (parse_real(text, value) && isfinite(*value));
}

static bool is_integer_range(Distribution range, Type type) {
  bool fits = type_is_float(type) ||
              (range.first >= (double)type_lowest(type) && range.second <= (double)type_highest(type) + 1);
  return fits && range.first < range.second && range.first == floor(range.first) && range.second == floor(range.second);
}

static Distribution parse_distribution(Env env, const Problem *problem, const Param *param, const char *text) {
  static const char *const names[] = {
      [DRAW_NORMAL] = "normal", [DRAW_UNIFORM] = "uniform", [DRAW_INTEGERS] = "randint"};
  for (int kind = 0; kind < COUNT_OF(names); kind++) {
    Distribution found = {.kind = (DrawKind)kind};
    char *arguments = call_arguments(env.arena, text, names[kind]), *rest;
    if (!arguments || !parse_bound(problem, strtok_r(arguments, ", ", &rest), &found.first)) continue;
    if (!parse_bound(problem, strtok_r(NULL, ", ", &rest), &found.second) || strtok_r(NULL, ", ", &rest)) continue;
    if (kind == DRAW_INTEGERS ? is_integer_range(found, param->storage) : type_is_float(param->storage)) return found;
    BAD_ARGUMENT(env, "%s=%s cannot fill a tensor of %s", param->name, text, type_name(param->storage));
  }
  BAD_ARGUMENT(env,
               "%s=%s: expected a .npy file, a number, normal(MEAN,STD), uniform(LOW,HIGH), randint(LOW,HIGH) or "
               "permutation",
               param->name, text);
}

static void fill(Env env, const Problem *problem, Operand *operand, const char *text, uint64_t seed) {
  const Param *param = operand->param;
  Array *array = &operand->input;
  double real;
  seed = hash_text(seed, param->name);
  if (!text) {
    fill_randomly(array, usual_distribution(array->type), seed);
  } else if (!strcmp(text, "permutation")) {
    fill_randomly(array, (Distribution){.kind = DRAW_PERMUTATION}, seed);
  } else if (type_is_float(array->type) && parse_real(text, &real)) {
    for (size_t i = 0; i < array->count; i++) array_set(array, i, real);
  } else if (!type_is_float(array->type) && !strchr(text, '(')) {
    int64_t integer = parse_integer(env, param->name, text, array->type);
    for (size_t i = 0; i < array->count; i++) array_set_integer(array, i, integer);
  } else {
    fill_randomly(array, parse_distribution(env, problem, param, text), seed);
  }
}

// Only a model's inputs may be missing from its weights: they come first, and beside real data they are not random.
static void check_weights_cover(const Graph *graph, AssignmentList given, const Weights *weights) {
  bool may_be_random = false;
  EACH(param, graph->params) may_be_random |= (*param)->is_tensor && has_weight(weights, (*param)->name);
  EACH(value, given) may_be_random &= !names_file(value->value);
  EACH(each, graph->params) {
    const Param *param = *each;
    if (!param->is_tensor) continue;
    if (has_weight(weights, param->name))
      may_be_random = false;
    else if (!may_be_random && !value_given(given, param->name))
      fail_at(param->location, "the weights have no tensor '%s'; if it is an input, add %s=...", param->name,
              param->name);
  }
}

// Reads it if it is in a file, and adds what its shape says of the sizes.
static void load(Env env, Operand *operand, const char *text, Weights *weights, EquationList *equations) {
  const Param *param = operand->param;
  if (text ? !names_file(text) : !has_weight(weights, param->name)) return;
  if (text) {
    operand->input = read_npy(env, read_whole_file(env, text, SIZE_MAX / 2), param->storage);
    operand->origin = arena_printf(env.arena, "'%s'", text);
  } else {
    operand->input = read_weight(env, weights, param, &operand->origin);
  }
  const Extents *extents = &operand->input.extents;
  if (extents->rank != param->rank)
    fail_at(param->location, "'%s' has %d dimension%s, but %s has the shape %s", param->name, param->rank,
            param->rank == 1 ? "" : "s", operand->origin, extents_text(env.arena, extents));
  for (int d = 0; d < param->rank; d++) PUSH(env.arena, equations, (Equation){param->shape[d], extents->at[d]});
}

static void require_all_values(Env env, const Problem *problem) {
  Text missing = {.arena = env.arena};
  ExprList variables = host_variables(problem->graph);
  EACH(variable, variables) {
    if (!map_get(&problem->values, *variable)) text_printf(&missing, " %s=...", (*variable)->var->name);
  }
  if (missing.length) BAD_ARGUMENT(env, "'%s' needs more values; add%s", problem->graph->name, text_string(&missing));
}

static void check_requirements(Problem *problem) {
  EACH(requirement, problem->graph->requirements) {
    const Expr *holds = evaluate(requirement->condition, &problem->values);
    if (!holds || !holds->integer)
      fail_at(requirement->location, "%s, with %s", holds ? requirement->message : "a size overflows",
              sizes_text(problem));
  }
}

// Sets the operand's extents and strides, or holds those of its file to them.
static void measure(Env env, Problem *problem, Operand *operand) {
  const Param *param = operand->param;
  Extents extents = {.rank = param->rank};
  for (int d = 0; d < param->rank; d++) {
    const Expr *extent = evaluate(param->shape[d], &problem->values);
    extents.at[d] = extent ? extent->integer : -1;
  }
  Array *input = &operand->input;
  if (input->data && memcmp(extents.at, input->extents.at, sizeof extents.at) != 0)
    fail_at(param->location, "'%s' has the shape %s%s%s, but %s has %s", param->name, extents_text(env.arena, &extents),
            *sizes_text(problem) ? ", with " : "", sizes_text(problem), operand->origin,
            extents_text(env.arena, &input->extents));
  if (!count_elements(&extents, &input->count))
    fail_at(param->location, "'%s' is too large or has a negative extent, with %s", param->name, sizes_text(problem));
  input->type = param->storage;
  input->extents = extents;
  int64_t stride = 1;
  for (int d = param->rank - 1; d >= 0; d--) {
    operand->strides[d] = stride;
    if (param->is_strided) map_put(&problem->values, param->strides[d], expr_index(problem->graph->pool, stride));
    stride *= extents.at[d];
  }
}

Problem pose_problem(Env env, const Graph *graph, AssignmentList given, Weights *weights, uint64_t seed) {
  if (weights) check_weights_cover(graph, given, weights);
  Problem problem = {.graph = graph, .values = {.arena = env.arena}};
  EquationList equations = {0};
  ExprList variables = host_variables(graph);
  EACH(variable, variables) {
    const char *text = value_given(given, (*variable)->var->name);
    if (text) map_put(&problem.values, *variable, parse_constant(env, *variable, text));
  }
  ParamList params = params_and_outputs(graph);
  for (int i = 0; i < params.count; i++) {
    const Param *param = params.items[i];
    if (!param->is_tensor) continue;
    Operand operand = {.param = param, .is_output = param->is_in_place || i >= graph->params.count};
    if (i < graph->params.count) load(env, &operand, value_given(given, param->name), weights, &equations);
    PUSH(env.arena, &problem.operands, operand);
  }
  infer_sizes(graph, equations, &problem.values);
  require_all_values(env, &problem);
  check_requirements(&problem);
  EACH(operand, problem.operands) measure(env, &problem, operand);
  EACH(operand, problem.operands) {
    if (operand->input.data || (operand->is_output && !operand->param->is_in_place)) continue;
    operand->input.data = arena_alloc(env.arena, array_bytes(&operand->input));
    fill(env, &problem, operand, value_given(given, operand->param->name), seed);
  }
  return problem;
}
