#include "passes/schedule/tiles/one_pass.h"

#include <math.h>

#include "passes/schedule/tiles/masks.h"

typedef struct {
  Planner *planner;
  const ProductSource *source;
  Chain *chain;
  Expr *walk;
  Map reduced; // the set of the reductions' tensors
  Map values;  // a read of one -> its value, from the states
  Expr *logit; // as the graph has it
} Rewriter;

// A term, as a part that changes along the walk and a factor that does not. NULL stands for 1.
typedef struct {
  Expr *inside, *outside;
} Parts;

static Expr *real(const Rewriter *r, double value) { return expr_real(r->planner->pool, TYPE_F32, value); }
static Expr *times(Expr *a, Expr *b) { return a && b ? expr_mul(a, b) : a ? a : b; }
static Expr *plus(Expr *a, Expr *b) { return a && b ? expr_add(a, b) : a ? a : b; }
static Expr *negated(Expr *a) { return a ? expr_unary(OP_NEG, a) : NULL; }

static bool needs_results(const Rewriter *r, Expr *e) {
  ExprList reads = e ? reads_of(e) : (ExprList){0};
  EACH(read, reads) {
    if (map_get(&r->reduced, (*read)->tensor)) return true;
  }
  return false;
}

static bool varies(const Rewriter *r, Expr *e) {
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

// The same for the terms of an exponent, which add up.
static Parts split_exponent(const Rewriter *r, Expr *e) {
  if (!needs_results(r, e)) return (Parts){e, NULL};
  if (!varies(r, e)) return (Parts){NULL, e};
  if (e->op == OP_FMA) return split_exponent(r, expr_add(expr_mul(e->args[0], e->args[1]), e->args[2]));
  if (e->op == OP_ADD || e->op == OP_SUB) {
    Parts a = split_exponent(r, e->args[0]), b = split_exponent(r, e->args[1]);
    if (e->op == OP_SUB) b = (Parts){negated(b.inside), negated(b.outside)};
    return (Parts){plus(a.inside, b.inside), plus(a.outside, b.outside)};
  }
  for (int side = 0; side < 2 && e->op == OP_MUL; side++) {
    if (!e->args[side]->on_host) continue;
    Parts a = split_exponent(r, e->args[1 - side]);
    return (Parts){a.inside ? expr_mul(a.inside, e->args[side]) : NULL,
                   a.outside ? expr_mul(a.outside, e->args[side]) : NULL};
  }
  return (Parts){e, NULL};
}

// `is_weighted` keeps a term from taking the weight twice, which one repair would not mend.
static Parts split_term(Rewriter *r, Expr *e, bool *is_weighted) {
  if (!needs_results(r, e)) return (Parts){e, NULL};
  if (!varies(r, e)) return (Parts){NULL, e};
  if (e->op == OP_CONVERT && e->storage == r->source->factors.storage) return split_term(r, e->args[0], is_weighted);
  if (e->op == OP_DIV || e->op == OP_FAST_DIV)
    return split_term(r, expr_mul(e->args[0], expr_binary(e->op, real(r, 1), e->args[1])), is_weighted);
  if (e->op == OP_MUL) {
    bool is_reciprocal = (e->args[1]->op == OP_DIV || e->args[1]->op == OP_FAST_DIV) && varies(r, e->args[1]);
    Parts a = split_term(r, e->args[0], is_weighted);
    Parts b = is_reciprocal ? (Parts){e->args[1], NULL} : split_term(r, e->args[1], is_weighted);
    return (Parts){times(a.inside, b.inside), times(a.outside, b.outside)};
  }
  for (int side = 1; side <= 2 && e->op == OP_SELECT; side++) {
    Expr *other = e->args[3 - side], *kept = side == 1 ? e->args[0] : expr_unary(OP_NOT, e->args[0]);
    if (!expr_is_const(other) || other->real != 0) continue;
    Parts a = split_term(r, e->args[side], is_weighted);
    return (Parts){expr_select(kept, a.inside ? a.inside : real(r, 1), other), a.outside};
  }
  if ((e->op != OP_EXP && e->op != OP_EXP2) || *is_weighted) return (Parts){e, NULL};
  Parts exponent = split_exponent(r, e->op == OP_EXP ? e->args[0] : expr_mul(e->args[0], real(r, M_LN2)));
  Expr *peak = exponent.outside && !needs_results(r, exponent.inside) ? peak_of(r, exponent.inside) : NULL;
  if (!peak) return (Parts){e, NULL};
  *is_weighted = true;
  return (Parts){r->chain->weighing.weight, expr_unary(OP_EXP, expr_add(peak, exponent.outside))};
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
    Parts parts = split_term(r, reduction->term, &(bool){false});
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
static Expr *resolved(const Rewriter *r, Expr *e) {
  Map values = map_copy(&r->values);
  e = expr_substitute(e, &values);
  return needs_results(r, e) ? NULL : e;
}

bool put_in_one_pass(Planner *planner, ProductSource *source, const RowReductions *reductions) {
  Map empty = {.arena = planner->arena};
  Rewriter r = {planner, source, source->chain, source->factors.depth.variable, empty, empty, NULL};
  EACH(reduction, *reductions) map_put(&r.reduced, reduction->read->tensor, reduction);
  Parts parts = split_term(&r, source->factors.left, &(bool){false});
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
