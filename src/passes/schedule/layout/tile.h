// The ways in which a thread's tile grows. Those that give a boolean say whether the region got vectors.
#pragma once

#include "passes/flatten/polynomial.h"
#include "passes/schedule/layout/region.h"

enum {
  LARGEST_TILE = 128,          // elements
  SHORTEST_RAGGED = 64,        // elements per row; below this the cut vectors at both ends outweigh the rest
  MOST_PAIRED_ACCESSES = 1024, // comparing more with each other would take too long
};

// What a thread holds of each tile.
typedef struct {
  int vector_bytes; // at most
  int rows[2];      // along the digits of a `Sharing`, or 0
} Tile;

typedef VEC(Tile) TileList;

// The digits along which a thread could take several rows, to share their loads or costly values.
typedef struct {
  Digit *digits[2]; // either may be NULL
  bool is_window[2];
  double growing[2];   // the bytes that each row adds to a thread's loads
  bool expands_vector; // its elements compute some of the same costly values
  Map slides;          // from an access or a costly value, to the digits along which one step gives another
} Sharing;

// Starts each digit's tile afresh, with vectors of at most so many bytes.
bool take_vectors(Draft *draft, int bytes);
bool may_take_narrower_vectors(const Draft *draft);
Sharing find_sharing(Draft *draft, bool has_vectors);
VarSet slides_of(const Sharing *sharing, const void *access_or_value);
// The tiles to try with these vectors. The first takes the fewest rows.
TileList tiles_to_try(const Draft *draft, const Sharing *sharing, Tile vectors, bool is_widest);
void take_rows(Draft *draft, const Sharing *sharing, Tile tile, bool has_vectors);
// Whether its tile is one of a kind, as where the order of sums is promised.
bool has_one_tile(const Draft *draft);
void expand_for_edges(Draft *draft);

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
