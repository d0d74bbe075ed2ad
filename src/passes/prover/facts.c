#include "passes/prover/knowledge.h"

Facts *facts_new(Pool *pool) {
  Facts *facts = NEW(pool_arena(pool), Facts);
  facts->knowledge = knowledge_new(pool);
  return facts;
}

Facts *facts_copy(Facts *facts) { return arena_copy(pool_arena(facts->knowledge->pool), facts, sizeof *facts); }

void facts_assume(Facts *facts, Expr *condition) { facts->knowledge = knowledge_with(facts->knowledge, condition); }

bool facts_are_contradictory(const Facts *facts) { return facts->knowledge->has_refused; }

// A deep host condition was simplified without the facts about indices, which may yet settle it.
static bool holds(Knowledge *k, Expr *condition) {
  if (condition->op == OP_AND) {
    for (int i = 0; i < condition->count; i++)
      if (!holds(k, condition->args[i])) return false;
    return true;
  }
  if (!delegate_for(k, condition) || !is_index_comparison(condition) || condition->op == OP_EQ)
    return expr_is(condition, 1);
  Expr *gap = comparison_gap(condition);
  return condition->op == OP_NE ? prove_nonzero(k, gap) : prove_nonnegative(k, gap);
}

bool prove(Facts *facts, Expr *condition) { return holds(facts->knowledge, simplify_expr(facts, condition)); }

Interval facts_interval(Facts *facts, Expr *e) { return interval_of(facts->knowledge, simplify_expr(facts, e)); }

int64_t facts_divisor(Facts *facts, Expr *e) { return divisor_of(facts->knowledge, simplify_expr(facts, e)); }

Expr *exact_quotient(Facts *facts, Expr *a, Expr *b) {
  Knowledge *k = facts->knowledge;
  a = simplified(k, a);
  b = simplified(k, b);
  if (a == b) return expr_index(k->pool, 1);
  Expr *rest;
  Expr *quotient = split_multiples(k, a, b, &rest);
  if (expr_is(rest, 0)) return simplified(k, quotient);
  return prove_nonzero(k, b) && expr_is(simplified(k, expr_mod(a, b)), 0) ? simplified(k, expr_div(a, b)) : NULL;
}

Pool *facts_pool(const Facts *facts) { return facts->knowledge->pool; }
