// Takes out of each variant's guard what the rest of it implies. The launcher is then quicker to read, build and run.
#include "passes/pipeline.h"

// Deeper conditions cost the prover more than they are likely to give, and so do large ones in a long guard.
enum { DEEPEST_ASSUMED = 5, DEEPEST_TESTED = 20, LARGEST_TESTED = 24, LONG_GUARD = 64 };

// `_query` tests a guard without its parts about addresses and strides, so those must not stand in for others.
static bool is_about_sizes(Expr *condition) {
  ExprList parts = {0};
  expr_collect(condition, &(Map){.arena = pool_arena(condition->pool)}, &parts);
  EACH(part, parts) {
    if ((*part)->op == OP_VAR && ((*part)->var->kind > VAR_SCALAR || (*part)->type != TYPE_INDEX)) return false;
  }
  return true;
}

// Keeps the conditions that those before them do not imply, and turns their order round.
static ExprList sweep(Facts *no_facts, ExprList conditions) {
  Arena *arena = pool_arena(conditions.items[0]->pool);
  Facts *facts = facts_copy(no_facts);
  ExprList kept = {0}, turned = {0};
  EACH(condition, conditions) {
    bool is_small = (*condition)->depth <= DEEPEST_TESTED &&
                    (conditions.count < LONG_GUARD || expr_parts(*condition).count <= LARGEST_TESTED);
    if (is_small && prove(facts, *condition)) continue;
    PUSH(arena, &kept, *condition);
    if (is_small && (*condition)->depth <= DEEPEST_ASSUMED && is_about_sizes(*condition))
      facts_assume(facts, *condition);
  }
  for (int i = kept.count - 1; i >= 0; i--) PUSH(arena, &turned, kept.items[i]);
  return turned;
}

void shorten_guards(Program *program) {
  EACH(variant, program->plan->variants) {
    if (variant->when->op != OP_AND) continue;
    ExprList parts = {variant->when->args, variant->when->count, 0};
    for (int turn = 0; turn < 2 && parts.count; turn++) parts = sweep(program->no_facts, parts);
    if (parts.count) variant->when = parts.count == 1 ? parts.items[0] : expr_op(OP_AND, parts.count, parts.items);
  }
}
