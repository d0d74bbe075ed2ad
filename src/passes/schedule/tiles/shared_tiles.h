// Gives operands their tiles in shared memory, chooses how each is filled, and lays them out in rings.
#pragma once

#include "passes/schedule/tiles/expansion.h"

typedef struct {
  Planner *planner;
  TileProgram *program;
  Facts *facts; // inside the walk
} TileBuilder;

// The tile that holds an operand, whose axes are `side` and `depth`. Equal operands share one.
SharedTile *operand_tile(const TileBuilder *b, Expr *value, Type storage, const TileAxis *side, const TileAxis *depth,
                         RingKind ring);
// `e`, over the rows and the walk, with each load that takes a box of stored elements reading a copy of that instead.
Expr *with_staged_loads(const TileBuilder *b, Expr *e, RingKind ring);
// Once the program has its tiles and its spans. Gives the bytes of shared memory.
int lay_out_tiles(const TileBuilder *b);
