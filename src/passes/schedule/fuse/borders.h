// Gives the borders of a stencil sinks of their own. What is left, the interior, never meets an edge.
//
//   c = f(x);  y = c + cat([c[1:], c[-1:]])
//
// At the edge `y[i]` needs `c[H - 1]`, and elsewhere `c[i + 1]`. A kernel for both computes both, and a second stencil
// multiplies the cases. In the interior only the second is left, which is also a neighbour's own `c[i]`.
#pragma once

#include "passes/schedule/fuse/space.h"

// Cuts the space's one sink into its interior and its borders if that pays. It must then be planned again.
bool cut_off_borders(Space *space);
