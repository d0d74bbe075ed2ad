// Operands that go from memory straight to a thread's registers.
#pragma once

#include "passes/schedule/tiles/expansion.h"

// The operand over a run of so many elements along the depth, which that must divide. An operand that still reads
// tensors gets the loads that aligned pointers would allow. One that loads buffers gets those of this variant.
DirectOperand *direct_operand(Planner *planner, Facts *facts, Expr *operand, Counter depth, int run);
// The variable of those expressions that says which run they are of.
static inline Expr *run_number(const Planner *planner) { return index_variable(planner, ROLE_LOCAL, 0); }
