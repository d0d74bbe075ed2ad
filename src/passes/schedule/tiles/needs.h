// Who needs each tensor whole, once the sources compute for themselves what they can.
#pragma once

#include "passes/schedule/tiles/sources.h"

typedef struct {
  TensorList readers;
  int position;     // in the graph
  int last_product; // the position of the last product that it is made from, or is; -1 for none
  bool is_output;
  bool is_pinned;  // it must be in memory, whoever reads it
  bool is_sampled; // a gather takes a few of its elements, which are cheaper to compute again than to store
} Need;

// `sources` maps tensors to their ProductSource, where that is more than the plain product. Gives a map from Tensor to
// Need.
Map find_needs(Planner *planner, const Map *sources);
static inline Need *need_of(const Map *needs, const Tensor *tensor) { return map_get(needs, tensor); }
static inline bool is_needed(const Need *need) { return need->readers.count || need->is_output || need->is_pinned; }
// The tensors that one reads, each once.
TensorList tensors_read_by(Planner *planner, const Tensor *tensor);
// Whether a tensor is made from an earlier one.
bool depends_on(Planner *planner, const Tensor *tensor, const Tensor *earlier, Map *seen);
