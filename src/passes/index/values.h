// Rewrites a region's stores from digits into one thread's terms.
#pragma once

#include "passes/index/lowering.h"

// A store to memory, global or shared; or with `element` in place of a buffer, an assignment to registers.
typedef struct {
  Buffer *buffer;
  Expr *offset, *element;
  Expr *condition, *value;
  VarSet loops;
} Write;

typedef VEC(Write) WriteList;

// A tensor's tile in shared memory, on its way between two layouts.
typedef struct {
  Array *array;
  Buffer *shared; // the array, for loads and stores
  const Buffer *buffer;
  const Conversion *conversion;
  bool is_stored;
} ConvertedTile;

// One state in registers, for each value of `loops`.
typedef struct {
  Expr *state; // its OP_STATE without the step
  Expr *initial, *next;
  Expr *condition; // that the step is one of its own
  Expr *is_inside; // that the step exists
  VarSet loops;
} Carry;

// In order. A barrier follows the tiles that are filled from memory, and comes before those that are stored.
typedef struct {
  VEC(ConvertedTile) tiles;
  WriteList to_tiles; // what is loaded in another layout
  WriteList main;
  WriteList from_tiles; // what is stored in another layout
  WriteList partial;
  VEC(Carry) carries;
} Writes;

Writes lower_stores(Lowering *lowering);
// An expression in the slot digit alone, at one of its values.
Expr *lower_at_slot(Lowering *lowering, Expr *e, Expr *slot);
