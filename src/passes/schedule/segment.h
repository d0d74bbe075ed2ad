// Cuts a fusion into groups of sinks that each make one region or library call, and orders them.
#pragma once

#include "passes/schedule/space.h"

typedef struct {
  VEC(Sink *) sinks;
  Space *space; // NULL for a library call
  BufferList reads;
  int level;          // groups of one level are independent, and need only those of lower levels
  const char *reason; // why it waits for the level before
} Group;

typedef VEC(Group) GroupList;

// By rising level. False where a group needs two versions of a tensor that share their memory.
bool segment(Planner *planner, GroupList *ordered);
