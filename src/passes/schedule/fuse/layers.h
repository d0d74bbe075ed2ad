// Where a region touches only one layer of a stacked tensor, as `weights[7]`, the kernel gets a pointer to that layer.
// The kernels of all layers are then the same, and are emitted once.
#pragma once

#include "passes/schedule/fuse/space.h"

// Notes an access at this index of the buffer's first dimension.
void note_layer(Space *space, const Buffer *buffer, Expr *const *indices);
// Makes the region's stores use those pointers, and fills in `replacements` to do the same for its loads.
void point_at_layers(Space *space, Region *region, Map *replacements);
// For a task's loads: the layer at this index of a parameter, or NULL.
Buffer *layer_holding(Planner *planner, const Buffer *buffer, Expr *index);
