// One call of a fusion: its sizes, scalars and tensors, from `NAME=VALUE` on the command line.
#pragma once

#include "frontend/frontend.h"
#include "run/array.h"
#include "run/env.h"
#include "run/weights.h"

typedef VEC(Assignment) AssignmentList;

typedef struct {
  const Param *param;
  bool is_output;
  Array input;        // without data when it is only an output
  const char *origin; // of an input that was read: `'x.npy'`
  int64_t strides[MAX_RANK];
} Operand;

typedef struct {
  const Graph *graph;
  Map values;            // from the variable of each size, scalar and stride to its constant
  VEC(Operand) operands; // the tensors, in the launcher's order
} Problem;

// Whether `name` is a size or a parameter of the fusion.
bool takes_value(const Graph *graph, const char *name);
// Skips names that the fusion does not take. Tensors that are neither given nor among the weights are random.
Problem pose_problem(Env env, const Graph *graph, AssignmentList given, Weights *weights, uint64_t seed);
// `M=8 N=4096`
const char *sizes_text(const Problem *problem);
