// Proposes layouts of a region whose blocks each leave a part of a reduction. They stay on their SMs, and loop.
#include "passes/schedule/layout/proposals.h"

// The first band that a partial reduction runs along, or NULL.
static Band *reduced_band(const Draft *draft) {
  EACH(band, draft->region->bands) {
    if (band->set & draft->partial) return band;
  }
  return NULL;
}

static void lay_out_parts(Draft *draft, const Proposal *proposal) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  Band *first = region->bands.items, *reduced = reduced_band(draft);
  Expr *threads = number(planner, region->max_threads = proposal->threads);
  if (proposal->lanes) {
    spread(draft, first, power_of_two_for(planner, first->tiles, 1, proposal->lanes), 1);
  } else if (reduced != first) {
    // Single elements need longer runs, and a narrow matrix is read as one.
    Expr *strips = divide_up(planner, first->tiles, number(planner, USUAL_THREADS));
    spread(draft, first, expr_with_int(OP_MAX, divide_up(planner, first->tiles, strips), 1), 1);
    draft->has_varying_block = !is_fixed(draft, first);
  }
  if (reduced != first) threads = expr_div(threads, first->threads);
  walk_in_parts(draft, reduced, threads, proposal->repeat, number(planner, proposal->waves));
  if (proposal->ahead && reduced->is_looped)
    region->rows_ahead = on_sizes(planner, expr_mul(reduced->blocks, reduced->threads));
}

static void propose_loops(Draft *draft, Proposal proposal) {
  const Region *region = draft->region;
  bool has_full_store = false;
  EACH(store, region->stores) has_full_store |= (store->digits & draft->partial) != 0;
  // A window's loads fill the registers, though few of them come from memory.
  bool may_prefetch = has_full_store && draft->planner->mode == MODE_VECTOR &&
                      reduced_band(draft) + 1 == region->bands.items + region->bands.count;
  EACH_CHOICE(repeat, draft, "repeat", 1, 2, 4, 8, 16) {
    if (!may_repeat(draft, *repeat, 2 * registers_per_tile(draft, ~0ULL))) continue;
    EACH_CHOICE(waves, draft, "waves", 1, 2, 3, 4, 6) {
      proposal.repeat = *repeat;
      proposal.waves = *waves;
      proposal.ahead = may_prefetch && *repeat == 1;
      if (*waves * proposal.threads <= 6 * USUAL_THREADS || knob(draft->planner->options, "waves", 0))
        propose(draft, proposal);
    }
  }
}

void propose_parts(Draft *draft) {
  const Band *first = draft->region->bands.items, *reduced = reduced_band(draft);
  if (!reduced) {
    propose_pointwise(draft);
    return;
  }
  Proposal proposal = {lay_out_parts, reduced == first ? STRATEGY_ROW_PARTS : STRATEGY_COLUMN_PARTS,
                       .threads = USUAL_THREADS};
  if (reduced == first || tile_elements(draft->region, first->set) == 1) {
    propose_loops(draft, proposal);
    // Single elements come in rows of any width, which a larger block fits better.
    proposal.threads *= 2;
    if (reduced != first) propose_loops(draft, proposal);
    return;
  }
  int last = 0;
  EACH_CHOICE(lanes, draft, "lanes", 8, 16, 32, 64) {
    proposal.lanes = at_most_tiles(draft, first, *lanes);
    if (proposal.lanes != last) propose_loops(draft, proposal);
    last = proposal.lanes;
  }
}
