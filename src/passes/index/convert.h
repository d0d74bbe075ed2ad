// Emits the conversions between layouts that ir/conversion.h plans, for regions and for tile programs.
#pragma once

#include "ir/conversion.h"
#include "passes/index/writer.h"

// Shared memory for a conversion. It is not yet declared.
Array *shared_tile(KernelBuilder *builder, const Conversion *conversion, const char *name);
// What the other lane has of a value, where a conversion flips a bit of the lanes.
Expr *flipped(const Conversion *conversion, Expr *value);

// The block copies `count` elements between a tile and a tensor, from `origin` on, in the conversion's linear layout.
// Copies into the tile run in the background, until a CALL_AWAIT_COPIES.
void copy_tile(Writer *out, const Conversion *conversion, Array *tile, Expr *pointer, Expr *origin, Expr *count);

// A thread's values, and where they are stored after a conversion.
typedef struct ConvertedStore ConvertedStore;
struct ConvertedStore {
  Conversion conversion;
  Expr *values; // an array, by the register numbers of `conversion.from`
  Expr *thread;
  Array *tile; // where the conversion needs one
  Expr *pointer;
  int width; // elements in one access
  // The offset of the element at a coordinate of `conversion.to`. It may narrow `*is_wanted`.
  Expr *(*offset_at)(const ConvertedStore *store, Expr *coordinate, Expr **is_wanted);
  void *context;
};

// The conversion stays within a warp, and all of its lanes take part.
void store_converted(Writer *out, const ConvertedStore *store);
