// Gives bands their threads, registers and blocks.
#pragma once

#include "passes/schedule/layout/region.h"

enum { USUAL_THREADS = 256 };

// The least power of two from `least` to `most` that reaches `e`, or else `most`.
Expr *power_of_two_for(Planner *planner, Expr *e, int least, int most);
// `threads`, or a smaller power of two where the band is known to need no more.
int at_most_tiles(const Draft *draft, const Band *band, int threads);
Expr *divide_up(Planner *planner, Expr *a, Expr *b);
// Whether the band's length is known before the launch.
bool is_fixed(const Draft *draft, const Band *band);
// Takes as many blocks as the band's tiles need.
void spread(const Draft *draft, Band *band, Expr *threads, int repeat);
// Has `blocks` blocks walk the band, in a loop unless one turn is known to do.
void walk(const Draft *draft, Band *band, Expr *threads, int repeat, Expr *blocks);
// The registers that one tile of the major loads along these digits takes.
int registers_per_tile(const Draft *draft, VarSet along);
// Whether the elements along these digits are used after a reduction over them.
bool is_needed_again(const Draft *draft, VarSet row);
// The same, unless all that needs them again is a store that could be made in the reductions' own pass.
bool waits_for_a_reduction(const Draft *draft, VarSet row);
// Has a fixed number of blocks walk a band that partial reductions run along.
void walk_in_parts(Draft *draft, Band *band, Expr *threads, int repeat, Expr *blocks_per_sm);
// Groups the digits that a thread does not hold whole into bands, each with one thread so far.
void form_bands(Draft *draft);
