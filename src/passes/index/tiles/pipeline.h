// Lowers a tile program.
#pragma once

#include "ir/tiles.h"
#include "passes/index/lowering.h"

void lower_tile_program(KernelBuilder *builder, const TileProgram *program, Block *into);
