// What a chain of products reads many times is computed ahead, into tables that suit its tiles.
#pragma once

#include "passes/schedule/tiles/expansion.h"

// Stores `tensor`, with an axis for each of `outer`, and reads it at their variables. `inner` are what it reduces.
Expr *tabulated(Planner *planner, Tensor tensor, const CounterList *outer, const CounterList *inner,
                const char *reason);
// Those of `counters` that `e` mentions.
CounterList counters_in(Planner *planner, const CounterList *counters, Expr *e);
// Whether it depends on a score or on a row's state.
bool has_scores(Expr *e);
// Puts tables in place of what is costly or badly laid out in these terms, which still read tensors.
void replace_by_tables(Planner *planner, const TileProgram *program, Facts *facts, Expr ***terms, int count,
                       Location location);
