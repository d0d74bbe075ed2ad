// Finds products whose left operand is elementwise in the results of shallow products, the scores, and in reductions of
// those along the depth. The scores are then computed tile by tile, as often as they are needed, and never stored.
#pragma once

#include "passes/schedule/tiles/sources.h"

typedef struct {
  Planner *planner;
  Map chained;   // the set of the products that are chains' sources
  Map scores;    // the set of the products that chains compute for themselves
  Map taken;     // the set of the reductions that chains compute
  Map obstacles; // scores -> why they must be stored after all
  Map behind;    // memo: Tensor -> the TensorList of the products that it is elementwise in
} Chains;

Chains chains_new(Planner *planner);
// The same source as a chain, or NULL. With `needs_exponential`, only one that has an exponential of its scores.
ProductSource *as_chain(Chains *chains, const ProductSource *source, bool needs_exponential);
// Notes that this chain will be planned.
void accept_chain(Chains *chains, const ProductSource *chain);
// The depth that tiles are made for, which covers this one; 0 if that is too large, or may be.
int padded_depth(Planner *planner, Expr *depth, bool may_ask);
