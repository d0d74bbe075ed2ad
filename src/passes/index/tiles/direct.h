#pragma once

#include "passes/index/tiles/writer.h"

// Writes the whole kernel of a tile program whose operands go straight to registers.
void lower_directly(TileWriter *w);
