// The types that values are computed in and stored as.
#pragma once

#include <stdbool.h>

typedef enum {
  // Computed in, in order of promotion.
  TYPE_BOOL,
  TYPE_INDEX,   // a mathematical integer: a size, a stride, an address or an index. It never wraps.
  TYPE_INDEX32, // in kernels only: an index that is proved to fit in 32 bits
  TYPE_I32,
  TYPE_I64,
  TYPE_F32,
  TYPE_F64,
  // Only stored.
  TYPE_I8,
  TYPE_U8,
  TYPE_I16,
  TYPE_U16,
  TYPE_U32,
  TYPE_F16,
  TYPE_BF16,
  TYPE_F8E4M3,
  TYPE_F8E5M2,
  TYPE_COUNT,
} Type;

const char *type_name(Type type);
int type_bytes(Type type);
Type type_computed_as(Type type);
static inline bool type_is_float(Type type) { return type == TYPE_F32 || type == TYPE_F64 || type >= TYPE_F16; }
static inline bool type_is_index(Type type) { return type == TYPE_INDEX || type == TYPE_INDEX32; }
