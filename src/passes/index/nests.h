// Emits the unrolled loops in which a thread computes its tile.
#pragma once

#include "passes/index/loads.h"

// One of: a run to store, an assignment to registers, or elements to add to a reduction.
typedef struct {
  const Run *run;
  const Write *write;
  Expr *reduce;
  const Held *states;
  VarSet loops;
} Task;

typedef VEC(Task) TaskList;

// Everything that the tasks compute or test.
ExprList roots_of(Lowering *lowering, const TaskList *tasks);
// Whether a mask can be tested here: it is short, and its loads have been made.
bool is_in_registers(Lowering *lowering, const Expr *e);
// All loops over chunks are open, and all reductions that the tasks need are done.
void emit_nests(Lowering *lowering, const TaskList *tasks);
