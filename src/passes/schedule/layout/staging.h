// Short rows are never aligned, but a block's rows together are. So they go through shared memory as one stretch, in
// whole vectors, and threads take them from there as they like.
//
//   y = softmax(x), x: f16[M, 49]     2 threads share a row; a block's 64 rows are 392 vectors
//   y = blur(x), x: f16[C, 14, 14]    a thread has 2 rows; the block's stretch of x has one more row at each end
//   y = x.T, x: f16[M, 21]            a thread has a row, and its warp stores 32 neighbours of y at a time
#pragma once

#include "passes/schedule/layout/region.h"

// Each gives the digits their tiles and sets `draft->staged`, or else gives false and changes nothing.
// For rows that are reduced.
bool stage_rows(Draft *draft);
// For rows of a fixed length that are not. Where the tile so far makes vectors of under 8 bytes, a thread takes whole
// rows, whose edges then need no tests. Otherwise it keeps its tile, and only stores of odd lengths are staged.
bool stage_whole_rows(Draft *draft, bool has_vectors);

// Plans the conversion of a staged access, once the threads are counted. False where it is not staged.
bool plan_staging(Draft *draft, const Access *access, Conversion *plan);
