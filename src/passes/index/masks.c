#include "passes/index/masks.h"

#include <math.h>

static bool is_identity(Combiner combiner, const Expr *e) {
  if (!expr_is_const(e)) return false;
  if (!type_is_float(e->type)) return combiner == COMBINE_SUM && !e->integer;
  if (combiner == COMBINE_MAX) return e->real == -INFINITY;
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

// Where a weight is 0, a deviation or an operand may still make its term NaN.
static Expr *support_of_field(const OnlineState *state, const OnlineField *field, Expr **operands) {
  Pool *pool = operands[0]->pool;
  if (field->kind == FIELD_CENTRE) return expr_bool(pool, false);
  if (follows_maximum(field))
    return support_of(field->kind == FIELD_PEAK ? COMBINE_MAX : COMBINE_SUM, operands[field->operand]);
  const OnlineField *weight = field->weights[0] == NO_FIELD ? NULL : &state->fields[field->weights[0]];
  bool is_plain = field->operand == NO_OPERAND && field->deviations[0] == NO_FIELD && field->weights[1] == NO_FIELD;
  if (field->mask == NO_OPERAND)
    return weight && (is_plain || field->skips_weightless) ? support_of_field(state, weight, operands)
                                                           : expr_bool(pool, true);
  Expr *mask = operands[field->mask];
  return field->operand == NO_OPERAND ? mask : expr_or(mask, support_of(COMBINE_SUM, operands[field->operand]));
}

Expr *support_of_element(Lowering *lowering, const Reduction *reduction, Expr **operands) {
  const OnlineState *state = online_state(reduction->combiner);
  if (reduction->merges) return expr_bool(lowering->pool, true);
  Expr *support = state ? expr_bool(lowering->pool, false) : support_of(reduction->combiner, operands[0]);
  for (int i = 0; state && i < state->count; i++)
    support = expr_or(support, support_of_field(state, &state->fields[i], operands));
  return simplified(lowering, support);
}

// `e` with the definitions that hide the loop's variable written out.
static Expr *with_loop_visible(Lowering *lowering, Expr *e, const Expr *variable) {
  Map values = {.arena = lowering->arena};
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    const Definition *definition = map_get(&lowering->builder->definitions, *part);
    if (definition && loops_in(lowering, *part) & bit_of(variable))
      map_put(&values, *part, with_loop_visible(lowering, definition->value, variable));
  }
  return simplified(lowering, expr_substitute(e, &values));
}

// Makes `slope * chunk + rest < 0` a bound of the loop. False if the condition is no such one.
static bool bound_loop(Lowering *lowering, Stmt *loop, Expr *condition) {
  if ((condition->op != OP_LT && condition->op != OP_LE) || condition->args[0]->type != TYPE_INDEX) return false;
  Expr *excess = expr_with_int(OP_SUB, expr_sub(condition->args[0], condition->args[1]), condition->op == OP_LE);
  excess = with_loop_visible(lowering, excess, loop->target);
  Expr *slope = coefficient_of(lowering->facts, &lowering->loop_use, excess, loop->target),
       **operands = loop->operands.items;
  if (!slope || !expr_is_const(slope) || !slope->integer || loop->operands.count < 3) return false;
  Expr *rest = with_value(lowering->facts, excess, loop->target, constant(lowering, 0));
  if (slope->integer < 0 && !expr_is(operands[2], 1)) return false;
  Expr *edge = slope->integer > 0 ? expr_unary(OP_NEG, expr_div(rest, slope))
                                  : expr_with_int(OP_ADD, expr_with_int(OP_FLOOR_DIV, rest, -slope->integer), 1);
  edge = in_registers(lowering, simplified(lowering, edge));
  Expr *stop = lowering->loops[loop->target->var->dimension].stop;
  if (slope->integer > 0)
    operands[1] = expr_min(operands[1], expr_max(edge, constant(lowering, 0)));
  else
    operands[0] = expr_max(operands[0], expr_min(edge, stop));
  return true;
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
      Expr *support = support_of_element(lowering, reduction, task->reduce->args + i + 1);
      ExprList parts = operands_of(OP_AND, for_some(lowering, support, ~lowering->scope->open)), known = {0};
      EACH(part, parts) {
        if (is_in_registers(lowering, *part)) PUSH(lowering->arena, &known, *part);
      }
      if (!known.count) return;
      expr_list_add_once(&supports, joined(lowering->pool, OP_AND, &known));
    }
  }
  const Block *outside = lowering->scope->outer->block;
  Stmt *loop = &outside->statements.items[outside->statements.count - 1];
  ExprList parts = operands_of(OP_AND, simplified(lowering, joined(lowering->pool, OP_OR, &supports))), tests = {0};
  EACH(part, parts) {
    PUSH(lowering->arena, bound_loop(lowering, loop, *part) ? &lowering->scope->holds : &tests, *part);
  }
  enter_if(lowering, joined(lowering->pool, OP_AND, &tests));
}
