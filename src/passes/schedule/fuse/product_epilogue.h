// Finds the operations after a matrix product that the library can apply as it writes the result.
#pragma once

#include "passes/schedule/fuse/sinks.h"

// Who reads each tensor that an output needs.
typedef struct {
  Map reads; // Tensor -> ExprList, the reads that it makes
  Map uses;  // Tensor -> int, how often it is read or output
} Readers;

Readers find_readers(Planner *planner);
int use_count(const Readers *readers, const Tensor *tensor);

// `last` holds, in the product's row-major order, activation(scale * product + terms), rounded to `rounded`.
// Nothing but `last` needs the product or the tensors between the two.
typedef struct {
  Tensor *last;
  Expr *scale;    // an f64 on the host
  ExprList terms; // reads, over the product's axes
  Epilogue activation;
  Type rounded;      // the product's own type, when there is no conversion
  Tensor *rectified; // NULL, or the ReLU of `last`, perhaps rounded, which is all that reads it
} Ending;

typedef VEC(Ending) Endings;

// By rising length. The first is the product itself.
Endings find_endings(Planner *planner, const Readers *readers, Tensor *product);
