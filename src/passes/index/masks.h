// Keeps a reduction to the elements that its masks leave, so that a masked row costs its length.
//
//   y = sum(where(arange(S) < length[:, None], x, 0), -1)
//
//   for (chunk = 0; chunk < min(chunks, the first chunk at or past length); chunk++) { load; add }
//
// A mask that is no such bound becomes a test in each turn. Within a turn, runs.c masks each load off, and nests.c
// skips the vectors that are masked whole.
#pragma once

#include "passes/index/nests.h"

// What holds wherever an element, which starts at `operands`, changes its reduction.
Expr *support_of_element(Lowering *lowering, const Reduction *reduction, Expr **operands);
// At the top of the loop over chunks in which the tasks are.
void skip_masked_turns(Lowering *lowering, const TaskList *tasks);
