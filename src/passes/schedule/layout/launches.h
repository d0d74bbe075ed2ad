// Turns a variant's groups into launches, and lays out its workspace.
#pragma once

#include "passes/schedule/fuse/segment.h"

// False when a region's loops cannot nest.
bool add_launches(Planner *planner, const GroupList *groups);
