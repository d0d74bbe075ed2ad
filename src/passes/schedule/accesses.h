// The loads and stores of a region, each as a row of strides.
#pragma once

#include "passes/schedule/planner.h"

enum { MAJOR_SHARE = 8 }; // a major access moves at least an eighth of what the largest does

typedef struct {
  Buffer *buffer;
  Expr *offset;
  bool is_store;
  bool is_major; // it moves enough to shape the schedule
  double bytes;  // an estimate, over the whole region
  VarSet digits;
  Expr *strides[MAX_DIGITS]; // by `Var.dimension`; NULL where it is not affine
  DigitList order;           // its affine digits, by rising stride
  int run;                   // this many of those lie side by side in memory
} Access;

typedef VEC(Access) Accesses;

Accesses list_accesses(Planner *planner, const DigitList *digits, const StoreList *stores);
// An estimate of the bytes that move, with each buffer counted at its first access.
double bytes_of_buffers(Planner *planner, const Accesses *accesses);
double estimated_instructions(Planner *planner, const DigitList *digits, const StoreList *stores);
// Whether the stores take longer to compute than their tensors take to move.
bool is_bound_by_instructions(Planner *planner, const DigitList *digits, const StoreList *stores);
bool holds_a_load(Expr *index);
// The one that threads should follow; NULL when there is none.
const Access *leading_access(const Accesses *accesses);

static inline Expr *stride_along(const Access *access, const Digit *digit) {
  return access->strides[digit->variable->var->dimension];
}
