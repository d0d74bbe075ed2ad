#include "passes/schedule/tiles/expansion.h"

#include <math.h>

#include "target/instructions.h"

enum { MOST_INLINED = 256, VARIABLES_PER_ROLE = 256, LARGE_EXTENT = 4096 };

Expr *value_variable(const Planner *planner, VariableRole role, int number, Type type) {
  static const char *const names[] = {"row",   "column", "walk",  "repeat", "part", "group",  "batch",
                                      "depth", "digit",  "tile",  "first",  "end",  "local",  "line",
                                      "place", "sum",    "score", "state",  "peak", "weight", "total"};
  const char *name = number ? arena_printf(planner->arena, "%s%d", names[role], number) : names[role];
  return expr_local(planner->pool, MAX_LOCALS / 2 + VARIABLES_PER_ROLE * (int)role + number, type, name, -1);
}

Expr *index_variable(const Planner *planner, VariableRole role, int number) {
  return value_variable(planner, role, number, TYPE_INDEX);
}

Facts *facts_with(Facts *facts, Counter counter) {
  facts = facts_copy(facts);
  facts_assume(facts, expr_at_most(expr_index(counter.extent->pool, 0), counter.variable));
  facts_assume(facts, expr_less(counter.variable, counter.extent));
  return facts;
}

Expr *replaced_in(Expr *e, Expr *old, Expr *replacement) {
  Map replacements = {.arena = pool_arena(e->pool)};
  map_put(&replacements, old, replacement);
  return expr_substitute(e, &replacements);
}

typedef struct {
  Planner *planner;
  Facts *facts;
  const Map *kept;
  Map done;
  int inlined;
} Expander;

static Expr *expand(Expander *x, Expr *e) {
  if (e->on_host || e->op == OP_VAR || x->inlined > MOST_INLINED) return e;
  Expr *result = map_get(&x->done, e);
  if (result) return result;
  const Tensor *tensor = e->op == OP_READ ? e->tensor : NULL;
  if (tensor && tensor->kind == TENSOR_MAP && !is_stored(x->planner, tensor) &&
      !(x->kept && map_get(x->kept, tensor))) {
    x->inlined++;
    result = expand(x, simplify_expr(x->facts, at_indices(tensor->body, e->count, e->args)));
  } else {
    Expr **args = NEW_ARRAY(x->planner->arena, Expr *, e->count);
    for (int i = 0; i < e->count; i++) args[i] = expand(x, e->args[i]);
    result = expr_rebuild(e, e->count, args);
  }
  map_put(&x->done, e, result);
  return result;
}

Expr *expanded(Planner *planner, Facts *facts, Expr *e, const Map *kept) {
  Expander x = {planner, facts, kept, {.arena = planner->arena}, 0};
  e = expand(&x, simplify_expr(facts, e));
  return x.inlined > MOST_INLINED ? NULL : simplify_expr(facts, e);
}

ExprList reads_of(Expr *e) {
  ExprList parts = expr_parts(e), reads = {0};
  EACH(part, parts) {
    if ((*part)->op == OP_READ) PUSH(pool_arena(e->pool), &reads, *part);
  }
  return reads;
}

int instructions_in(Expr *e) {
  ExprList parts = expr_parts(e);
  int count = 0;
  EACH(part, parts) {
    if ((*part)->count && !(*part)->on_host && (*part)->type != TYPE_INDEX) count += instructions_of((*part)->op);
  }
  return count;
}

double typical(Planner *planner, Expr *extent) {
  Interval range = facts_interval(planner->variant.facts, extent);
  if (range.low <= 1 && range.high <= 8) return fmin(2, fmax(1, (double)range.high)); // so few are most often one
  if (range.high <= LARGE_EXTENT)
    return fmax(1, range.low > 1 ? (double)(range.low + range.high) / 2 : (double)range.high);
  return fmax(estimate(planner, extent), LARGE_EXTENT);
}
