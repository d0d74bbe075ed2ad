// Orders the sinks that each write a part of one buffer.
#pragma once

#include "passes/schedule/fuse/sinks.h"

// Adds a sink that overwrites what `before`, if any, and its predecessors wrote, and gives the buffer's last sink.
// Slices that cannot overlap take the same turn, and equal ones that lie evenly spaced become one sink.
Sink *add_update(Planner *planner, Sink sink, Sink *before);
// Where a chain of assignments writes, over the tensor's axes, if it is better to write the whole tensor under that
// mask: they nearly fill it, but their rows are too ragged for vectors. Otherwise NULL.
Expr *dense_mask(Planner *planner, const Tensor *updated);
// Whether the sink writes no element that these indices can name.
bool misses(Planner *planner, Facts *facts, const Sink *sink, Expr *const *indices);
