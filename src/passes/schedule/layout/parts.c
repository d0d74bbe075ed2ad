// Lays out a region whose blocks each leave a part of a reduction.
#include "passes/schedule/layout/bands.h"

enum { FEW_STRIPS = 12, STENCIL_REGISTERS = 24, BUSY_REGISTERS = 8 };

static bool has_full_store(const Draft *draft) {
  EACH(store, draft->region->stores) {
    if (store->digits & draft->partial) return true;
  }
  return false;
}

// The threads that stand side by side in a block that runs down columns.
static Expr *column_lanes(Draft *draft, const Band *band) {
  Planner *planner = draft->planner;
  if (tile_elements(draft->region, band->set) > 1)
    return power_of_two_for(planner, band->tiles, 1,
                            knob(planner->options, "lanes", has_full_store(draft) ? WARP : WARP / 2));
  // Single elements need longer runs, and a narrow matrix is read as one.
  Expr *strips = divide_up(planner, band->tiles, number(planner, USUAL_THREADS));
  return on_sizes(planner, expr_with_int(OP_MAX, divide_up(planner, band->tiles, strips), 1));
}

void lay_out_partial(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  Band *first = region->bands.items, *reduced = NULL;
  EACH(band, region->bands) {
    if (!reduced && band->set & draft->partial) reduced = band;
  }
  if (!reduced) {
    lay_out_pointwise(draft, first);
    return;
  }
  // Single elements come in rows of any width, which a larger block fits better.
  bool is_simple = draft->accesses.count == 2 && region->reductions.items[0]->combiner <= COMBINE_MIN;
  bool is_scalar_columns = reduced != first && tile_elements(region, first->set) == 1 && is_simple;
  bool is_heavy = has_full_store(draft) || (!is_simple && tile_elements(region, ~0ULL) == 1);
  region->max_threads = is_scalar_columns ? 2 * USUAL_THREADS : USUAL_THREADS;
  // A small stencil has few loads from memory in each thread, and registers to spare for more threads.
  bool is_stencil = has_full_store(draft) && reduced == first && tile_elements(region, ~0ULL) <= 4 &&
                    tiles_for_bytes(draft, 64) == 1 && registers_per_tile(draft, ~0ULL) <= STENCIL_REGISTERS;
  // Long chains of instructions need more warps to hide their latency, and few loads in flight.
  bool is_busy = reduced == first && region->reductions.count == 1 &&
                 registers_per_tile(draft, ~0ULL) <= BUSY_REGISTERS &&
                 is_bound_by_instructions(planner, &region->digits, &region->stores);
  region->min_blocks = knob(planner->options, "waves",
                            is_busy                         ? 4
                            : is_stencil                    ? 3
                            : is_scalar_columns || is_heavy ? 2
                                                            : 4);
  Expr *threads = number(planner, region->max_threads), *blocks_per_sm = number(planner, region->min_blocks);
  region->strategy = STRATEGY_ROW_PARTS;
  if (reduced != first) {
    spread(planner, first, column_lanes(draft, first), 1);
    threads = expr_div(threads, first->threads);
    region->strategy = STRATEGY_COLUMN_PARTS;
  }
  if (is_scalar_columns && region->min_blocks == 2) {
    region->min_blocks = 3;
    blocks_per_sm = expr_select(expr_with_int(OP_LE, expr_mul(threads, first->threads), 7 * region->max_threads / 8),
                                number(planner, 3), blocks_per_sm);
  }
  // Moments are slow to merge, so they come in fewer parts, and leave room for the merging launch to start early.
  if (finds_moments(region->reductions.items[0]->combiner) && region->min_blocks == 4)
    blocks_per_sm =
        expr_select(expr_with_int(OP_LE, other_blocks(region, reduced), FEW_STRIPS), number(planner, 3), blocks_per_sm);
  walk_in_parts(draft, reduced, threads, knob(planner->options, "repeat", tiles_for_bytes(draft, is_busy ? 32 : 64)),
                blocks_per_sm);
  // A window's loads fill the registers, though few of them come from memory.
  if (has_full_store(draft) && reduced->repeat == 1 && reduced->is_looped && planner->mode == MODE_VECTOR &&
      reduced + 1 == first + region->bands.count)
    region->rows_ahead = on_sizes(planner, expr_mul(reduced->blocks, reduced->threads));
}
