// Plans one variant of a fusion that has loops of launch-time length.
#pragma once

#include "passes/schedule/planner.h"

// `plan` adds the launches of a planner's graph, which has no loops left but recurrences. False where it fails.
// `repeated` has the counters of the loops that are known not to fit in a kernel.
bool plan_loops(Planner *planner, const ExprList *repeated, bool (*plan)(Planner *planner));
