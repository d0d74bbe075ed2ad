// The ways in which a thread's tile grows. Those that give a boolean say whether the region got vectors.
#pragma once

#include "passes/flatten/polynomial.h"
#include "passes/schedule/layout/region.h"

enum {
  LARGEST_TILE = 128,          // elements
  SHORTEST_RAGGED = 64,        // elements per row; below this the cut vectors at both ends outweigh the rest
  MOST_PAIRED_ACCESSES = 1024, // comparing more with each other would take too long
};

bool tile_vectors(Draft *draft);
bool tile_ragged(Draft *draft);
// Vectors for a region with step digits, which has few threads and wants no wider ones than it can afford.
bool tile_for_steps(Draft *draft);
// Widens the tile until the access has whole vectors of this many elements, as far as the extents allow.
void cover(Draft *draft, const Access *access, int width);
// Adds to the guard that the vectors of every access are aligned.
void align_accesses(Draft *draft);
// The same tile in every mode, whole or not, aligned or not, so that sums are taken in one order.
bool tile_invariantly(Draft *draft);
void tile_for_sharing(Draft *draft);
// The weights of a long sum down columns lie along it. With neighbouring rows, a thread loads those as one vector.
void tile_for_weights(Draft *draft);

// Sets `draft->crossed` for the tile as it stands.
void find_crossed(Draft *draft);
// In elements.
int widest_vector(const Draft *draft, const Access *access);
// The width at which each thread's share of a wide store is one vector, so that a warp writes whole sectors.
int common_width(const Draft *draft);
// Like `assume`, except that a small region must not cost a large one its variant.
bool assume_if_major(const Draft *draft, Expr *condition);
bool align_pointer(Draft *draft, const Access *access, int width);
