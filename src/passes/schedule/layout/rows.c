// Proposes layouts of a region that reduces along its fastest digits. A row that is needed again after a reduction may
// stay in registers (held_rows.c), and any row may be streamed (streamed_rows.c). A few kinds have one way only.
#include "passes/schedule/layout/rows.h"

#include <assert.h>

enum { MOST_MAILED_BYTES = 96 }; // from each of 256 warps, which takes half of the shared memory
enum { INVARIANT_REPEAT = 4 };

static void find_bands(Rows *rows) {
  Region *region = rows->region;
  rows->count = number(rows->planner, 1);
  EACH(band, region->bands) {
    if (band->is_blocking)
      rows->row = band;
    else
      rows->count = on_sizes(rows->planner, expr_mul(rows->count, band->tiles));
  }
  assert(rows->row);
  if (region->slot) rows->count = on_sizes(rows->planner, expr_mul(rows->count, region->slot->extent));
  rows->outer = rows->row + 1 < region->bands.items + region->bands.count ? rows->row + 1 : NULL;
  rows->width = on_sizes(rows->planner, expr_with_int(OP_MUL, rows->row->tiles, rows->inner));
  rows->is_fixed = is_fixed(rows->draft, rows->row);
}

Rows rows_of(Draft *draft, const Proposal *proposal) {
  Rows rows = *(const Rows *)proposal->plan;
  rows.draft = draft;
  find_bands(&rows);
  return rows;
}

// A group that is reduced within a row, such as a block of a quantiser, shares a warp.
static void lay_out_inner_bands(Rows *rows) {
  Planner *planner = rows->planner;
  for (Band *band = rows->region->bands.items; band < rows->row; band++) {
    int threads = WARP / rows->inner;
    if (expr_is_const(band->tiles)) threads = (int)power_of_two_for(planner, band->tiles, 1, threads)->integer;
    walk(rows->draft, band, number(planner, threads), expr_is_const(band->tiles) ? 4 : 1, number(planner, 1));
    rows->inner *= (int)band->threads->integer;
    rows->registers *= band->repeat;
  }
}

void assign_rows(const Rows *rows, Expr *threads, int repeat, Expr *cluster, int block, bool is_held) {
  Planner *planner = rows->planner;
  Draft *draft = rows->draft;
  threads = on_sizes(planner, threads);
  walk(draft, rows->row, rows->inner == 1 ? threads : expr_with_int(OP_FLOOR_DIV, threads, rows->inner), repeat,
       cluster);
  rows->row->is_looped &= !is_held;
  if (!expr_is(rows->row->blocks, 1)) rows->region->cluster = rows->row->blocks;
  rows->region->threads = threads;
  rows->region->max_threads = block;
  draft->has_varying_block = !rows->is_fixed;
  if (!rows->outer) return;
  Expr *per_block = on_sizes(planner, expr_with_int(OP_MAX, expr_div(number(planner, block), threads), 1));
  spread(draft, rows->outer, per_block, 1);
  bool divides = is_known(planner, expr_with_int(OP_LE, threads, block)) && !rows->sums_columns;
  rows->region->threads = divides ? number(planner, block) : on_sizes(planner, expr_mul(threads, per_block));
}

Expr *whole_warps(Planner *planner, Expr *threads) {
  return on_sizes(planner, expr_with_int(OP_MUL, divide_up(planner, threads, number(planner, WARP)), WARP));
}

Expr *share(const Rows *rows, int ways) { return divide_up(rows->planner, rows->width, number(rows->planner, ways)); }

int picked_lanes(const Rows *rows) {
  int lanes = rows->inner;
  EACH(digit, rows->row->digits) lanes *= (*digit)->is_picked ? 2 : 1;
  return lanes > WARP ? WARP : lanes;
}

Expr *threads_for_row(const Rows *rows, int tiles_each, int least, int most) {
  Expr *wanted = share(rows, tiles_each);
  // A few lanes to a row that may be short, so that an access covers whole sectors.
  if (!rows->is_fixed) wanted = expr_max(wanted, expr_with_int(OP_MIN, share(rows, 2), 4));
  return power_of_two_for(rows->planner, wanted, least, most);
}

double row_elements(const Rows *rows, int tiles) {
  double elements = (double)tiles * tile_elements(rows->region, rows->draft->blocking);
  for (const Band *band = rows->region->bands.items; band < rows->row; band++) elements *= band->repeat;
  return elements;
}

static void lay_out_fenced(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  int repeat = LONGEST_FENCED_ROW / USUAL_THREADS / tile_elements(rows.region, rows.row->set);
  if (repeat < 2) repeat = 2;
  Expr *wanted = share(&rows, proposal->repeat < repeat ? proposal->repeat : repeat);
  Expr *threads = power_of_two_for(rows.planner, wanted, least_threads(&rows), USUAL_THREADS);
  assign_rows(&rows, threads, repeat, number(rows.planner, 1), USUAL_THREADS, true);
  lay_out_resident(&rows, proposal);
}

static void lay_out_staged(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  Expr *threads = power_of_two_for(rows.planner, share(&rows, STAGED_PER_THREAD), 1, WARP / 2);
  assign_rows(&rows, threads, 4, number(rows.planner, 1), STAGING_THREADS, false);
}

// The threads per row depend on its width alone. Held or streamed, each then adds the same elements in the same order.
static void lay_out_invariantly(Draft *draft, const Proposal *proposal) {
  Rows rows = rows_of(draft, proposal);
  Expr *threads = power_of_two_for(rows.planner, share(&rows, INVARIANT_REPEAT), least_threads(&rows), WIDEST_BLOCK);
  assign_rows(&rows, threads, INVARIANT_REPEAT, number(rows.planner, 1), USUAL_THREADS,
              proposal->strategy == STRATEGY_INVARIANT_HELD_ROWS);
  rows.region->max_threads = WIDEST_BLOCK;
  lay_out_resident(&rows, proposal);
}

// A cluster merges one state per warp, so the lanes of a warp must not keep different results.
static bool suits_cluster(const Rows *rows) {
  ExprList all = store_expressions(rows->planner->arena, &rows->region->stores);
  EACH(e, all) {
    if ((*e)->op != OP_REDUCE || reduction_of(*e)->kind == REDUCE_SCAN || !(reduction_of(*e)->over & rows->row->set))
      continue;
    if (variables_in(&rows->planner->digit_use, *e) & rows->draft->blocking) return false;
  }
  return true;
}

// The bytes that each warp of a cluster mails in one round, at most, and twice that if there are several.
static int mailed_bytes(const Rows *rows) {
  Planner *planner = rows->planner;
  ExprList all = store_expressions(planner->arena, &rows->region->stores);
  Map rounds_behind = {.arena = planner->arena}, counted = rounds_behind;
  int *bytes = NEW_ARRAY(planner->arena, int, all.count + 1), most = 0;
  EACH(e, all) {
    int *round = NEW(planner->arena, int);
    for (int i = 0; i < (*e)->count; i++) {
      const int *earlier = map_get(&rounds_behind, (*e)->args[i]);
      if (earlier && *earlier > *round) *round = *earlier;
    }
    map_put(&rounds_behind, *e, round);
    if ((*e)->op != OP_REDUCE || !(reduction_of(*e)->over & rows->row->set)) continue;
    const Reduction *reduction = reduction_of(*e);
    bool is_wide = type_bytes(reduction->type) > 4 || finds_position(reduction->combiner);
    int states = tile_elements(rows->region, variables_in(&planner->digit_use, *e) & ~reduction->over);
    if (!map_get(&counted, first_field(*e)))
      bytes[*round] += states * state_fields(reduction->combiner) * (is_wide ? 8 : 4);
    map_put(&counted, first_field(*e), *e);
    if (bytes[*round] > most) most = bytes[*round];
    ++*round;
  }
  return bytes[1] ? 2 * most : most;
}

static int band_rank(const Draft *draft, const Band *band) {
  return band->is_blocking ? 0 : band->set & draft->partial ? 1 : 2;
}

// The row's bands come first, and then the one of which a block takes several: the one that is summed, if any is.
static void order_bands(const Draft *draft) {
  Band *bands = draft->region->bands.items;
  for (int i = 1; i < draft->region->bands.count; i++) {
    for (int j = i; j && band_rank(draft, &bands[j]) < band_rank(draft, &bands[j - 1]); j--) {
      Band earlier = bands[j];
      bands[j] = bands[j - 1];
      bands[j - 1] = earlier;
    }
  }
}

static const Rows *plan_rows(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  order_bands(draft);
  Rows rows = {.draft = draft, .planner = planner, .region = region, .inner = 1};
  find_bands(&rows);
  EACH(store, region->stores) {
    rows.sums_columns |=
        is_partial(store) && store->digits & rows.row->set && rows.outer && rows.outer->set & draft->partial;
  }
  rows.registers = registers_per_tile(draft, rows.row->set);
  // What a butterfly gives is kept in place of what was loaded, and is no longer packed.
  EACH(digit, rows.row->digits) {
    if ((*digit)->is_picked && tile_elements(region, ~0ULL) > rows.registers)
      rows.registers = tile_elements(region, ~0ULL);
  }
  rows.largest_cluster =
      !region->slot && !draft->steps && suits_cluster(&rows) && mailed_bytes(&rows) <= MOST_MAILED_BYTES
          ? largest_cluster(planner)
          : 1;
  lay_out_inner_bands(&rows);
  find_bands(&rows);
  rows.is_needed_again = is_needed_again(draft, rows.row->set);
  rows.is_read_again = waits_for_a_reduction(draft, rows.row->set);
  return arena_copy(planner->arena, &rows, sizeof rows);
}

void propose_rows(Draft *draft) {
  const Rows *rows = plan_rows(draft);
  if (draft->region->fenced) {
    EACH_CHOICE(repeat, draft, "repeat", 8, 2, 1) {
      if (*repeat == 8 || rows->is_fixed || knob(draft->planner->options, "repeat", 0))
        propose_resident(rows, (Proposal){lay_out_fenced, STRATEGY_ROWS_IN_PLACE, .repeat = *repeat, .plan = rows}, 0);
    }
  } else if (draft->planner->options->batch_invariant) {
    bool is_held = rows->is_needed_again && draft->planner->mode == MODE_VECTOR &&
                   settle(draft, fits(rows, WIDEST_BLOCK * INVARIANT_REPEAT));
    Strategy strategy = is_held ? STRATEGY_INVARIANT_HELD_ROWS : STRATEGY_INVARIANT_STREAMED_ROWS;
    propose_resident(rows, (Proposal){lay_out_invariantly, strategy, .plan = rows}, 0);
  } else if (draft->staged) {
    propose(draft, (Proposal){lay_out_staged, STRATEGY_SHORT_ROWS, .plan = rows});
  } else if (!propose_few_rows(rows) && !(rows->is_needed_again && propose_held_rows(rows))) {
    propose_streamed_rows(rows);
  }
}
