// Proposes layouts of one band, whose threads never meet.
#include "passes/schedule/layout/proposals.h"

enum { MANY_LOADS = 24 }; // registers, of which the assembler would give up some for more blocks

static void spread_pointwise(Draft *draft, Band *band, const Proposal *proposal) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  const Region *neighbour = draft->neighbour && !draft->neighbour->cluster ? draft->neighbour : NULL;
  spread(draft, band, neighbour ? neighbour->threads : number(planner, proposal->threads), proposal->repeat);
  if (neighbour) region->max_threads = neighbour->max_threads;
  region->is_latency_bound = draft->is_small;
  if (proposal->ahead < 2) return;
  region->rows_ahead =
      number(planner, -1024L * (proposal->ahead * sm_count(planner) / registers_per_tile(draft, ~0ULL) + 1));
  region->stores_evict_first = true;
}

static void lay_out_pointwise(Draft *draft, const Proposal *proposal) {
  spread_pointwise(draft, draft->region->bands.items, proposal);
}

void propose_pointwise(Draft *draft) {
  const Region *region = draft->region;
  // A second pass has nothing to read from memory at first. It uses that time to get ahead.
  bool gets_ahead = region->runs_backwards && region->bands.count == 1 && !draft->is_lesser && !draft->is_small &&
                    draft->planner->mode == MODE_VECTOR;
  int registers = registers_per_tile(draft, ~0ULL);
  for (const int *threads = block_sizes(draft); *threads > 0; threads++) {
    EACH_CHOICE(repeat, draft, "repeat", 1, 2, 4, 8, 16) {
      Proposal proposal = {lay_out_pointwise, STRATEGY_POINTWISE, .threads = *threads, .repeat = *repeat,
                           .ahead = gets_ahead ? knob(draft->planner->options, "ahead", 8) : 0};
      if (!may_repeat(draft, *repeat, 2 * registers)) continue;
      if (*repeat * registers >= MANY_LOADS && !draft->neighbour)
        propose_with_caps(draft, proposal, *threads, *repeat * registers);
      else
        propose(draft, proposal);
    }
  }
}

// One thread follows each chain.
static void lay_out_chains(Draft *draft, const Proposal *proposal) {
  Band *other = NULL;
  EACH(band, draft->region->bands) {
    if (band->set & reduced_digits(&draft->region->reductions, REDUCE_CHAIN))
      walk(draft, band, band->threads, 1, band->threads);
    else
      other = band;
  }
  if (other) spread_pointwise(draft, other, proposal);
}

void propose_chains(Draft *draft) {
  propose(draft, (Proposal){lay_out_chains, STRATEGY_ORDERED_SCATTER, .threads = *block_sizes(draft), .repeat = 1});
}
