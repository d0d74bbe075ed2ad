// Finds what can be computed from products while their sums are still in registers.
#pragma once

#include "passes/schedule/tiles/needs.h"

// From most to least.
typedef enum {
  REACH_REDUCTIONS, // views, elementwise work, and reductions that end it
  REACH_VIEWS,
  REACH_ELEMENTWISE,
  REACH_NONE,
} Reach;

typedef struct {
  VEC(ProductSource *) sources;
  TensorList roots; // what must be stored or reduced; nothing else outside reads the sources
  Map inside;       // the set of the sources' tensors and of those made from them, the roots too
  Map costly;       // the set of the smaller tensors that they read, and that are better computed once
} Consumers;

// `sources` are in the order of the graph, and the later ones need nothing of the first. Those that no root mixes with
// the first are left out.
Consumers consumers_of(Planner *planner, const Map *needs, ProductSource *const *sources, int count, Reach reach);
// Whether anything but the consumers reads the tensor, which is one that the first source finds on its way.
bool is_needed_outside(const Map *needs, const Consumers *consumers, const Tensor *tensor);
