#include "passes/index/ranking.h"

#include <stdio.h>

#include "passes/index/combine.h"

enum { MOST_RANKED = 64 }; // elements in a thread

// The key in a round's element, which is that key plus a shift; or NULL.
static Expr *key_in(Expr *element, Expr **shift) {
  *shift = NULL;
  for (int side = 0; side < 2 && element->op == OP_ADD && element->count == 2; side++) {
    if (!is_ranking_key(element->args[side])) continue;
    *shift = element->args[1 - side];
    return element->args[side];
  }
  return is_ranking_key(element) ? element : NULL;
}

// What stands for the ranking that a round has advanced, in a scope's `held`.
static Expr *ranking_after(Expr *round) { return expr_unary(OP_BIT_NOT, round); }

// A round's shift is made of the result of the round before it, and of that one's shift.
static Expr *latest_round_in(Lowering *lowering, Expr *shift) {
  ExprList parts = expr_parts(shift);
  for (int i = parts.count - 1; i >= 0; i--) {
    Expr *part = parts.items[i];
    if (part->op == OP_REDUCE && map_get(&lowering->scope->held, ranking_after(part))) return part;
  }
  return NULL;
}

static void call_method(Lowering *lowering, const Held *ranking, const char *method, ExprList operands) {
  Stmt call = {
      .kind = STMT_CALL, .call = CALL_METHOD, .method = method, .target = held_element(lowering, ranking, NULL)};
  EACH(operand, operands) PUSH(lowering->arena, &call.operands, in_registers(lowering, *operand));
  emit(lowering, call);
}

#define OPERANDS(...) ((ExprList){(Expr *[]){__VA_ARGS__}, COUNT_OF(((Expr *[]){__VA_ARGS__})), 0})

static const Held *start_ranking(Lowering *lowering, Expr *reduce, Lanes lanes) {
  const Reduction *reduction = reduction_of(reduce);
  int written_out = reduce->count / reduction->arity, count = turns_of(lowering, reduction->over) * written_out;
  Expr *shift, *length = reduction->elements;
  if (count > MOST_RANKED || !prove(lowering->facts, expr_with_int(OP_LE, length, (int64_t)WARP * MOST_RANKED)))
    return NULL;
  for (int i = 1; i < reduce->count; i += reduction->arity)
    if (!key_in(reduce->args[i], &shift)) return NULL;
  Array array = {.node.name = "ranking", .kind = ARRAY_OBJECTS, .type = TYPE_I32};
  snprintf(array.object_type, sizeof array.object_type, "Ranking<%d>", count);
  const Held *ranking = declare_array(lowering, array, loops_in(lowering, reduce) & ~reduction->over);
  Scope *before = enter_loops(lowering, ranking->loops);
  call_method(lowering, ranking, "reset", OPERANDS(length));
  Scope *row = enter_loops(lowering, reduction->over);
  Expr *turn = constant(lowering, 0);
  for (VarSet rest = reduction->over; rest; rest &= rest - 1) {
    const Loop *loop = &lowering->loops[first_loop(rest)];
    turn = expr_add(expr_with_int(OP_MUL, turn, loop->extent), loop->variable);
  }
  for (int i = 0; i < written_out; i++) {
    Expr **element = reduce->args + (ptrdiff_t)i * reduction->arity;
    Expr *place = simplified(lowering, expr_with_int(OP_ADD, expr_with_int(OP_MUL, turn, written_out), i));
    call_method(lowering, ranking, "set", OPERANDS(place, element[0], element[1]));
  }
  lowering->scope = row;
  call_method(lowering, ranking, "rank_below_top", OPERANDS(lanes.stride, lanes.count));
  lowering->scope = before;
  return ranking;
}

bool emit_ranked_round(Lowering *lowering, Expr *reduce) {
  const Reduction *reduction = reduction_of(reduce);
  Expr *shift;
  Lanes lanes;
  if (reduction->kind != REDUCE_BLOCKING || reduction->combiner != COMBINE_MAX || !key_in(reduce->args[1], &shift) ||
      reduction->over & lowering->chunk_loops || !lanes_holding(lowering, reduce, &lanes))
    return false;
  Expr *previous = shift ? latest_round_in(lowering, shift) : NULL;
  if (shift && !previous) return false;
  const Held *ranking = NULL;
  if (previous) {
    ranking = map_get(&lowering->scope->held, ranking_after(previous));
    map_put(&lowering->scope->held, ranking_after(previous), NULL);
  } else {
    ExprList operands = {reduce->args, reduce->count, 0};
    if (survey_all(lowering, &operands).reductions.count || !(ranking = start_ranking(lowering, reduce, lanes)))
      return false;
  }
  const Held *winners = start_reduction(lowering, reduce).states;
  Scope *before = enter_loops(lowering, winners->loops);
  call_method(lowering, ranking, "next",
              OPERANDS(held_element(lowering, winners, NULL), shift ? shift : expr_integer(reduce->pool, TYPE_I64, 0),
                       lanes.stride, lanes.count));
  lowering->scope = before;
  map_put(&before->held, reduce, (void *)winners);
  map_put(&before->held, ranking_after(reduce), (void *)ranking);
  return true;
}
