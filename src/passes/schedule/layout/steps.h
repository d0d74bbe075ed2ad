// What a region with step digits asks of its layout.
#pragma once

#include "passes/schedule/layout/region.h"

// Whether its threads hold all of its states at once, as they must from one step to the next, and all of a step's
// results.
bool holds_its_states(const Region *region);
