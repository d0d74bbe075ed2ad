// Decides whether neighbours along an axis are neighbours in memory, and aligned, so that one access moves them.
#pragma once

#include "passes/schedule/tiles/expansion.h"

// A misaligned operand must be copied element by element, so the variant for odd sizes still assumes that none is.
typedef enum { ALIGNMENT_OPTIONAL, ALIGNMENT_VITAL } Alignment;

// Whether, from each multiple of `width` along the axis, that many elements lie side by side at an aligned address, and
// the condition is the same for them all. It assumes what that takes of the sizes and the address, if the mode allows.
bool moves_in_runs(Planner *planner, const Buffer *buffer, Expr *offset, Expr *condition, const TileAxis *axis,
                   int width, Alignment alignment);
// Whether they could, at some sizes and addresses. It assumes nothing.
bool could_move_in_runs(Planner *planner, Expr *offset, Expr *condition, Expr *axis, int width);
// `e` with each load marked that can take `width` neighbours along the axis at once.
Expr *with_wide_loads(Planner *planner, Expr *e, const TileAxis *axis, int width, Alignment alignment);
// Whether the same holds of a value and a buffer's address, which must be multiples of `width` elements.
bool assume_aligned(Planner *planner, const Buffer *buffer, const ExprList *values, int width, Alignment alignment);
