// Reductions cross when one has a result for each element of another, as a column's mean has within a row's sum.
// That works while a block holds either axis in registers, but not always where it loops along both.
#pragma once

#include "passes/schedule/space.h"

// Whether a reduction is needed inside a loop that it has to run itself.
bool reenters_a_loop(Planner *planner, const Region *region);
// While the planner `is_second_try`: a reduction whose result varies along another's digits. Otherwise NULL.
// With `only_inlined`, it is one that the fusion is not cut at yet.
Tensor *crossing_reduction(const Space *space, bool only_inlined);
