// Prints a graph, for `--dump-after`.
#pragma once

#include "ir/graph.h"
#include "support/text.h"

// One line per requirement, tensor and output. A large subexpression that is used twice gets a line and a name.
void print_graph(Text *text, const Graph *graph);
