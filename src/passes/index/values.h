// Rewrites a region's stores from digits into one thread's terms.
#pragma once

#include "passes/index/lowering.h"

// Stores to memory, or with `element` in place of a buffer, assignments to shared memory.
typedef struct {
  Buffer *buffer;
  Expr *offset, *element;
  Expr *condition, *value;
  VarSet loops;
} Write;

typedef VEC(Write) WriteList;

// A block's rows of one tensor, in shared memory.
typedef struct {
  Array *array;
  Buffer *buffer;
  bool is_written;
} StagedRows;

// One state in registers, for each value of `loops`.
typedef struct {
  Expr *state; // its OP_STATE without the step
  Expr *initial, *next;
  Expr *condition; // that the step is one of its own
  Expr *is_inside; // that the step exists
  VarSet loops;
} Carry;

// In order, with a barrier between those that a transposition separates.
typedef struct {
  VEC(Array *) tiles;
  VEC(StagedRows) rows;
  WriteList staged; // into shared memory, from loads that run the other way
  WriteList main;
  WriteList crossed; // out of shared memory
  WriteList partial;
  VEC(Carry) carries;
} Writes;

Writes lower_stores(Lowering *lowering);
// An expression in the slot digit alone, at one of its values.
Expr *lower_at_slot(Lowering *lowering, Expr *e, Expr *slot);
