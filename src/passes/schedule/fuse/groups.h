// Joins sinks that read the same data into groups, and orders the groups by what they need of each other.
#pragma once

#include "passes/schedule/fuse/space.h"

typedef struct {
  VEC(Sink *) sinks;
  Space *space; // NULL for a library call or a task
  BufferList reads;
  int level;          // groups of one level are independent, and need only those of lower levels
  const char *reason; // why it waits for the level before
} Group;

typedef VEC(Group) GroupList;

// The largest first: the others take their digits from it, and make do with its cuts.
void sort_by_work(Planner *planner);
// Of the sinks that an output needs, each of which has been planned alone.
GroupList form_groups(Planner *planner);
// Appends them by rising level. False where they form a cycle.
bool order_groups(Planner *planner, GroupList *groups, GroupList *ordered);
// Outputs that overwrite each other's inputs cannot be ordered, until one of them goes through the workspace.
bool break_cycle(Planner *planner, const GroupList *groups);
void print_groups(Text *out, const GroupList *groups);
