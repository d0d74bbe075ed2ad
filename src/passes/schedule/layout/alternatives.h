// Gives each region guards of its own, where a fusion has so many unrelated sizes that variants would multiply.
//
//   p0 -= rate * g0;  p1 -= rate * g1;  ...      of N0, N1, ... elements
//
// Each region is scheduled once for each mode and each class of its own sizes, as a whole fusion otherwise is:
//
//   launch 1    p0 in vectors, if N0 % 4 == 0;  p1 in vectors, if N1 % 4 == 0;  ...
//   launch 2    p0 by elements, otherwise;      p1 by elements, otherwise;      ...
//
// The alternatives that are not chosen get no blocks, and a launch without blocks is skipped. So the code grows with
// the sum of the regions' cases, not with their product, and one odd tensor does not slow the others.
#pragma once

#include "passes/schedule/layout/region.h"

typedef VEC(Region *) RegionList;

bool has_many_unrelated_sizes(const Graph *graph);
// Schedules copies of the region, which is one of `regions` in all. Exactly one of them is chosen at any launch.
RegionList schedule_alternatives(Planner *planner, Region *blank, int regions);
