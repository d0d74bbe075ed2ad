// Decides what can be loaded or reduced in the current scope, and emits the loads.
#pragma once

#include "passes/index/runs.h"

// What stands between some expressions and being computed in the current scope.
typedef struct {
  Lowering *lowering;
  ExprList loads;      // ready, and not yet emitted
  ExprList reductions; // likewise
  ExprList scans;      // not yet emitted, and waiting for a loop
} Survey;

Survey survey_all(Lowering *lowering, const ExprList *roots);
// Whether those of the loops that walk chunks are open.
bool can_be_here(Lowering *lowering, VarSet loops);
// Loads what is missing and ready. With `only_major`, a small operand that differs by tile waits for its turn.
void emit_loads(Lowering *lowering, const ExprList *roots, bool only_major);
// Asks L2 for later rows, once this turn's own loads are under way.
void prefetch_rows(Lowering *lowering, const ExprList *roots);
