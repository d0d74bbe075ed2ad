// Declares a reduction's states, and combines them across the threads and blocks that took part.
#pragma once

#include "passes/index/nests.h"

Task start_reduction(Lowering *lowering, Expr *reduce);
// The reductions run over the same digits, and share their barriers. Afterwards their results are at hand.
void finish_reductions(Lowering *lowering, const TaskList *tasks);
// Threads that lie `stride` apart within a warp. Both are powers of two.
typedef struct {
  Expr *stride, *count;
} Lanes;

// Whether such lanes are all that take part in the reduction.
bool lanes_holding(Lowering *lowering, Expr *reduce, Lanes *lanes);
// What a scan has summed in the chunks so far: declared before the loop over chunks, if there is one.
void declare_carry(Lowering *lowering, Expr *scan);
void emit_scan(Lowering *lowering, Expr *scan);
// The first thing that a block of a cluster does.
void init_mbarriers(Lowering *lowering);
// What the tasks' states need after each turn of a loop over chunks.
void end_turn(Lowering *lowering, const TaskList *tasks);
