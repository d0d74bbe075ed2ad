// Gives the buffers between launches their places in the workspace.
#pragma once

#include "passes/schedule/fuse/groups.h"

// A stretch of the workspace. A buffer takes over one whose earlier buffers are dead.
typedef struct {
  BufferList buffers;
  int last_level;
  Expr *pending; // NULL, or its bytes plus one, as a derived variable, while they depend on the parts of a split
} Slot;

typedef VEC(Slot) SlotList;

bool group_uses(const Group *group, const Buffer *buffer);

// Sets each buffer's address, and the variant's bytes.
SlotList lay_out_workspace(Planner *planner, const GroupList *groups);
// Once the regions are laid out, and the parts of each split are known.
void finish_workspace(Planner *planner, const SlotList *slots);
