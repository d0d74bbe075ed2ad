// The state of turning a tile program into a kernel.
#pragma once

#include "ir/tiles.h"
#include "passes/index/writer.h"

enum { MOST_TILE_PRODUCTS = 4 };

// An expression of the program, and the registers that hold it.
typedef struct {
  Expr *value;
  Array *array;
} HeldValue;

typedef VEC(HeldValue) WideLoads;

typedef struct {
  Writer *out;
  KernelBuilder *builder;
  const TileProgram *program;
  const TileShape *shape;
  Pool *pool;
  Arena *arena;
  Map variables; // a variable of the program -> its value here
  Expr *thread, *lane, *row_warp, *column_warp;
  Expr *round;                              // of the loop over the block's items
  Expr *first_step, *end_step, *most_steps; // of the item's walk; the last is on the host
  Expr *slots[RING_COUNT];                  // of the step at hand
  Array *sums[MOST_TILE_PRODUCTS], *scores[MOST_TILE_PRODUCTS], *totals, *peaks, *bases, **states;
  VEC(HeldValue) row_values; // for each of a thread's rows, computed ahead of a loop
} TileWriter;

// A thread's element in a fragment, by loop variables or numbers; see backend/device/82_fragments.cuh.
typedef struct {
  Expr *m, *h; // which fragment of 16 rows, and which of its two rows there
  Expr *n, *e; // which 8 columns, and which of its two there
} Element;

// fragments.c: where a thread's elements lie, and the program's expressions there.

// The thread's number among those that multiply.
Expr *multiplying_thread(const TileWriter *w);
// Within the block's tile.
Expr *row_of(const TileWriter *w, Element element);
Expr *first_column_of_warp(const TileWriter *w);
// An accumulator's element. `skipped` columns come before those of the product at hand.
Expr *fragment_element(const TileWriter *w, Array *array, Element element, int skipped);
// The variables' values at an element of the scores, or of the sums, for `lowered`.
Map at_score(TileWriter *w, Element element);
Map at_sum(TileWriter *w, Element element);
// A map for the same use with only the item's variables.
Map at_item(const TileWriter *w);
void place_on_axis(const TileWriter *w, Map *point, const TileAxis *axis, Expr *local);
// Whether the point is before the axis's end.
Expr *is_before_end(TileWriter *w, const Map *point, const TileAxis *axis);
Expr *lowered(TileWriter *w, Expr *e, const Map *point);
// The same at two points that are neighbours along an axis. It adds the wide loads that those share.
void lower_pair(TileWriter *w, Expr *e, const Map *points, const TileAxis *axis, Expr **values);
// Its steps, for runs of `count` in each of so many turns of a loop. With 0 turns there is one run, and `turn` is NULL.
WideLoads declare_wide_loads(TileWriter *w, Expr *e, const Map *point, int count, int turns);
void issue_wide_loads(TileWriter *w, const WideLoads *loads, const Map *point, const TileAxis *axis, Expr *turn);
Expr *lowered_in_run(TileWriter *w, Expr *e, const Map *point, const WideLoads *loads, Expr *turn, int place);
// Computes, for each of a thread's rows, the parts of `e` that load something and stay the same along a row of sums.
void hoist_row_values(TileWriter *w, Expr *e, bool may_change_with_repeat);
// Where a tile starts in shared memory, and where a byte of one of its lines is.
Expr *tile_place(const TileWriter *w, const SharedTile *tile);
Expr *place_in_tile(const TileWriter *w, const SharedTile *tile, Expr *line, Expr *byte);

// items.c

// Opens the loop over a block's items, and gives the item's variables and its steps their values.
Block *open_items(TileWriter *w);
// Whether the step at hand needs no mask in this warp's rows, as a function of the walk's tile number.
Expr *whole_steps(TileWriter *w);

// fills.c

// Starts to fill the ring's tiles in its current slot, as number `thread` of so many.
void fill_tiles(TileWriter *w, RingKind ring, Expr *thread, int threads);

// packing.c

// The word that holds two values as `storage`, in as few instructions as their form allows.
Expr *packed_pair(Type storage, Expr *low, Expr *high);

// products.c

void declare_accumulators(TileWriter *w);
// Adds the products of the scores, or those of the sums, for one step. A warpgroup has only started them then.
void multiply_scores(TileWriter *w);
// `words` has the left operand of a chain, and is NULL otherwise.
void multiply_sums(TileWriter *w, Array *words);
void pin_all(TileWriter *w, Array *const *arrays, int count);
void fold_sums(TileWriter *w);

// terms.c

// From a step's scores to the row states and the next product's left operand, which it gives.
Array *compute_terms(TileWriter *w, Expr *is_whole);

// Once the walk has ended: makes each row state whole, and what was weighted relative to the peak itself.
void finish_terms(TileWriter *w);

// stores.c

// Asks L2 for the rows that the results need, such as a residual's. All blocks would otherwise wait for memory at once.
void prefetch_for_results(TileWriter *w);
void store_results(TileWriter *w);
