// Turns a variant's groups into launches, and lays out its workspace.
#pragma once

#include "passes/schedule/segment.h"

void add_launches(Planner *planner, const GroupList *groups);
