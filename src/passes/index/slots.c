#include "passes/index/slots.h"

#include "passes/index/loads.h"

static Expr *declare_scalar(Lowering *lowering, const char *name, Expr *value) {
  Array scalar = {.node.name = name, .kind = ARRAY_VALUES, .type = value->type};
  Expr *element = whole_array(lowering, declare_array(lowering, scalar, 0)->array);
  emit_assignment(lowering, element, value);
  return element;
}

// The key of a slot, loaded in the current scope.
static Expr *key_of(Lowering *lowering, Expr *slot) {
  ExprList roots = {0};
  PUSH(lowering->arena, &roots, lower_at_slot(lowering, lowering->region->slot_key, slot));
  gather_loads(lowering, &roots);
  emit_loads(lowering, &roots, false);
  return roots.items[0];
}

static Scope *enter_loop(Lowering *lowering, Expr *variable, Expr *start, Expr *stop, Expr *step, const char *comment) {
  Scope *before = lowering->scope;
  Stmt loop = {.kind = STMT_FOR, .target = variable, .body = NEW(lowering->arena, Block), .comment = comment};
  PUSH(lowering->arena, &loop.operands, start);
  PUSH(lowering->arena, &loop.operands, stop);
  if (step) PUSH(lowering->arena, &loop.operands, step);
  emit(lowering, loop);
  enter_block(lowering, loop.body);
  return before;
}

// Enters what runs for each slot in a range that has the key, and gives that slot.
static Expr *enter_equal_slots(Lowering *lowering, Expr *key, Expr *start, Expr *stop, Expr *step) {
  Expr *other = slot_variable(lowering, "other");
  enter_loop(lowering, other, start, stop, step, NULL);
  enter_if(lowering, expr_equal(key_of(lowering, other), key));
  return other;
}

void enter_slot_turns(Lowering *lowering) {
  SlotTurns *turns = &lowering->turns;
  Scope *outside = lowering->scope;
  Expr *slots = lowering->region->slot->extent, *zero = constant(lowering, 0), *one = constant(lowering, 1);
  Expr *key = key_of(lowering, turns->own);
  turns->repeats = declare_scalar(lowering, "repeats", expr_bool(lowering->pool, false));
  Expr *other = enter_equal_slots(lowering, key, lowering->builder->thread, slots, lowering->region->threads);
  Expr *is_in_range = simplified(lowering, expr_at_most(zero, key));
  enter_if(lowering, expr_and(expr_binary(OP_NE, other, turns->own), is_in_range));
  emit_assignment(lowering, turns->repeats, expr_bool(lowering->pool, true));
  lowering->scope = outside;
  emit_call(lowering, CALL_ANY_IN_BLOCK, turns->repeats, NULL);
  enter_if(lowering, turns->repeats);
  enter_equal_slots(lowering, key, zero, turns->own, one);
  emit(lowering, (Stmt){.kind = STMT_RETURN});
  lowering->scope = outside;

  enter_loop(lowering, turns->slot, turns->own, slots, NULL,
             "Slots with one index take turns, and the last one stores.");
  Scope *turn = lowering->scope;
  Expr *next = declare_scalar(lowering, "next_slot", expr_convert(slots, TYPE_I32));
  turns->next = expr_convert(next, TYPE_INDEX);
  enter_if(lowering, turns->repeats);
  other = enter_equal_slots(lowering, key, expr_add(turns->slot, one), turns->next, one);
  emit_assignment(lowering, next, expr_convert(other, TYPE_I32));
  lowering->scope = turn;
}

void end_slot_turn(Lowering *lowering, bool shares_memory) {
  Scope *turn = lowering->scope;
  if (shares_memory) {
    enter_if(lowering, lowering->turns.repeats);
    emit_call(lowering, CALL_BARRIER, NULL, NULL);
    lowering->scope = turn;
  }
  emit_assignment(lowering, lowering->turns.slot, lowering->turns.next);
}
