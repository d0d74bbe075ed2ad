// A tile program: what a block does with the tensor cores. Every product, fused or chained, has this one form.
//
//   for each item (batch, tile of rows, tile of columns, part):
//     for each step, a tile of the walked axis, that the masks leave:
//       scores[row, walk]  = left[row, depth] @ right[depth, walk]     any number of these, or none
//       weights, row states: elementwise in the scores, and reduced along the walk
//       sums[row, column] += left[row, walk] @ right[walk, column]     left is a tile, or is computed in registers
//     stores and partial reductions, elementwise in the sums and the row states
//
// A plain product has no scores, and walks its depth. Attention walks its keys. Everything elementwise is a scalar
// expression over the axes' variables, which the lowering takes at the coordinates that a value's layout gives a
// thread.
#pragma once

#include "ir/schedule.h"

enum { SECTOR_BYTES = 32, PANEL_BYTES = 128, DEPTH_BYTES = 32, WARPGROUP = 128, QUAD = 4, MOST_JOINED = 4 };

// A variable that runs from 0 to below its extent.
typedef struct {
  Expr *variable, *extent;
} Counter;

typedef VEC(Counter) CounterList;

typedef struct {
  Expr *variable, *extent;
  int tile;
  Expr *number; // a variable: which tile this is. NULL where one covers the axis, or groups place the tiles.
  Expr *first;  // where the tile starts
  Expr *end;    // the extent, or a variable where a group or a mask ends the axis early; NULL if no tile overhangs
} TileAxis;

typedef enum {
  FILL_COMPUTED, // threads compute the elements
  FILL_CHUNKS,   // threads copy 16 bytes at a time, in the background
  FILL_BOXES,    // the copy engine does
} Fill;

// Tiles are in the ring of the stage that needs them last.
typedef enum { RING_RESIDENT, RING_SCORES, RING_TERMS, RING_SUMS, RING_COUNT } RingKind;

// An operand in shared memory, or the stored bytes that a computed one is made from.
typedef struct {
  const TileAxis *lines, *run; // its elements are contiguous along the second
  Expr *value;
  Type storage;
  Fill fill;
  RingKind ring;
  bool is_staged; // it holds stored bytes, which threads read
  int pitch;      // bytes from line to line; 0 for swizzled panels
  int at, bytes;  // in its slot
  // Of boxes: the load's offset is `origin + line_stride * line + run`.
  Expr *origin, *line_stride, *line_count;
  bool is_multicast; // the blocks of a cluster need the same, and each copies a part for all
} SharedTile;

typedef struct {
  int slots, slot_bytes, at, barriers;
  RingKind first_needed;
} Ring;

// Neighbours in memory, which one instruction loads.
typedef struct {
  Type storage;
  ExprList elements;
} RunLoad;

// An operand that needs no tile: each thread loads and computes a run of its elements along the walk.
typedef struct {
  Expr *whole;
  ExprList values; // at each place of the run
  VEC(RunLoad) loads;
} DirectOperand;

// Products of one left operand with several tiles that lie side by side are one instruction.
typedef struct {
  Type storage;
  const TileAxis *columns, *depth;
  SharedTile *left;
  Expr *computed; // in place of `left`
  int count;
  SharedTile *rights[MOST_JOINED];
  DirectOperand *direct[2];   // the left and the right, in place of all those
  Expr *results[MOST_JOINED]; // variables
  bool is_weighted;           // its terms hold the weight as a factor, so it is repaired when the peak rises
} TileProduct;

typedef VEC(TileProduct) TileProducts;

// A reduction along the walk, with one result for each row.
typedef struct {
  Combiner combiner;
  Expr *term, *result;
  bool is_weighted;
} RowState;

// weight = exp(scale * (logit - peak)), where the peak is the row's greatest logit so far.
typedef struct {
  Expr *logit, *scale; // the scale is positive, and known on the host
  Expr *peak, *weight; // variables
} Weighing;

// What a mask does to the scores of one step.
typedef enum { STEP_EMPTY, STEP_MASKED, STEP_WHOLE } StepMark;

// The walked positions from `low` to below `high`, for one row.
typedef struct {
  Expr *low, *high;
} Span;

typedef struct {
  Buffer *buffer;
  Expr *offset, *value;
  bool is_per_row;
  int width; // neighbours along the columns that are stored together: 1, 2 or 8
} TileStore;

// Each warp reduces its part of a tile, and stores the state for a later kernel to merge.
typedef struct {
  Combiner combiner;
  const TileAxis *along;
  Expr *term, *position;
  Buffer *states[MAX_FIELDS];
  Expr *offset, *part; // the second is a variable in the first: which warp's stretch of the axis this is
} TilePartial;

// Consecutive stretches of an axis, each with its own right operand. A last group takes what is past their ends.
typedef struct {
  Expr *variable, *count;
  Buffer *ends;
  const TileAxis *axis;
} AxisGroups;

// How a tile is shared out. A warp holds `row_blocks` fragments of 16 rows.
typedef struct {
  bool uses_warpgroups; // wgmma, fed by one more warpgroup; otherwise mma.sync, and every thread also copies
  int row_warps, column_warps, row_blocks;
  int columns, step;
  int parts;       // of the walk, which a later kernel merges
  int cluster;     // blocks with neighbouring rows that share their right tiles
  int run;         // 0, or how long a thread's runs of direct operands are
  int walk_warps;  // with those, so many warps take the steps in turn
  bool alternates; // two warpgroups take the items in turn, and one finishes while the other multiplies
  bool is_swapped; // the rows are the product's columns
} TileShape;

typedef struct {
  TileShape shape;
  TileAxis *rows, *columns, *walk;
  CounterList batch;
  Counter repeat; // the walk is made this many times
  Counter part;
  Expr *run;          // the variable of direct operands: which run of the walk
  AxisGroups *groups; // or NULL

  // The order of the items, fastest first: a section's members, then the other index, then the sections.
  bool runs_longest_first; // members are batches, whose longest rows come first; otherwise they are tiles of rows
  bool rows_run_backwards;
  Expr *section;      // how many members it has; NULL where there are no sections
  Expr *items;        // at most, where there are groups
  bool is_persistent; // the blocks stay, and loop over the items

  VEC(SharedTile *) tiles;
  Ring rings[RING_COUNT];
  TileProducts scores, sums;
  Weighing weighing; // its logit is NULL where there is none
  VEC(RowState) states;
  Span live, whole; // outside the first no term counts; inside the second, `unmasked` holds
  Expr *step_marks; // NULL, or a load of the first of the item's StepMarks; only whole steps are then unmasked
  Map unmasked;     // the logit or a term -> the same without its masks

  // NULL, or what is added to `total` after each repeat or each step, when the sums start again.
  Expr *fold, *total;
  bool folds_each_step;
  VEC(TileStore) stores;
  VEC(TilePartial) partials;
} TileProgram;

static inline int rows_of(const TileShape *shape) { return 16 * shape->row_warps * shape->row_blocks; }
static inline int multiplying_threads(const TileShape *shape) {
  return WARP * (shape->run ? shape->walk_warps : shape->row_warps * shape->column_warps) * (1 + shape->alternates);
}
static inline int sum_bytes_of_warp(const TileShape *shape) { return rows_of(shape) * shape->columns * 4; }
static inline int round_up(int count, int multiple) { return (count + multiple - 1) / multiple * multiple; }
// Whether a line of this operand's tile holds one depth, and not one row or column.
static inline bool is_transposed(const SharedTile *tile, const TileProduct *product) {
  return tile->lines == product->depth;
}
// How many neighbours a load takes at once, along the axis that its value's layout runs along.
static inline int load_width(const Expr *load) { return load->field ? load->field : 1; }

// `e` may be NULL.
bool mentions(Expr *e, const Expr *part);
bool has_op(Expr *e, Op op);
bool has_wide_load(Expr *e);
// The read or load under selections that give 0 otherwise, with their conditions; NULL if `e` is anything else.
Expr *under_zero_masks(Expr *e, Expr **condition);
bool ring_has(const TileProgram *program, RingKind ring, Fill fill);
// Whether any tile is filled by threads.
bool threads_fill(const TileProgram *program);
void print_tile_program(Text *out, const TileProgram *program);
