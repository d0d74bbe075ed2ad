// Splits a reduction that would leave the GPU idle: many blocks leave partial states, and a later kernel merges them.
#pragma once

#include "passes/schedule/fuse/space.h"

// A reduction too long for the transposition that follows it, or whose block would store only scraps of cache lines.
Tensor *scatters_stores(Space *space);
// Splits one of the space's reductions if that pays, and gives its tensor; otherwise NULL. `saves_a_pass` says that
// reductions were cut off to make room for it.
Tensor *split_reduction(Space *space, bool saves_a_pass);
// Has `whole` be the merge of the states that so many parts leave in `buffers`, which it makes, one for each field.
// `partial` has the shape of one part: that of `whole`, and perhaps more axes to merge.
void add_merger(Planner *planner, Tensor *whole, const Tensor *partial, Expr *parts, Buffer **buffers);
