// The model of what a tile program takes on a GPU: registers, shared memory and time. Its constants are in one table.
#pragma once

#include "ir/tiles.h"

typedef struct {
  int arch, sms;
  bool has_warpgroups;
} Gpu;

// One side of the products. Bytes and instructions are for one element of all of its operands together.
typedef struct {
  double extent;
  int operands;
  double stored_bytes;
  int instructions;         // 0 where the operands are only copied
  bool is_transposed;       // its elements are contiguous along the side, not along the depth
  int run_loads, run_words; // the instructions and the registers that a run of direct operands takes
  bool is_scattered;        // no two elements of a tile share a sector
} Side;

// A tile program's work, in numbers.
typedef struct {
  double batches, depth; // the depth of all repeats
  Side rows, columns;
  int products, element_bytes;
  double groups; // 0 for none
  bool groups_are_columns;
  bool copies_boxes, copies_chunks; // what the operands' alignment allows
  int run;                          // how long those of direct operands would be; 0 where there can be none
  bool folds;
  bool has_diagonal;                    // a mask ends each row's walk elsewhere
  bool has_unknown_rows;                // so its tiles overhang by half, on average
  int scores, score_depth;              // the depth of them all
  int term_instructions;                // for each score
  double term_bytes;                    // likewise
  int final_instructions, result_bytes; // for each sum
} Workload;

// The most that a block may take. Output for any GPU runs on later ones, of which some have only 99 KB.
int shared_budget(const TileShape *shape);
// What each thread that multiplies gets, and each that fills; the second is 0 where the block cannot trade registers.
int register_budget(const TileShape *shape, bool threads_fill, int *of_fillers);
// How many blocks with direct operands the registers of an SM hold. The work is not swapped.
int direct_blocks_per_sm(const Workload *work, const TileShape *shape);
// INFINITY where the shape does not fit.
double predicted_microseconds(Gpu gpu, const Workload *work, const TileShape *shape);
// Of a kernel that only moves these bytes.
double pass_microseconds(Gpu gpu, double bytes);
// The same for cuBLASLt, with so many more bytes through memory for what it cannot fuse.
double library_microseconds(Gpu gpu, const Workload *work, double extra_bytes);
