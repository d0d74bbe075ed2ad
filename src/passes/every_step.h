// What holds in every step of a loop of launch-time length, said without its counter.
#pragma once

#include "ir/graph.h"
#include "passes/facts.h"

// `facts`, and that the counter and those of the loops around it are in range. The counter may be NULL.
Facts *facts_in_step(const Graph *graph, Facts *facts, Expr *counter);
// A value that the index `e` exceeds in no step; NULL where none is found. It means nothing if a loop has no steps.
Expr *most_in_any_step(const Graph *graph, Facts *facts, Expr *e);
// Turns the graph's step requirements into ones that the launcher can test once.
void require_for_all_steps(Graph *graph, Facts *no_facts);
