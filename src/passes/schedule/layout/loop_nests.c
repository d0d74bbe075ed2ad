#include "passes/schedule/layout/loop_nests.h"

// The loops around some point of a kernel, innermost first. They nest as the lowering opens them.
typedef struct Nest Nest;
struct Nest {
  Nest *outer;
  VarSet own, all; // the digits of this loop, and of it and those around it
  Map seen;
};

// Opens the loops along these digits that are not open yet, the last band's first.
static Nest *enter(Planner *planner, const Region *region, Nest *nest, VarSet digits) {
  for (int b = region->bands.count - 1; b >= 0; b--) {
    const Band *band = &region->bands.items[b];
    if (!band->is_looped || !(band->set & digits & ~nest->all)) continue;
    Nest inner = {nest, band->set, nest->all | band->set, {.arena = planner->arena}};
    nest = arena_copy(planner->arena, &inner, sizeof inner);
  }
  return nest;
}

static bool reenters(Planner *planner, const Region *region, Nest *nest, Expr *e) {
  // A value is computed outside every loop that it can leave.
  while (nest->outer && !(nest->own & variables_in(&planner->digit_use, e))) nest = nest->outer;
  if (e->on_host || map_get(&nest->seen, e)) return false;
  map_put(&nest->seen, e, e);
  if (e->op == OP_REDUCE && reduction_of(e)->kind != REDUCE_SCAN) {
    if (reduction_of(e)->over & nest->all) return true;
    nest = enter(planner, region, nest, reduction_of(e)->over);
  }
  for (int i = 0; i < e->count; i++)
    if (reenters(planner, region, nest, e->args[i])) return true;
  return false;
}

bool reenters_a_loop(Planner *planner, const Region *region) {
  int loops = 0;
  EACH(band, region->bands) loops += band->is_looped;
  if (loops < 2) return false;
  Nest outside = {.seen.arena = planner->arena};
  EACH(store, region->stores) {
    Nest *nest = enter(planner, region, &outside, store->digits);
    Expr *parts[] = {store->value, store->offset, store->condition};
    for (int i = 0; i < COUNT_OF(parts); i++)
      if (reenters(planner, region, nest, parts[i])) return true;
  }
  return false;
}
