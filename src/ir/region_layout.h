// The layouts of a region's values.
//
// Axis b counts the tiles of band b: first by threads, then by a thread's repeats, the blocks and the steps of a loop.
// After the bands, each digit with a tile has an axis for the places in that tile, which are all registers.
#pragma once

#include "ir/schedule.h"

// The one in which it computes.
Layout *region_layout(const Region *region);
// The same tile of a block, for accesses that run along the second band. The first `lanes` threads go along that, and
// where threads have tiles, the first registers go along `fastest`.
Layout *transposed_layout(const Region *region, int lanes, const Digit *fastest);
// From the region's layout to the one in which a butterfly's digit has its other value.
Conversion butterfly_conversion(const Region *region, const Digit *digit);
// Each thread has `vectors` side by side, and its warp stores them so that each instruction fills whole sectors.
Conversion coalescing_conversion(const Region *region, int vectors, Type storage);
// Between a layout of rows that lie back to back in memory, and the vectors in which a block's threads move them.
Conversion staging_conversion(const Layout *rows, int threads, TileSize tile, bool is_store);

// The plan for this access, or NULL where it has the region's layout. A NULL buffer asks for that of coalescing.
const Conversion *conversion_of(const Region *region, const Buffer *buffer, const Expr *offset, bool is_store);
void print_region_layouts(Text *out, const Region *region);
