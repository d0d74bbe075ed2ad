// Seeded inputs.
#pragma once

#include "run/array.h"

typedef enum {
  DRAW_NORMAL,      // mean, standard deviation
  DRAW_UNIFORM,     // from the first up to the second
  DRAW_INTEGERS,    // likewise
  DRAW_PERMUTATION, // of 0 to count - 1
} DrawKind;

typedef struct {
  DrawKind kind;
  double first, second;
} Distribution;

// Wide integers are mostly indices, and a write through indices needs them distinct.
Distribution usual_distribution(Type type);
// An array that is not of floats takes only integers and permutations.
void fill_randomly(Array *array, Distribution distribution, uint64_t seed);
// FNV-1a, of the seed and then the text.
uint64_t hash_text(uint64_t seed, const char *text);
