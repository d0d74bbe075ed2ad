// Cuts a fusion into groups of sinks that each make one region or library call, and orders them.
#pragma once

#include "passes/schedule/fuse/groups.h"

// By rising level. False where a group needs two versions of a tensor that share their memory.
bool segment(Planner *planner, GroupList *ordered);
