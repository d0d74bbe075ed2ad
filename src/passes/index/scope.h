// Appends statements, and remembers what each enclosing block has loaded and reduced.
#pragma once

#include "passes/index/writer.h"

typedef struct Held Held;

// Shared memory that warps hand their states through, and the last exchange that did.
typedef struct {
  const Held *held;
  bool spans_cluster;
  int exchange;
} Slots;

struct Scope {
  Scope *outer;
  Block *block;
  VarSet open;    // the loops around it
  ExprList holds; // the conditions around it
  Facts *facts;   // NULL, or the region's with those of them that order indices
  Map held;       // Run, or first field of an OP_REDUCE -> Held
  Map translated;
  VEC(Slots) slots;
  int exchanges[2]; // so far, within the block and across the cluster
};

// An array with one element, or vector, for each value of some unrolled loops.
struct Held {
  Array *array;
  VarSet loops;
  VarSet in_step;   // of these, the loops along which deviations share a count
  Expr *row;        // NULL, or an index before those of the loops
  Expr **loaded_if; // NULL, or for each place of a run that was loaded once: its mask, or NULL for never
};

// Writes into the current scope.
static inline Writer writer_of(const Lowering *lowering) {
  return (Writer){lowering->builder, lowering->facts, lowering->scope->block};
}
void emit(Lowering *lowering, Stmt statement);
// The operands end with NULL.
void emit_call(Lowering *lowering, Call call, Expr *target, ...);
void emit_assignment(Lowering *lowering, Expr *element, Expr *value);
void enter_block(Lowering *lowering, Block *block);
// Each of these enters some scopes, and gives the one to go back to.
Scope *enter_loops(Lowering *lowering, VarSet loops);
Scope *enter_if(Lowering *lowering, Expr *condition);
bool already_holds(const Scope *scope, const Expr *condition);
// Straight after an `if`.
Scope *enter_else(Lowering *lowering);

// Declares it, with a dimension for each of the loops that is not open, before any that it has already.
Held *declare_array(Lowering *lowering, Array array, VarSet loops);
// Says that the elements of an array that is declared further out are not those that they were before this block, so
// that nothing made of them may leave it. It is a declaration with a target, which `bind_values` takes out again.
void mark_changing(Lowering *lowering, Array *array);
// Its element for the current values of its loops, with `last` as one more index unless that is NULL.
Expr *held_element(Lowering *lowering, const Held *held, Expr *last);
// The deviations whose count the current ones go by; NULL when that is their own.
Expr *counting_state(Lowering *lowering, const Held *deviations);
Expr *whole_array(Lowering *lowering, Array *array);
int turns_of(const Lowering *lowering, VarSet loops);
const Held *find_held(const Lowering *lowering, const void *key);
// `e` with loads and reductions, which must have been emitted, replaced by the arrays that hold them.
Expr *in_registers(Lowering *lowering, Expr *e);
