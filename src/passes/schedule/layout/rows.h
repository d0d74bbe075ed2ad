// What the proposers share that reduce along a region's fastest digits.
#pragma once

#include "passes/schedule/layout/proposals.h"

enum { WIDEST_BLOCK = 512, FEW_ROWS = 64 };

typedef struct {
  Draft *draft;
  Planner *planner;
  Region *region;
  Band *row;     // the last blocking band
  Band *outer;   // the band that tells rows apart, or NULL
  int inner;     // the threads that the bands before `row` take
  Expr *width;   // the threads that would take one tile of a row each
  Expr *count;   // of rows
  bool is_fixed; // the width is known before the launch
  int registers; // per tile
  bool sums_columns;
  bool is_needed_again, is_read_again; // see `is_needed_again` and `waits_for_a_reduction`
  int largest_cluster;
} Rows;

// The rows of a proposal, as the region's bands now are.
Rows rows_of(Draft *draft, const Proposal *proposal);
// `threads` take a row, in each of `cluster` blocks. A block takes as many rows as fit in `block` threads.
void assign_rows(const Rows *rows, Expr *threads, int repeat, Expr *cluster, int block, bool is_held);
Expr *whole_warps(Planner *planner, Expr *threads);
// A row's tiles, divided so many ways.
Expr *share(const Rows *rows, int ways);
static inline Expr *fits(const Rows *rows, int tiles) { return expr_with_int(OP_LE, rows->width, tiles); }
static inline Expr *is_few(const Rows *rows, int most) { return expr_with_int(OP_LE, rows->count, most); }
// The lanes that a row's inner bands and butterflies need.
int picked_lanes(const Rows *rows);
// Without other rows beside it, a row still takes a whole warp.
static inline int least_threads(const Rows *rows) { return rows->outer ? picked_lanes(rows) : WARP; }
// The power of two of threads that take a row in so many tiles each.
Expr *threads_for_row(const Rows *rows, int tiles_each, int least, int most);
// The elements of a row that has so many tiles.
double row_elements(const Rows *rows, int tiles);

// These give whether the variant's class of sizes leaves no room for other proposers.
bool propose_few_rows(const Rows *rows);
bool propose_held_rows(const Rows *rows);
void propose_streamed_rows(const Rows *rows);
// Proposes it, or where the region also sums columns, its forms with resident blocks.
void propose_resident(const Rows *rows, Proposal held, int threads);
void lay_out_resident(const Rows *rows, const Proposal *proposal);
