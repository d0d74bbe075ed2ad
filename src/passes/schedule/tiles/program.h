// Builds the tile program of a contraction in a chosen shape, and adds it to the plan.
#pragma once

#include "passes/schedule/tiles/shapes.h"

void add_tile_program(Planner *planner, const Map *needs, const Consumers *consumers, const Contraction *c,
                      const Choice *choice);
