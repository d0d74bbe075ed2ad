// Chooses fused multiply-adds, fast divisions and fast powers, once and on the graph, so that a value has the same bits
// wherever it is inlined.
#pragma once

#include "ir/graph.h"

void choose_instructions(Graph *graph);
