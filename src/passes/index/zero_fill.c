#include "passes/index/zero_fill.h"

#include "passes/schedule/accesses.h"

typedef struct {
  Lowering *lowering;
  const Run *run;
  Expr *const *loaded_if;
  Expr *condition;
  bool is_implied;
} Check;

static bool is_positive_zero(const Expr *e) { return expr_is_const(e) && !e->integer; }

static void check_place(void *context, int place, Map *values) {
  Check *check = context;
  Lowering *lowering = check->lowering;
  Expr *mask = check->loaded_if[place - check->run->start];
  if (!mask || !check->is_implied) return;
  ExprList given = operands_of(OP_AND, mask);
  ExprList needed = operands_of(OP_AND, simplified(lowering, expr_substitute(check->condition, values)));
  Facts *facts = NULL;
  EACH(part, needed) {
    if (expr_list_find(&given, *part) >= 0) continue;
    if (!facts) facts_assume(facts = facts_copy(lowering->facts), mask);
    check->is_implied &= prove(facts, *part);
  }
}

static bool fills_with_zeros(const Expr *e) { return e->op == OP_SELECT && is_positive_zero(e->args[2]); }

// An operand that makes `e` 0 wherever it is 0 itself; or NULL.
static const Expr *value_kept_at_zero(const Expr *e) {
  if (e->op == OP_SUB && e->args[0]->op == OP_BIASED && expr_is_const(e->args[1]) && e->args[1]->real == 0x1p23)
    return e->args[0]->args[0];
  return fills_with_zeros(e) ? e->args[1] : e->op == OP_CONVERT ? e->args[0] : NULL;
}

bool only_fills_with_zeros(Lowering *lowering, const Expr *select) {
  if (!fills_with_zeros(select)) return false;
  const Expr *load = select->args[1];
  while (value_kept_at_zero(load)) load = value_kept_at_zero(load);
  const Run *run = load->op == OP_LOAD ? map_get(&lowering->runs, load) : NULL;
  const Held *held = run ? find_held(lowering, run) : NULL;
  if (!held || !held->loaded_if) return false;
  const Use *use = run->uses.items;
  while (use->value != load) use++;
  Check check = {lowering, run, held->loaded_if, select->args[0], true};
  for_each_place(lowering, use, check_place, &check);
  return check.is_implied;
}
