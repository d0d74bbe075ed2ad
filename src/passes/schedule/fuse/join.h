// Adds a sink to a space, so that what they both read is read once.
#pragma once

#include "passes/schedule/fuse/space.h"

// A new space with all of the members, or NULL when they have no common digits or no schedule would suit them.
Space *joined_space(const Space *space, Sink *sink);
// Column sums ride along with a row's reduction only while the row, and a sum per column, fit in registers. Gives
// the row's reduction where they do not, and otherwise NULL.
Tensor *blocks_column_sums(Space *space);
