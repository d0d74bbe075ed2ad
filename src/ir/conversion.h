// Plans how a tile changes from one layout to another. index/convert.h emits the plan.
//
// Each digit of a thread's number is looked up in the other layout:
//
//   from                                  to                                    it takes
//   x: register:4; y: register/4:4        x: register/4:4; y: register:4        a renaming: no thread's elements change
//   x: thread:32                          x^4: thread:32                        a shuffle with the lane 4 away
//   x: register:2 thread:4 register/2:4   x: register:8 thread:4                shuffles: two bits of the lane swap
//                                                                               with two of the register
//   x: register:12; y: thread:32          x: register:4 thread:32 register/4:3  shared memory, within a warp
//   x: thread:32; y: thread/32:32         x: thread/32:32; y: thread:32         shared memory, and a barrier
//
// One of the two may be linear, as in the fourth row: it has one axis, which runs through the other's rows back to
// back.
#pragma once

#include "ir/layout.h"

typedef enum { CONVERSION_RENAME, CONVERSION_SHUFFLE, CONVERSION_SHARED } ConversionKind;

// What must be known of a tile to put it in shared memory.
typedef struct {
  Type storage;
  Expr *width; // along axis 0
  int height;
  int capacity;      // 0, or the most elements, where the rows must lie back to back as they do in memory
  int before, after; // of those, a halo: the elements at each end that belong to other blocks' rows
} TileSize;

typedef struct {
  int lane_bit, register_bit;
} BitSwap;

typedef struct {
  ConversionKind kind;
  const Layout *from, *to;
  TileSize tile;
  int lane_flip; // each lane gets the registers of the one whose number differs by this
  VEC(BitSwap) swaps;
  const Layout *shared; // NULL unless it goes there
  int shared_bytes;
  bool is_within_warp; // so that it needs no barrier of the block
  double instructions; // for each element
} Conversion;

// `from` and `to` give the same elements to a block.
Conversion plan_conversion(const Layout *from, const Layout *to, TileSize tile);
bool is_linear_side(const Conversion *conversion, const Layout *side);
// The neighbours along axis 0 that lie in one thread's consecutive registers.
int vector_length(const Layout *layout);
// The place in shared memory of the element at these coordinates of `side`.
Expr *shared_place(const Conversion *conversion, const Layout *side, Expr *const *coordinates);
const char *conversion_string(const Conversion *conversion);
