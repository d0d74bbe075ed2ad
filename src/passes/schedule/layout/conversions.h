// Gives a layout of their own to the accesses that the region's does not suit, and plans the conversions.
#pragma once

#include "passes/schedule/layout/region.h"

// The accesses at these offsets run along the second band, with `lanes` threads side by side. A block's tile is at most
// `width` wide.
void convert_transposed(Draft *draft, const ExprList *offsets, int lanes, int width);
// False if a butterfly reaches beyond a thread and its warp.
bool convert_butterflies(Draft *draft);
// The rest, once the region's threads are counted.
void convert_accesses(Draft *draft);
