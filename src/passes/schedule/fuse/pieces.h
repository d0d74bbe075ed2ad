// Gives the uneven pieces of a concatenation a sink each, where they have reductions of their own.
#pragma once

#include "passes/schedule/fuse/space.h"

// Cuts the space's one sink in two if that pays. It must then be planned again.
bool cut_between_pieces(Space *space);
