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

// In order, with a barrier between those that a transposition separates.
typedef struct {
  VEC(Array *) tiles;
  WriteList staged; // into shared memory, from loads that run the other way
  WriteList main;
  WriteList crossed; // out of shared memory
  WriteList partial;
} Writes;

Writes lower_stores(Lowering *lowering);
