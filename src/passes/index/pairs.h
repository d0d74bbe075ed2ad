// Turns two like expressions into one over the 16-bit halves of a word.
#pragma once

#include "passes/index/lowering.h"

enum { HIGHEST_HALF = 0xffff };

typedef struct {
  Expr *word;        // NULL if there is none
  int64_t low, high; // of integers
} Pair;

typedef struct {
  Lowering *lowering;
  Map pairs; // a tuple of the two scalars -> Pair
  Map is_data;
  Type floats; // how floats are held: TYPE_F16 or TYPE_BF16; otherwise they are not
  int steps;
} Packer;

// The expressions are in terms of registers, at constant places.
Pair pair_of(Packer *p, Expr *low, Expr *high);
// A word of integers, with `each` added to both.
Expr *plus_each(const Packer *p, Expr *word, int64_t each);
// Whether it reads a register, and so is more than an index or a test of indices.
bool is_data(Packer *p, Expr *e);
