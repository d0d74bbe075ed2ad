// An index tensor that is made of ranges, as in `x[starts[:, None] + arange(W)]`, is no data. Written out as a formula
// in the reader's axes, it can be solved as a view's index is.
#include "frontend/gradients/rules.h"

enum {
  MOST_STEPS = 200,
  LARGEST_CONSTANT = 1 << 24, // a formula with a larger one may be a hash, which counts on wrapping
};

static bool is_index_operation(Op op) {
  return (op >= OP_ADD && op <= OP_NEG) || op == OP_FLOOR_DIV || op == OP_MOD || (op >= OP_LT && op <= OP_SELECT);
}

// With whole numbers in place of i64s, and no reads; or NULL.
static Expr *formula_of(Context *c, Expr *e, int *steps) {
  if (++*steps > MOST_STEPS || (e->type != TYPE_INDEX && e->type != TYPE_I64 && e->type != TYPE_BOOL)) return NULL;
  if (e->op == OP_CONST && e->type == TYPE_I64)
    return e->integer > -LARGEST_CONSTANT && e->integer < LARGEST_CONSTANT ? expr_index(c->pool, e->integer) : NULL;
  if (e->type != TYPE_I64 && (e->on_host || e->op == OP_VAR)) return e;
  if (e->op == OP_CONVERT)
    return e->storage == e->type && e->type != TYPE_BOOL && e->args[0]->type != TYPE_BOOL
               ? formula_of(c, e->args[0], steps)
               : NULL;
  if (e->op == OP_READ)
    return e->tensor->kind == TENSOR_MAP ? formula_of(c, at_index(c, e->tensor->body, e->count, e->args), steps) : NULL;
  Expr *args[3] = {0};
  if (!is_index_operation(e->op) || e->count > (e->op == OP_SELECT ? 3 : 2)) return NULL;
  for (int i = 0; i < e->count; i++)
    if (!(args[i] = formula_of(c, e->args[i], steps))) return NULL;
  if (e->op == OP_SELECT) return choose(args[0], args[1], args[2]);
  return e->count == 1 ? fold_unary(e->op, args[0]) : fold_binary(e->op, args[0], args[1]);
}

Expr *with_formulas(Context *c, Expr *read) {
  Expr *index[MAX_RANK];
  for (int d = 0; d < read->count; d++) {
    Expr *formula = reads_tensors(read->args[d]) ? formula_of(c, read->args[d], &(int){0}) : NULL;
    index[d] = formula ? formula : read->args[d];
  }
  return expr_read(c->pool, read->tensor, read->field, index);
}
