// Applies the rules bottom-up, to a fixed point.
#include "passes/simplify.h"

#include <stddef.h>

#include "passes/rules/rules.h"

// Rewrites in a row, each inside the one before. Stopping early only leaves an expression less simple.
enum { MAX_REWRITING_DEPTH = 100 };

static const struct {
  Stage stage;
  const Rule *rules;
} tables[] = {
    {STAGE_SIMPLIFY, sum_rules},       {STAGE_SIMPLIFY, division_rules},    {STAGE_SIMPLIFY, value_rules},
    {STAGE_SIMPLIFY, selection_rules}, {STAGE_PREDICATES, predicate_rules},
};

const char *rule_name(int rule) {
  for (int t = 0; t < COUNT_OF(tables); t++)
    for (const Rule *r = tables[t].rules; r->name; r++)
      if (rule-- == 0) return r->name;
  return NULL;
}

void count_rule_firings(Facts *facts, int *firings) { facts->knowledge->firings = firings; }

static Expr *apply_some_rule(Knowledge *k, Stage stage, Expr *e) {
  if (e->op >= OP_READ) return e;
  Domain domain = (e->count ? e->args[e->count - 1] : e)->type == TYPE_INDEX ? INDICES : VALUES;
  int number = 0;
  for (int t = 0; t < COUNT_OF(tables) && tables[t].stage <= stage; t++) {
    for (const Rule *rule = tables[t].rules; rule->name; rule++, number++) {
      if (!(rule->operations >> e->op & 1) || (rule->domain != domain && rule->domain != ANY_TYPE)) continue;
      Expr *result = rule->apply(k, e);
      if (!result || result == e) continue;
      if (k->firings) k->firings[number]++;
      return result;
    }
  }
  return e;
}

static Expr *with_rewritten_operands(Knowledge *k, Stage stage, Expr *e) {
  Expr *few[8];
  Expr **args = e->count <= COUNT_OF(few) ? few : NEW_ARRAY(pool_arena(k->pool), Expr *, e->count);
  bool has_changed = false;
  for (int i = 0; i < e->count; i++) {
    args[i] = rewritten(k, stage, e->args[i]);
    has_changed |= args[i] != e->args[i];
    // The branch that is not taken need not be looked at.
    if (e->op == OP_SELECT && expr_is_const(args[0]) && stage > STAGE_FLATTEN)
      return rewritten(k, stage, e->args[args[0]->integer ? 1 : 2]);
  }
  return has_changed ? expr_rebuild(e, e->count, args) : e;
}

static Expr *one_step(Knowledge *k, Stage stage, Expr *e) {
  Expr *flat = flatten_operation(e);
  if (flat != e || stage == STAGE_FLATTEN) return flat;
  Expr *replacement = map_get(&k->replacements, e);
  return replacement ? replacement : apply_some_rule(k, stage, e);
}

// `e` has rewritten operands.
static Expr *settle(Knowledge *k, Stage stage, Expr *e) {
  Map *memo = &k->memos.rewritten[stage];
  Expr *result = map_get(memo, e);
  if (result) return result;
  // Rules that lead back here find this, and stop.
  map_put(memo, e, e);
  k->rewriting_depth++;
  result = k->rewriting_depth < MAX_REWRITING_DEPTH ? one_step(k, stage, e) : flatten_operation(e);
  if (result != e) {
    if (k->rewriting_depth < 2 * MAX_REWRITING_DEPTH) result = rewritten(k, stage, result);
    map_put(memo, e, result);
  }
  k->rewriting_depth--;
  return result;
}

Expr *rewritten(Knowledge *k, Stage stage, Expr *e) {
  if (expr_is_const(e)) return e;
  k = keeper_of(k, e);
  Expr *result = map_get(&k->memos.rewritten[stage], e);
  if (result) return result;
  Knowledge *delegate = delegate_for(k, e);
  if (delegate) {
    result = rewritten(delegate, stage, e);
    if (!delegate_for(k, result)) result = rewritten(k, stage, result);
    map_put(&k->memos.rewritten[stage], e, result);
    return result;
  }
  Expr *rebuilt = with_rewritten_operands(k, stage, e);
  result = expr_is_const(rebuilt) ? rebuilt : settle(k, stage, rebuilt);
  if (rebuilt != e) map_put(&k->memos.rewritten[stage], e, result);
  return result;
}

Expr *simplify_until(Facts *facts, Stage stage, Expr *e) { return rewritten(facts->knowledge, stage, e); }
Expr *simplify_expr(Facts *facts, Expr *e) { return simplified(facts->knowledge, e); }
