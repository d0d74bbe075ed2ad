#include "passes/footprint.h"

#include "passes/graph_rewrite.h"

Footprint footprint_of(Facts *facts, int rank, Expr *const *indices) {
  Footprint footprint = {.rank = rank};
  for (int d = 0; d < rank; d++) footprint.along[d] = facts_interval(facts, indices[d]);
  return footprint;
}

const Footprint *written_footprint(Facts *facts, const Tensor *updated, Map *memo) {
  if (!map_get(memo, updated)) {
    const Update *update = updated->update;
    Footprint footprint =
        footprint_of(facts_within(facts, update->rank, update->domain), updated->rank, update->target);
    map_put(memo, updated, arena_copy(memo->arena, &footprint, sizeof footprint));
  }
  return map_get(memo, updated);
}

bool are_disjoint(const Footprint *a, const Footprint *b) {
  for (int d = 0; d < a->rank; d++)
    if (a->along[d].high < b->along[d].low || b->along[d].high < a->along[d].low) return true;
  return false;
}
