// Has one block run, in turn, all slots that have the same key. schedule/fuse/repeats.h says why.
//
//   repeats = any_in_block(key(other) == key(own) for each other slot)
//   if (repeats && an earlier slot has this key) return;
//   for (slot = own; slot < slots; slot = next) {
//     next = the next slot with this key, which is looked for only if `repeats`
//     the region, which overwrites its input only where next == slots
//   }
#pragma once

#include "passes/index/lowering.h"

void enter_slot_turns(Lowering *lowering);
// With `shares_memory`, threads pass values to each other, so a turn must wait for the one before.
void end_slot_turn(Lowering *lowering, bool shares_memory);
