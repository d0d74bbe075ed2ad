// Puts a sum in the same pass over its row as the reductions whose results its terms need.
#pragma once

#include "ir/graph.h"

void merge_dependent_sums(Graph *graph);
