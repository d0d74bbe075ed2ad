// Moves a finished plan out of the memory that planning used, which is many times as large and can then be freed.
#pragma once

#include "ir/plan.h"

// Copies into the pool's arena whatever the plan has in `scratch`. The copy's graph has a signature, but no tensors.
Plan *copy_plan(const Plan *old, const Arena *scratch);
