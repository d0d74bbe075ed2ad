#include "passes/index/slots.h"

#include "passes/index/loads.h"

enum { KEYS_IN_FLIGHT = 4 };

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
static Expr *enter_equal_slots(Lowering *lowering, Expr *key, Expr *start, Expr *stop) {
  Expr *other = slot_variable(lowering, "other");
  enter_loop(lowering, other, start, stop, constant(lowering, 1), NULL);
  enter_if(lowering, expr_equal(key_of(lowering, other), key));
  return other;
}

// Whether another slot has the key. Every block waits for this, so each thread has several keys on their way at once.
static Expr *find_repeat(Lowering *lowering, Expr *key) {
  Expr *slots = lowering->region->slot->extent, *threads = lowering->region->threads;
  Expr *repeats = declare_scalar(lowering, "repeats", expr_bool(lowering->pool, false));
  Expr *first = slot_variable(lowering, "other"), *last = expr_with_int(OP_SUB, slots, 1), *found = repeats;
  Expr *step = simplified(lowering, expr_with_int(OP_MUL, threads, KEYS_IN_FLIGHT));
  Scope *outside = enter_loop(lowering, first, lowering->builder->thread, slots, step, NULL);
  for (int i = 0; i < KEYS_IN_FLIGHT; i++) {
    Expr *other = simplified(lowering, expr_min(expr_add(first, expr_with_int(OP_MUL, threads, i)), last));
    Expr *is_other = simplified(lowering, expr_binary(OP_NE, other, lowering->turns.own));
    found = expr_or(found, expr_and(expr_equal(key_of(lowering, other), key), is_other));
    if (other == simplified(lowering, last)) break;
  }
  emit_assignment(lowering, repeats, expr_and(found, simplified(lowering, expr_at_most(constant(lowering, 0), key))));
  lowering->scope = outside;
  emit_call(lowering, CALL_ANY_IN_BLOCK, repeats, NULL);
  return repeats;
}

void enter_slot_turns(Lowering *lowering) {
  SlotTurns *turns = &lowering->turns;
  Scope *outside = lowering->scope;
  Expr *slots = lowering->region->slot->extent, *key = key_of(lowering, turns->own);
  turns->repeats = find_repeat(lowering, key);
  enter_if(lowering, turns->repeats);
  enter_equal_slots(lowering, key, constant(lowering, 0), turns->own);
  emit(lowering, (Stmt){.kind = STMT_RETURN});
  lowering->scope = outside;

  enter_loop(lowering, turns->slot, turns->own, slots, NULL,
             "Slots with one index take turns, and the last one stores.");
  Scope *turn = lowering->scope;
  Expr *next = declare_scalar(lowering, "next_slot", expr_convert(slots, TYPE_I32));
  turns->next = expr_convert(next, TYPE_INDEX);
  enter_if(lowering, turns->repeats);
  Expr *other = enter_equal_slots(lowering, key, expr_with_int(OP_ADD, turns->slot, 1), turns->next);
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
