// A contiguous tensor in the host's memory.
#pragma once

#include "ir/expr.h"
#include "support/text.h"

typedef struct {
  int rank;
  int64_t at[MAX_RANK];
} Extents;

typedef struct {
  Type type;
  Extents extents;
  size_t count;
  char *data;
} Array;

// False when an extent is negative, or the elements could never fit in memory.
bool count_elements(const Extents *extents, size_t *count);
// `[8, 4096]`
const char *extents_text(Arena *arena, const Extents *extents);

// Of zeros. `count_elements` must accept the extents.
Array array_new(Arena *arena, Type type, const Extents *extents);
size_t array_bytes(const Array *array);
double array_get(const Array *array, size_t index);
int64_t array_get_integer(const Array *array, size_t index);
// For a float array. It rounds as `.to()` does.
void array_set(Array *array, size_t index, double value);
// For the others. It wraps.
void array_set_integer(Array *array, size_t index, int64_t value);

// Two lines: the type, shape and range, then the first and last elements.
void print_summary(Text *out, const char *name, const Array *array);
// Whether two results differ by no more than another order of summing explains.
bool arrays_agree(const Array *found, const Array *expected);
