// Skips the turns of a streamed reduction that a mask leaves nothing of, so that a masked row costs its length.
//
//   y = sum(where(arange(S) < length[:, None], x, 0), -1)
//
//   for (chunk ...) if (the chunk's first index < length) { load; add }
//
// Within a turn, runs.c masks each load off.
#pragma once

#include "passes/index/nests.h"

// At the top of the loop over chunks in which the tasks are.
void skip_masked_turns(Lowering *lowering, const TaskList *tasks);
