// Chooses fused multiply-adds and fast divisions, once and on the graph, so that a value has the same bits wherever
// it is inlined.
#pragma once

#include "ir/graph.h"

void choose_instructions(Graph *graph);
