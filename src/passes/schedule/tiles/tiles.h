// Plans every matrix product: as a tile program, as a library call, or as a plain reduction.
#pragma once

#include "passes/schedule/planner.h"

// Once the outputs have their sinks.
void plan_products(Planner *planner);
