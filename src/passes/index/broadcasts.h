// What all threads of a block read in each step of a loop.
#pragma once

#include "passes/index/runs.h"

// Runs that lie a fixed distance apart, for all steps of a chunk.
typedef struct {
  RunList runs;
  Expr *stride;
  const Run *piece; // what this thread loads of them
  Array *shared;    // [run][step][element]
} Broadcast;

typedef VEC(Broadcast) Broadcasts;

// False if the run must be loaded by each thread. `steps` is the band that the loop walks.
bool add_broadcast(Lowering *lowering, const BandPlace *steps, Broadcasts *all, Run *run);
// Once all runs are added. From then on the scope reads them from shared memory.
void declare_broadcast(Lowering *lowering, const BandPlace *steps, Broadcast *broadcast);
// Widens the thread's piece into shared memory. The caller puts barriers around it.
void emit_broadcast(Lowering *lowering, const BandPlace *steps, const Broadcast *broadcast, const Held *piece);
