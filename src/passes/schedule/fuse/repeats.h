// Keeps an update in place right where its indices repeat: every read must see the old value.
//
//   state[ids] = f(state[ids])     with ids = [7, 2, 7]
//
// Slots 0 and 2 both read and write row 7, so one of them could read what the other wrote. There are three ways out,
// and the first that applies is taken:
//
//   few slots     Each block compares its index with the others. The first slot's blocks then run all slots with that
//                 index in turn, and only the last turn stores the row (index/slots.c). No launch is added.
//   wide rows     A launch first elects one slot for each row, `writer[ids[i]] = i`, and only that slot stores.
//   otherwise     The new values go through the workspace (`stage_sink`).
#pragma once

#include "passes/schedule/fuse/space.h"

// NULL unless two indices of the update's domain may have one target.
Repeats *find_repeats(Planner *planner, const Update *update);
// Whether the member, which reads what it overwrites, is safe from repeats. It may make the space take turns for that.
bool is_safe_from_repeats(Space *space, const Member *member);
// Has only one of the slots with each target store. False where that is done already, or would not pay.
bool elect_writers(Planner *planner, Sink *sink);
