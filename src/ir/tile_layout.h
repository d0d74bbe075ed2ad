// The layouts of a tile program's values.
#pragma once

#include "ir/tiles.h"

enum { AXIS_COLUMN, AXIS_ROW };

// The sums of mma.sync or wgmma, of which a lane has `run` = 2 neighbouring columns in each 8. Packed in pairs, they
// are also the left operand of the next product. With a longer run, it is the layout in which they are stored.
Layout *fragment_layout(Pool *pool, const TileShape *shape, int run);
// That of the scores, or of a left operand in registers: each warp has all of a step's columns.
TileShape shape_of_scores(const TileShape *shape);
// In bytes. Axis 0 runs along a line, and axis 1 counts the lines.
Layout *shared_tile_layout(Pool *pool, const SharedTile *tile);
// From one row of the sums to the vectors that are stored.
Conversion store_conversion(const TileShape *shape, const TileStore *store);
void print_tile_layouts(Text *out, const TileProgram *program);
