#include "passes/index_formulas.h"

enum { LARGEST_FORMULA = 32, DEEPEST_FORMULA = 16 }; // in operations, and in tensors

static Expr *without_reads(Expr *e, int depth, Map *formulas);

// The tensor's elements in terms of its axes alone, or NULL.
static Expr *formula_of(Tensor *tensor, int depth, Map *formulas) {
  if (tensor->kind != TENSOR_MAP || type_is_float(tensor->type) || !depth) return NULL;
  if (!map_get(formulas, tensor)) {
    Expr *formula = without_reads(tensor->body, depth - 1, formulas);
    map_put(formulas, tensor, formula ? (void *)formula : tensor);
  }
  void *known = map_get(formulas, tensor);
  return known == tensor ? NULL : known;
}

static Expr *without_reads(Expr *e, int depth, Map *formulas) {
  ExprList parts = expr_parts(e);
  Map replacements = {.arena = formulas->arena};
  EACH(part, parts) {
    const Expr *read = *part;
    if (read->op != OP_READ) continue;
    Expr *formula = formula_of(read->tensor, depth, formulas);
    if (!formula) return NULL;
    Map axes = {.arena = formulas->arena};
    for (int d = 0; d < read->count; d++) {
      Expr *index = without_reads(read->args[d], depth, formulas);
      if (!index) return NULL;
      map_put(&axes, expr_axis(e->pool, d), index);
    }
    map_put(&replacements, read, expr_substitute(formula, &axes));
  }
  Expr *result = expr_substitute(e, &replacements);
  return expr_parts(result).count <= LARGEST_FORMULA ? result : NULL;
}

Expr *with_index_formulas(Expr *e, Map *formulas) {
  Map replacements = {.arena = formulas->arena};
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->op != OP_CONVERT || (*part)->type != TYPE_INDEX || (*part)->on_host) continue;
    Expr *formula = without_reads(*part, DEEPEST_FORMULA, formulas);
    if (formula && formula != *part) map_put(&replacements, *part, formula);
  }
  return replacements.count ? expr_substitute(e, &replacements) : e;
}
