// `index_add` without atomics: the first of the slices that share a target adds them all, in order.
#pragma once

#include "passes/schedule/fuse/sinks.h"

// Turns the sink that would write the update's addends into one that writes the totals.
void add_in_order(Planner *planner, const Tensor *updated, Sink *sink);
