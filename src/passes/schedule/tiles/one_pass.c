#include "passes/schedule/tiles/one_pass.h"

#include <math.h>

#include "passes/schedule/rewrite/separation.h"
#include "passes/schedule/tiles/masks.h"

typedef struct {
  Planner *planner;
  const ProductSource *source;
  Chain *chain;
  Expr *walk;
  const RowReductions *reductions;
  Map reduced; // the set of the reductions' tensors
  Map values;  // a read of one -> its value, from the states
  Expr *logit; // as the graph has it
} Rewriter;

// A term, as a part that changes along the walk and a factor that does not. NULL stands for 1.
typedef struct {
  Expr *inside, *outside;
} Parts;

static Expr *real(const Rewriter *r, double value) { return expr_real(r->planner->pool, TYPE_F32, value); }

static bool needs_results(void *rewriter, Expr *e) {
  const Rewriter *r = rewriter;
  ExprList reads = e ? reads_of(e) : (ExprList){0};
  EACH(read, reads) {
    if (map_get(&r->reduced, (*read)->tensor)) return true;
  }
  return false;
}

static bool varies(void *rewriter, Expr *e) {
  const Rewriter *r = rewriter;
  EACH(score, r->chain->scores) {
    if (mentions(e, score->result)) return true;
  }
  return mentions(e, r->walk);
}

// The logit's greatest value, or NULL if the pass already follows another logit.
static Expr *peak_of(Rewriter *r, Expr *logit) {
  Weighing *weighing = &r->chain->weighing;
  if (r->logit && r->logit != logit) return NULL;
  if (!r->logit) {
    Expr *visible, *core = without_masks(r->planner, logit, &visible);
    *weighing = (Weighing){.scale = real(r, 1),
                           .peak = value_variable(r->planner, ROLE_PEAK, 0, TYPE_F32),
                           .weight = value_variable(r->planner, ROLE_WEIGHT, 0, TYPE_F32)};
    for (int side = 0; side < 2 && core->op == OP_MUL; side++) {
      if (!is_positive_scale(r->planner, core->args[side])) continue;
      weighing->scale = core->args[side];
      core = core->args[1 - side];
      break;
    }
    weighing->logit = simplify_expr(r->source->facts, expr_select(visible, core, real(r, -INFINITY)));
    r->logit = logit;
  }
  return expr_mul(weighing->peak, weighing->scale);
}

// What a mask hides must not set the peak, unless it sets the program's own.
static Expr *logit_of(const Rewriter *r, const Dependence *weight, Expr *mask) {
  Expr *logit = times(weight->of, weight->slope);
  EACH(reduction, *r->reductions) {
    if (reduction->term == weight->of || reduction->term == logit) return logit;
  }
  return mask ? expr_select(mask, logit, real(r, -INFINITY)) : logit;
}

// A tile program repairs one exponential, and has no deviations. `inside` is NULL where the term needs more.
static Parts split_term(Rewriter *r, Expr *term) {
  SeparateProducts products = separate(&(Row){r, varies, needs_results, r->source->factors.storage}, term);
  const SeparateProduct *p = products.items;
  if (products.count != 1 || p->deviation_count || p->condition || p->guarded) return (Parts){0};
  Parts parts = {NULL, times(p->inside.coefficient, p->outside.coefficient)};
  for (const Dependence *weight = p->weights; weight < p->weights + p->weight_count; weight++) {
    for (int i = 0; i < weight->power; i++) parts.inside = times(parts.inside, weight->of);
    Expr *peak = is_exponential(weight) ? peak_of(r, logit_of(r, weight, p->mask)) : NULL;
    if (is_exponential(weight) && !peak) return (Parts){0};
    if (peak) parts.inside = times(parts.inside, r->chain->weighing.weight);
    parts.outside = times(peak ? expr_unary(OP_EXP, expr_add(peak, weight->offset)) : weight->slope, parts.outside);
  }
  parts.inside = times(parts.inside, p->inside.factor);
  if (p->mask) parts.inside = expr_select(p->mask, parts.inside ? parts.inside : real(r, 1), real(r, 0));
  parts.inside = times(parts.inside, p->outside.factor);
  return parts;
}

static Expr *state_of(Rewriter *r, Combiner combiner, Expr *term) {
  if (!term || needs_results(r, term)) return NULL;
  EACH(state, r->chain->states) {
    if (state->combiner == combiner && state->term == term) return state->result;
  }
  Expr *weight = r->chain->weighing.weight,
       *result = value_variable(r->planner, ROLE_STATE, r->chain->states.count, TYPE_F32);
  PUSH(r->planner->arena, &r->chain->states, (RowState){combiner, term, result, weight && mentions(term, weight)});
  return result;
}

static bool rewrite_softmax(Rewriter *r, const RowReduction *reduction, Expr **values) {
  Expr *peak = needs_results(r, reduction->term) ? NULL : peak_of(r, reduction->term);
  if (!peak) return false;
  values[0] = peak;
  values[1] = state_of(r, COMBINE_SUM, r->chain->weighing.weight);
  if (!reduction->extras.count) return true;
  EACH(extra, reduction->extras) values[0] = expr_max(values[0], *extra);
  Expr *shift = expr_select(expr_equal(values[0], real(r, -INFINITY)), real(r, 0), values[0]);
  values[1] = expr_mul(values[1], expr_unary(OP_EXP, expr_sub(peak, shift)));
  EACH(extra, reduction->extras) values[1] = expr_add(values[1], expr_unary(OP_EXP, expr_sub(*extra, shift)));
  return true;
}

static bool rewrite_reduction(Rewriter *r, const RowReduction *reduction, Expr **values) {
  Combiner combiner = reduction->read->tensor->combiner;
  if (combiner == COMBINE_SOFTMAX) return rewrite_softmax(r, reduction, values);
  if (combiner == COMBINE_SUM) {
    Parts parts = split_term(r, reduction->term);
    Expr *state = state_of(r, combiner, parts.inside);
    values[0] = state ? times(state, parts.outside) : NULL;
  } else {
    bool is_peak = combiner == COMBINE_MAX && reduction->term == r->logit;
    values[0] = is_peak ? peak_of(r, r->logit) : state_of(r, combiner, reduction->term);
  }
  if (!values[0]) return false;
  Op op = combiner == COMBINE_SUM ? OP_ADD : combiner == COMBINE_MAX ? OP_MAX : OP_MIN;
  EACH(extra, reduction->extras) values[0] = expr_binary(op, values[0], *extra);
  return true;
}

// With the values of the reductions so far in place of their reads; NULL if it needs any other.
static Expr *resolved(Rewriter *r, Expr *e) {
  Map values = map_copy(&r->values);
  e = expr_substitute(e, &values);
  return needs_results(r, e) ? NULL : e;
}

bool put_in_one_pass(Planner *planner, ProductSource *source, const RowReductions *reductions) {
  Map empty = {.arena = planner->arena};
  Rewriter r = {planner, source, source->chain, source->factors.depth.variable, reductions, empty, empty, NULL};
  EACH(reduction, *reductions) map_put(&r.reduced, reduction->read->tensor, reduction);
  Parts parts = split_term(&r, source->factors.left);
  if (!parts.inside || needs_results(&r, parts.inside)) return false;
  EACH(reduction, *reductions) {
    RowResult result = {.read = reduction->read};
    if (!rewrite_reduction(&r, reduction, result.values)) return false;
    for (int field = 0; field < COUNT_OF(result.values) && result.values[field]; field++) {
      if (!(result.values[field] = resolved(&r, result.values[field]))) return false;
      map_put(&r.values, expr_read(planner->pool, result.read->tensor, field, result.read->args), result.values[field]);
    }
    PUSH(planner->arena, &r.chain->results, result);
  }
  source->factors.left = parts.inside;
  source->finish =
      resolved(&r, replaced_in(source->finish, source->factors.result, times(source->factors.result, parts.outside)));
  return source->finish;
}
