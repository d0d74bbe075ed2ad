// For masks that are no stretch of the walk, such as documents, neighbourhoods or a tensor of booleans: a table that
// says of each tile of scores whether the mask empties it, or leaves it whole. Small kernels fill it first.
//
//   document[row] == document[walk]
//
// may hold only where the ranges of `document` over the tile's rows and over its step meet. So a mask that compares
// something of the row with something of the walk costs time in proportion to the length, not to its square.
#pragma once

#include "passes/schedule/tiles/expansion.h"

// A read of the table at the program's batch, tile of rows and step 0; NULL where it could tell nothing.
Expr *add_live_table(Planner *planner, const TileProgram *program, Expr *condition, Location location);
