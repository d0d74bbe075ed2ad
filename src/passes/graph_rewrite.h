// Rewrites every expression of a graph under the facts that hold where it is used.
#pragma once

#include "ir/graph.h"
#include "passes/simplify.h"

// A new graph, in which equal tensors are one and each tensor is needed by an output. The requirements are kept as they
// are, and `facts` must hold wherever the graph runs.
Graph *rewrite_graph(const Graph *graph, Facts *facts, Stage stage);
// The same, with some tensors replaced: `given` maps each to one that is defined in terms of the graph's.
Graph *rewrite_with(const Graph *graph, Facts *facts, Stage stage, const Map *given);
// `facts`, and that each of the first `rank` axes lies within its extent.
Facts *facts_within(Facts *facts, int rank, Expr *const *extents);
