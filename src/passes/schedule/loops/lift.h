// Turns loops into recurrences, which a kernel can run from the first step to the last.
#pragma once

#include "passes/schedule/planner.h"

// Leaves the loops whose counters are in `repeated`, and those that cannot be lifted.
const Graph *lift_loops(const Graph *graph, Facts *facts, const ExprList *repeated);
