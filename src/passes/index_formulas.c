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

// The axes of a sum of axes, sizes and small numbers, which is far from the ends of an i64. 0 for anything else.
static unsigned axes_of_modest_sum(Expr *e) {
  ExprList parts = expr_parts(e);
  EACH(each, parts) {
    const Expr *part = *each;
    bool is_sum = part->op == OP_ADD || part->op == OP_SUB || part->op == OP_NEG ||
                  (part->op == OP_CONVERT && part->storage == TYPE_I64);
    bool is_small = expr_is_const(part) && part->integer >= INT32_MIN && part->integer <= INT32_MAX;
    bool is_extent = part->op == OP_VAR && (part->var->kind == VAR_AXIS || part->var->kind == VAR_SIZE);
    if (type_is_float(part->type) || !(is_sum || is_small || is_extent)) return 0;
  }
  return axes_in(e);
}

// Indices are whole numbers that never wrap, so a wide bound is first brought well within range.
static Expr *as_index_bound(Expr *bound) {
  enum { FAR_BITS = 61 };
  if (bound->op == OP_CONVERT && bound->storage == TYPE_I64 && bound->args[0]->type == TYPE_I32)
    return expr_convert(bound->args[0], TYPE_INDEX);
  Expr *far = expr_integer(bound->pool, TYPE_I64, INT64_C(1) << FAR_BITS);
  return expr_convert(expr_max(expr_min(bound, far), expr_integer(bound->pool, TYPE_I64, -far->integer)), TYPE_INDEX);
}

// A comparison of positions with a bound from memory, as one of indices. NULL for any other.
static Expr *as_index_comparison(Expr *e, Map *formulas) {
  for (int side = 0; side < 2 && (e->op == OP_LT || e->op == OP_LE) && e->args[0]->type == TYPE_I64; side++) {
    Expr *position = without_reads(e->args[side], DEEPEST_FORMULA, formulas), *bound = e->args[1 - side], *sides[2];
    if (!position || !(axes_of_modest_sum(position) & ~axes_in(bound)) ||
        without_reads(bound, DEEPEST_FORMULA, formulas))
      continue;
    sides[side] = expr_convert(position, TYPE_INDEX);
    sides[1 - side] = as_index_bound(bound);
    return expr_op(e->op, 2, sides);
  }
  return NULL;
}

Expr *with_index_formulas(Expr *e, Map *formulas) {
  Map replacements = {.arena = formulas->arena};
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    if ((*part)->on_host) continue;
    bool is_index = (*part)->op == OP_CONVERT && (*part)->type == TYPE_INDEX;
    Expr *formula = is_index ? without_reads(*part, DEEPEST_FORMULA, formulas) : as_index_comparison(*part, formulas);
    if (formula && formula != *part) map_put(&replacements, *part, formula);
  }
  return replacements.count ? expr_substitute(e, &replacements) : e;
}
