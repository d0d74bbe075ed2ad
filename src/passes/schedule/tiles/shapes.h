// Proposes ways to share a contraction out among blocks and warps, and has the cost model choose.
#pragma once

#include "passes/schedule/tiles/contraction.h"
#include "target/tensor_cores.h"

typedef struct {
  TileShape shape;
  double microseconds; // INFINITY where there is none
  int settings_met;    // of `--schedule`
} Proposal;

typedef struct {
  Proposal best, runner_up;
  Workload work; // as the product has it, not swapped
} Choice;

Gpu gpu_of(const Planner *planner);
// With `may_split`, also shapes whose walk is in parts.
Choice choose_shape(Planner *planner, const Contraction *c, bool may_split);
const char *describe_shape(Arena *arena, const TileShape *shape);
// Whether the operand is a tensor in memory, in the type that the tensor cores take, perhaps with zeros around it.
bool is_only_copied(Expr *operand, Type storage);
// The bytes in memory behind each of its elements, of which there are so many.
double stored_bytes(Planner *planner, Expr *operand, double elements);
