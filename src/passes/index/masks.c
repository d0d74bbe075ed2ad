#include "passes/index/masks.h"

#include <math.h>

static bool is_identity(Combiner combiner, const Expr *e) {
  if (!expr_is_const(e)) return false;
  if (!type_is_float(e->type)) return combiner == COMBINE_SUM && !e->integer;
  if (combiner == COMBINE_MAX || combiner == COMBINE_SOFTMAX) return e->real == -INFINITY;
  return combiner == COMBINE_MIN ? e->real == INFINITY : combiner == COMBINE_SUM && e->real == 0;
}

// What holds wherever the term changes its reduction.
static Expr *support_of(Combiner combiner, Expr *term) {
  for (int side = 1; side <= 2 && term->op == OP_SELECT; side++) {
    if (!is_identity(combiner, term->args[side])) continue;
    Expr *kept = side == 2 ? term->args[0] : expr_unary(OP_NOT, term->args[0]);
    return expr_and(kept, support_of(combiner, term->args[3 - side]));
  }
  return expr_bool(term->pool, true);
}

// Threads that skip a turn would miss a barrier or a shuffle in it.
static bool threads_meet(Lowering *lowering, const TaskList *tasks) {
  ExprList roots = roots_of(lowering, tasks), parts = expr_parts_of(&roots);
  EACH(part, parts) {
    if ((*part)->op == OP_REDUCE && !find_held(lowering, first_field(*part))) return true;
  }
  return lowering->shuffles || lowering->region->rows_ahead;
}

void skip_masked_turns(Lowering *lowering, const TaskList *tasks) {
  if (threads_meet(lowering, tasks)) return;
  ExprList supports = {0};
  EACH(task, *tasks) {
    if (!task->reduce || reduction_of(task->reduce)->merges) return;
    const Reduction *reduction = reduction_of(task->reduce);
    for (int i = 0; i < task->reduce->count; i += reduction->arity) {
      Expr *support = simplified(lowering, support_of(reduction->combiner, task->reduce->args[i + 1]));
      ExprList parts = operands_of(OP_AND, for_some(lowering, support, ~lowering->scope->open)), known = {0};
      EACH(part, parts) {
        if (is_in_registers(lowering, *part)) PUSH(lowering->arena, &known, *part);
      }
      if (!known.count) return;
      expr_list_add_once(&supports, joined(lowering->pool, OP_AND, &known));
    }
  }
  enter_if(lowering, simplified(lowering, joined(lowering->pool, OP_OR, &supports)));
}
