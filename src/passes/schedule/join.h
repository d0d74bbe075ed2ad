// Adds a sink to a space, so that what they both read is read once.
#pragma once

#include "passes/schedule/space.h"

// A new space with all of the members, or NULL when they have no common digits or no schedule would suit them.
Space *joined_space(const Space *space, Sink *sink);
