#include "passes/schedule/tiles/known_weights.h"

#include <math.h>

#include "passes/schedule/tiles/masks.h"

typedef struct {
  Planner *planner;
  const Chain *chain;
  Type storage;
  ExprList factors;
  Expr *mask, *exponent, *total, *scale;
} Term;

static bool has_scores(const Term *t, Expr *e) {
  EACH(scores, t->chain->scores) {
    if (mentions(e, scores->result)) return true;
  }
  return false;
}

// Whether it is a softmax's total, or 1 in its place, and so has a logarithm.
static bool is_total(const Expr *e) {
  if (e->op == OP_SELECT) return is_total(e->args[1]) && is_total(e->args[2]);
  if (expr_is_const(e)) return e->real == 1;
  return e->op == OP_READ && e->tensor->kind == TENSOR_REDUCE && e->tensor->combiner == COMBINE_SOFTMAX &&
         e->field == 1;
}

static void take_apart(Term *t, Expr *e, bool is_outermost) {
  Expr *const *args = e->args;
  for (int side = 1; side <= 2 && e->op == OP_SELECT; side++) {
    if (!expr_is_const(args[3 - side]) || args[3 - side]->real != 0) continue;
    t->mask = expr_and(t->mask, side == 1 ? args[0] : expr_unary(OP_NOT, args[0]));
    take_apart(t, args[side], is_outermost);
    return;
  }
  if (is_outermost && e->op == OP_CONVERT && e->storage == t->storage) {
    take_apart(t, args[0], false);
  } else if (e->op == OP_MUL) {
    for (int i = 0; i < e->count; i++) take_apart(t, args[i], false);
  } else if ((e->op == OP_DIV || e->op == OP_FAST_DIV) && !t->total && is_total(args[1])) {
    t->total = args[1];
    take_apart(t, args[0], false);
  } else if (e->op == OP_EXP && !t->exponent && args[0]->op == OP_SUB && !has_scores(t, args[0]->args[1])) {
    t->exponent = args[0];
  } else if (e->on_host) {
    t->scale = expr_mul(t->scale, e);
  } else {
    PUSH(t->planner->arena, &t->factors, e);
  }
}

void fold_known_weights(Planner *planner, ProductSource *chain) {
  Pool *pool = planner->pool;
  Term t = {planner, chain->chain, chain->factors.storage, .mask = expr_bool(pool, true),
            .scale = expr_real(pool, TYPE_F32, 1)};
  take_apart(&t, chain->factors.left, true);
  // The narrow range of f16 may need the scale inside.
  bool keeps_scale = t.storage == TYPE_F16;
  if (!t.exponent || !t.total || chain->chain->weighing.logit) return;
  Expr *visible, *logit = without_masks(planner, t.exponent->args[0], &visible),
                 *to_binary = expr_real(pool, TYPE_F32, M_LOG2E);
  Expr *peak = t.exponent->args[1], *offset = expr_unary(OP_NEG, expr_unary(OP_LOG2, t.total)), *operands[3];
  // A bias may be so large that scaling it, and not its distance from the peak, would round away all else.
  bool is_scaled_score = logit->op == OP_MUL && logit->args[0]->op == OP_VAR && logit->args[1]->on_host;
  operands[0] = is_scaled_score ? logit->args[0] : expr_sub(logit, peak);
  operands[1] = is_scaled_score ? expr_mul(logit->args[1], to_binary) : to_binary;
  operands[2] = is_scaled_score ? expr_sub(offset, expr_mul(peak, to_binary)) : offset;
  Expr *term = expr_unary(OP_EXP2, expr_op(OP_FMA, 3, operands));
  EACH(factor, t.factors) term = expr_mul(term, *factor);
  if (keeps_scale) term = expr_mul(term, t.scale);
  chain->factors.left =
      simplify_expr(chain->facts, expr_select(expr_and(t.mask, visible), term, expr_real(pool, TYPE_F32, 0)));
  if (!keeps_scale)
    chain->finish = replaced_in(chain->finish, chain->factors.result, expr_mul(chain->factors.result, t.scale));
}
