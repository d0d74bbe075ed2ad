// Turns masks into the bounds of a walk.
//
//   where((j <= i) & (i - j < 128), s, -inf)
//
// counts only for j from i - 127 to below i + 1. A tile of rows walks from the least such bound to the greatest, and
// between the greatest lower bound and the least upper one it needs no mask.
#pragma once

#include "passes/schedule/tiles/expansion.h"

// With the integers that are compared or turned into floats as indices, which the prover can reason about.
Expr *with_index_arithmetic(Expr *e);
// Whether it is a float on the host that is finite and above 0, or can be assumed to be.
bool is_positive_scale(Planner *planner, Expr *e);
// `logit` is the result where `visible` holds, and -inf elsewhere.
Expr *without_masks(Planner *planner, Expr *logit, Expr **visible);
// Fills in the program's spans, and its terms without their masks. Those must be final.
void bound_walk(Planner *planner, Facts *facts, TileProgram *program);
// Where some term counts, if that may not be one stretch of the walk; otherwise NULL.
Expr *scattered_mask(Planner *planner, Facts *facts, const TileProgram *program);
// The same terms' spans alone.
Span live_span(Planner *planner, Facts *facts, const TileProgram *program);
