// A few long running sums would leave the GPU idle, so they run in stretches, each from the total of those before it.
#pragma once

#include "passes/schedule/planner.h"

void split_long_scans(Planner *planner);
