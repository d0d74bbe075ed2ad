// What the launcher refuses, and what `_query` reports.
#include "backend/launcher_parts.h"

// Whether `_query` is given all that it depends on.
static bool is_queryable(Expr *e) {
  ExprList parts = {0};
  expr_collect(e, &(Map){.arena = pool_arena(e->pool)}, &parts);
  EACH(part, parts) {
    if ((*part)->op != OP_VAR || (*part)->var->kind == VAR_SIZE) continue;
    if ((*part)->var->kind != VAR_SCALAR || (*part)->type != TYPE_INDEX) return false;
  }
  return true;
}

static void require(Scope *scope, Expr *condition, Location location, const char *message) {
  const char *text = host_condition(scope, condition);
  refuse_unless(scope, arena_printf(scope->out->arena, "holds(%s)", text), location, message);
}

// Requirements mostly share their operands, so one walk serves them all unless it finds something.
static bool all_are_queryable(const Graph *graph) {
  Expr *all = expr_bool(graph->pool, true);
  EACH(requirement, graph->requirements) all = expr_and(all, requirement->condition);
  return is_queryable(all);
}

static void print_requirements(Scope *scope, bool queryable) {
  const Graph *graph = scope->launcher->fusion->graph;
  bool all_are = all_are_queryable(graph);
  EACH(requirement, graph->requirements) {
    if (expr_is(requirement->condition, true) || (all_are || is_queryable(requirement->condition)) != queryable)
      continue;
    require(scope, requirement->condition, requirement->location, requirement->message);
  }
}

void print_overflow_check(Scope *scope, const char *type, ExprList values) {
  if (!values.count) return;
  const char *list = host_list(scope, values.count, values.items);
  refuse_unless(scope, arena_printf(scope->out->arena, "fit<%s>(%s)", type, list),
                scope->launcher->fusion->graph->location,
                "the sizes are too large: a value computed from them overflows");
}

static bool is_no_larger(const Param *a, const Param *b) {
  if (a->rank != b->rank || type_bytes(a->storage) > type_bytes(b->storage)) return false;
  for (int d = 0; d < a->rank; d++)
    if (a->shape[d] != b->shape[d]) return false;
  return true;
}

static void print_shape_checks(Scope *scope, ParamList params) {
  Arena *arena = scope->out->arena;
  for (int i = 0; i < params.count; i++) {
    const Param *param = params.items[i];
    bool is_covered = !param->rank;
    for (int earlier = 0; earlier < i; earlier++) is_covered |= is_no_larger(param, params.items[earlier]);
    if (is_covered) continue;
    for (int d = 0; d < param->rank; d++)
      if (!is_queryable(param->shape[d]))
        fail_at(param->location, "the shape of '%s' may depend only on sizes and integer scalars", param->name);
    const char *shape = host_list(scope, param->rank, param->shape);
    refuse_unless(scope, arena_printf(arena, "is_shape(%s, %d)", shape, type_bytes(param->storage)), param->location,
                  arena_printf(arena, "%s has a negative dimension, or its size overflows", param->name));
  }
}

// The conjuncts of a guard that `_query` can evaluate, or NULL for none. `is_whole` stays true if that is all of them.
static Expr *queryable_part(Expr *guard, bool *is_whole) {
  if (is_queryable(guard)) return expr_is(guard, true) ? NULL : guard;
  *is_whole = false;
  ExprList known = {0};
  for (int i = 0; guard->op == OP_AND && i < guard->count; i++) {
    Expr *part = queryable_part(guard->args[i], is_whole);
    if (part) PUSH(pool_arena(guard->pool), &known, part);
  }
  return !known.count ? NULL : known.count == 1 ? known.items[0] : expr_op(OP_AND, known.count, known.items);
}

// Goes from the last variant to the first: one that is sure to be picked hides those after it.
// Gives the name of the result, or NULL if it is always 0.
static const char *print_workspace_size(Scope *scope, const Plan *plan) {
  const char *needed = NULL;
  for (int i = plan->variants.count - 1; i >= 0; i--) {
    const Variant *variant = &plan->variants.items[i];
    bool is_sure = !variant_has_large_clusters(variant);
    Expr *guard = queryable_part(variant->when, &is_sure);
    if (expr_is(variant->workspace_bytes, 0) && (!needed || !is_sure)) continue;
    const char *bytes = host_expr(scope, variant->workspace_bytes);
    if (!needed) {
      needed = take_name(&scope->names, "needed");
      text_code(scope->out, "Size %s = %s;", needed, guard ? "0" : bytes);
      if (!guard) continue;
    }
    if (!is_sure) bytes = arena_printf(scope->out->arena, "max(%s, %s)", needed, bytes);
    const char *test = guard ? arena_printf(scope->out->arena, "if (%s) ", host_condition(scope, guard)) : "";
    text_code(scope->out, "%s%s = %s;", test, needed, bytes);
  }
  return needed;
}

static void print_workspace_report(Scope *scope) {
  Arena *arena = scope->out->arena;
  const Fusion *fusion = scope->launcher->fusion;
  const char *result = scope_argument(scope, ROLE_WORKSPACE_BYTES, NULL);
  text_line(scope->out, "if (!%s) return 0;", result);
  const char *most = NULL;
  EACH(plan, fusion->plans) {
    const char *needed = print_workspace_size(scope, *plan);
    if (needed) most = most ? arena_printf(arena, "max(%s, %s)", most, needed) : needed;
  }
  if (most)
    refuse_unless(scope, arena_printf(arena, "fit<int64_t>({%s})", most), fusion->graph->location,
                  "the sizes are too large: the workspace's size overflows");
  text_code(scope->out, "*%s = %s;", result, most ? arena_printf(arena, "(size_t)%s.value", most) : "0");
}

static void expect_shapes(Scope *scope, ParamList params) {
  EACH(param, params) {
    for (int d = 0; d < (*param)->rank; d++) scope_expect(scope, (*param)->shape[d]);
  }
}

void print_measuring(Scope *scope) {
  Arena *arena = scope->out->arena;
  const Graph *graph = scope->launcher->fusion->graph;
  ParamList params = params_and_outputs(graph);
  EACH(requirement, graph->requirements) scope_expect(scope, requirement->condition);
  expect_shapes(scope, params);
  expect_shapes(scope, params); // each is checked, and most are also reported
  EACH(size, graph->sizes) {
    const char *message = arena_printf(arena, "%s >= 0 does not hold: a size is negative", (*size)->var->name);
    require(scope, expr_at_most(expr_index(graph->pool, 0), *size), graph->location, message);
  }
  print_requirements(scope, true);
  print_shape_checks(scope, params);
  for (int i = graph->params.count; i < params.count; i++) {
    const Param *output = params.items[i];
    if (!output->rank) continue;
    const char *shape = host_list(scope, output->rank, output->shape);
    text_code(scope->out, "report_shape(%s, %s);", scope_argument(scope, ROLE_SHAPE, output->name), shape);
  }
  print_workspace_report(scope);
  text_line(scope->out, "return 0;");
}

static void print_tensor_checks(Scope *scope, const Param *tensor) {
  Arena *arena = scope->out->arena;
  int bytes = type_bytes(tensor->storage);
  const char *shape = host_list(scope, tensor->rank, tensor->shape);
  const char *address = scope_argument(scope, ROLE_TENSOR, tensor->name);
  const char *misaligned = bytes > 1 ? arena_printf(arena, ", or not aligned to its %d-byte elements", bytes) : "";
  refuse_unless(scope, arena_printf(arena, "points_to(%s, %s, %d)", address, shape, bytes), tensor->location,
                arena_printf(arena, "%s is null%s", tensor->name, misaligned));
  if (!tensor->is_strided || !tensor->rank) return;
  const char *strides = scope_argument(scope, ROLE_STRIDES, tensor->name);
  refuse_unless(scope, arena_printf(arena, "are_strides(%s, %s, %d)", strides, shape, bytes), tensor->location,
                arena_printf(arena, "the strides of %s are null, or its offsets overflow", tensor->name));
}

void print_argument_checks(Scope *scope) {
  ParamList params = params_and_outputs(scope->launcher->fusion->graph);
  expect_shapes(scope, params);
  EACH(param, params) {
    if ((*param)->is_tensor) print_tensor_checks(scope, *param);
  }
  print_requirements(scope, false);
}
