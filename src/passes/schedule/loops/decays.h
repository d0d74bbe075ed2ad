// Makes the exponentials that only scale a state cheaper, since a state-space layer spends most of its time on them.
#pragma once

#include "ir/graph.h"

// Changes the tensors of a graph whose cycles are marked.
void speed_up_decays(const Graph *graph);
