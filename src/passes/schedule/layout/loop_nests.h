// One reduction may have a result for each element of another, as a column's mean has within a row's sum. That works
// while a block holds either axis in registers, but not always where it loops along both.
#pragma once

#include "passes/schedule/planner.h"

// Whether a reduction is needed inside a loop that it has to run itself.
bool reenters_a_loop(Planner *planner, const Region *region);
