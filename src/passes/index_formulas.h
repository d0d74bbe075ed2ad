// Writes an integer tensor that holds no data into the subscript or mask that uses it, so that its range can be proved.
//
//   starts = arange(F)[:, None] * 160;  frames = wave[starts + arange(400)]
//
// becomes the view `wave[160 * i0 + i1]`, with no test for a negative index or one out of range. Likewise
// `arange(S) < length[:, None]` becomes a comparison of indices, which can mask loads and skip turns of a loop.
#pragma once

#include "ir/graph.h"

// `formulas` is a memo for one graph.
Expr *with_index_formulas(Expr *e, Map *formulas);
