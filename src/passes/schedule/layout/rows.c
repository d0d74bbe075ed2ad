// Lays out a region that reduces along its fastest digits. A row that is needed again after a reduction stays in
// registers: those of part of a warp, a block or a cluster. Other rows are streamed.
#include <assert.h>

#include "passes/schedule/layout/bands.h"
#include "target/instructions.h"

enum { MOST_MAILED_BYTES = 96 }; // from each of 256 warps, which takes half of the shared memory
enum { WIDEST_BLOCK = 512, CLUSTER_THREADS = 256, FEW_ROWS = 64, WORKING_REGISTERS = 32, INVARIANT_REPEAT = 4 };

typedef struct {
  Draft *draft;
  Planner *planner;
  Region *region;
  Band *row;     // the last blocking band
  Band *outer;   // the band that tells rows apart, or NULL
  int inner;     // the threads that the bands before `row` take
  Expr *width;   // the threads that would take one tile of a row each
  Expr *count;   // of rows
  int registers; // per tile
  bool sums_columns;
  int largest_cluster;
} Rows;

// A group that is reduced within a row, such as a block of a quantiser, shares a warp.
static void lay_out_inner_bands(Rows *rows) {
  Planner *planner = rows->planner;
  for (Band *band = rows->region->bands.items; band < rows->row; band++) {
    int threads = WARP / rows->inner;
    if (expr_is_const(band->tiles)) threads = (int)power_of_two_for(planner, band->tiles, 1, threads)->integer;
    walk(planner, band, number(planner, threads), expr_is_const(band->tiles) ? 4 : 1, number(planner, 1));
    rows->inner *= (int)band->threads->integer;
    rows->registers *= band->repeat;
  }
}

// `threads` take a row, in each of `cluster` blocks. A block takes as many rows as fit in `block` threads.
static void assign(Rows *rows, Expr *threads, int repeat, Expr *cluster, int block, bool is_resident) {
  Planner *planner = rows->planner;
  threads = on_sizes(planner, threads);
  walk(planner, rows->row, expr_with_int(OP_FLOOR_DIV, threads, rows->inner), repeat, cluster);
  rows->row->is_looped &= !is_resident;
  if (!expr_is(rows->row->blocks, 1)) rows->region->cluster = rows->row->blocks;
  rows->region->threads = threads;
  rows->region->max_threads = block;
  if (!rows->outer) return;
  Expr *per_block = on_sizes(planner, expr_with_int(OP_MAX, expr_div(number(planner, block), threads), 1));
  spread(planner, rows->outer, per_block, 1);
  bool divides = is_known(planner, expr_with_int(OP_LE, threads, block)) && !rows->sums_columns;
  rows->region->threads = divides ? number(planner, block) : on_sizes(planner, expr_mul(threads, per_block));
}

static Expr *whole_warps(Planner *planner, Expr *threads) {
  return expr_with_int(OP_MUL, divide_up(planner, threads, number(planner, WARP)), WARP);
}

static Expr *share(const Rows *rows, int ways) {
  return divide_up(rows->planner, rows->width, number(rows->planner, ways));
}
static Expr *fits(const Rows *rows, int tiles) { return expr_with_int(OP_LE, rows->width, tiles); }
static Expr *is_few(const Rows *rows, int most) { return expr_with_int(OP_LE, rows->count, most); }

static int picked_lanes(const Rows *rows) {
  int lanes = rows->inner;
  EACH(digit, rows->row->digits) lanes *= (*digit)->is_picked ? 2 : 1;
  return lanes > WARP ? WARP : lanes;
}

// Without other rows beside it, a row still takes a whole warp.
static int least_threads(const Rows *rows) { return rows->outer ? picked_lanes(rows) : WARP; }

// A few lanes to a short row, so that an access covers whole sectors.
static Expr *side_by_side(const Rows *rows, Expr *wanted) {
  return expr_is_const(rows->width) ? wanted : expr_max(wanted, expr_with_int(OP_MIN, share(rows, 2), 4));
}

static void hold_in_warp(Rows *rows, int repeat) {
  Planner *planner = rows->planner;
  Expr *threads = power_of_two_for(planner, side_by_side(rows, share(rows, repeat)), least_threads(rows), WARP);
  if (expr_is_const(rows->width)) {
    // More lanes make longer runs, as long as they stay busy.
    int64_t width = rows->width->integer, lanes = threads->integer;
    while (lanes < 8 && width % (2 * lanes) == 0) lanes *= 2;
    threads = number(planner, lanes);
  }
  int block = rows->sums_columns ? USUAL_THREADS : flexible_threads(rows->draft);
  assign(rows, threads, repeat, number(planner, 1), block, true);
  if (rows->outer && !rows->sums_columns && rows->row->repeat * rows->registers <= 4 &&
      rows->planner->mode != MODE_RAGGED)
    spread(planner, rows->outer, rows->outer->threads, 2);
  rows->region->strategy = STRATEGY_ROW_PER_WARP;
}

// The repeat, near the usual one, that leaves the fewest threads idle.
static int snug_repeat(const Rows *rows, int usual, int blocks) {
  int best = usual;
  int64_t width = rows->width->integer, least = INT64_MAX;
  for (int repeat = usual + usual / 4; repeat > usual / 2; repeat--) {
    int64_t threads = whole_warps(rows->planner, share(rows, repeat * blocks))->integer;
    int64_t idle = 8 * (threads * repeat * blocks - width) + (repeat != usual) * width / 4;
    if (threads <= WIDEST_BLOCK && idle < least) {
      least = idle;
      best = repeat;
    }
  }
  return best;
}

// Regions share a launch only if their blocks are alike, which is worth up to twice the threads.
static int repeat_like_neighbour(const Rows *rows, int repeat) {
  const Region *neighbour = rows->draft->neighbour;
  if (!neighbour || neighbour->cluster || neighbour->strategy != STRATEGY_ROW_PER_BLOCK) return repeat;
  for (int fewer = repeat; 2 * fewer >= repeat; fewer--)
    if (on_sizes(rows->planner, whole_warps(rows->planner, share(rows, fewer))) == neighbour->threads) return fewer;
  return repeat;
}

static void hold_in_block(Rows *rows, int repeat) {
  Planner *planner = rows->planner;
  if (expr_is_const(rows->width) && !rows->sums_columns && !knob(planner->options, "repeat", 0))
    repeat = repeat_like_neighbour(rows, snug_repeat(rows, repeat, 1));
  Expr *threads = whole_warps(planner, share(rows, repeat));
  if (!expr_is_const(rows->width) && !rows->sums_columns)
    threads = expr_select(is_few(rows, FEW_ROWS),
                          expr_with_int(OP_MIN, whole_warps(planner, rows->width), WIDEST_BLOCK), threads);
  assign(rows, threads, repeat, number(planner, 1), rows->sums_columns ? USUAL_THREADS : 1, true);
  rows->region->max_threads = WIDEST_BLOCK;
  rows->region->strategy = STRATEGY_ROW_PER_BLOCK;
}

typedef struct {
  int threads, repeat;
} Portion;

// What each block of a cluster takes. Small blocks overlap best, but a ragged row gains from having fewer to wait for.
// The longest rows take up to half of each SM's registers.
static Portion cluster_portion(const Rows *rows, int repeat) {
  Portion portion = {CLUSTER_THREADS, repeat};
  if (expr_is_const(rows->width)) {
    int64_t needed = share(rows, rows->largest_cluster * CLUSTER_THREADS)->integer;
    if (needed <= repeat)
      portion.threads = rows->planner->mode == MODE_RAGGED ? WIDEST_BLOCK : CLUSTER_THREADS;
    else if ((needed + 1) / 2 * rows->registers <= WORKING_REGISTERS)
      portion = (Portion){WIDEST_BLOCK, (int)(needed + 1) / 2 > repeat ? (int)(needed + 1) / 2 : repeat};
    else if (needed * rows->registers <= 3 * WORKING_REGISTERS)
      portion.repeat = (int)needed;
  }
  const PassOptions *options = rows->planner->options;
  return (Portion){knob(options, "threads", portion.threads), knob(options, "repeat", portion.repeat)};
}

static void hold_in_cluster(Rows *rows, Portion portion) {
  Planner *planner = rows->planner;
  int largest = rows->largest_cluster, most_threads = portion.threads, repeat = portion.repeat;
  // Mail is undefined in a launch that is no cluster.
  Expr *wanted = expr_with_int(OP_MAX, share(rows, repeat * most_threads), 2);
  Expr *cluster = on_sizes(planner, expr_with_int(OP_MIN, wanted, largest));
  if (!expr_is_const(rows->width))
    cluster =
        on_sizes(planner, expr_select(is_few(rows, sm_count(planner) / largest), number(planner, largest), cluster));
  Expr *threads = whole_warps(planner, divide_up(planner, rows->width, expr_with_int(OP_MUL, cluster, repeat)));
  assign(rows, expr_with_int(OP_MIN, threads, most_threads), repeat, cluster, 1, true);
  rows->region->max_threads = most_threads;
  // A cluster's blocks all load at once and then all compute. Asking for a later cluster's row keeps the bus busy,
  // unless instructions are what is short.
  const Region *region = rows->region;
  bool is_light = rows->draft->leading->is_store && region->digits.count == 2;
  int pages = knob(planner->options, "ahead", is_light ? 8 : 1);
  if (pages > 1 && rows->outer && rows->outer + 1 == region->bands.items + region->bands.count)
    rows->region->rows_ahead =
        divide_up(planner, number(planner, (int64_t)pages * sm_count(planner) * 1024 / rows->registers), rows->width);
  rows->region->strategy = STRATEGY_ROW_PER_CLUSTER;
}

// With few rows latency rules, so each is spread as thin as it goes.
static bool hold_thinly(Rows *rows, int repeat) {
  Planner *planner = rows->planner;
  if (planner->mode != MODE_VECTOR || !expr_is_const(rows->width) || rows->draft->partial ||
      rows->draft->shares_launch || rows->draft->steps)
    return false;
  int largest = rows->largest_cluster, blocks = rows->width->integer <= 2 * 2 * WIDEST_BLOCK ? 1 : largest;
  int most_threads =
      blocks == 1
          ? 2 * WIDEST_BLOCK
          : knob(planner->options, "threads",
                 rows->width->integer <= (int64_t)blocks * repeat * CLUSTER_THREADS ? CLUSTER_THREADS : WIDEST_BLOCK);
  int64_t needed = share(rows, most_threads * blocks)->integer;
  if (needed > (blocks == 1 ? (repeat + 1) / 2 : repeat) || rows->width->integer <= WARP) return false;
  if (!ask(planner, is_few(rows, blocks == 1 ? FEW_ROWS : 2 * sm_count(planner) / largest))) return false;
  assign(rows, whole_warps(planner, share(rows, (int)needed * blocks)), (int)needed, number(planner, blocks), 1, true);
  rows->region->loads_early = rows->region->is_latency_bound = true;
  rows->region->strategy = blocks == 1 ? STRATEGY_FEW_ROWS_IN_BLOCKS : STRATEGY_FEW_ROWS_IN_CLUSTERS;
  return true;
}

// A block is idle on the bus while it computes, so an SM needs several. Where this count is too rough, a cap would
// only spill.
static void cap_registers(Rows *rows) {
  const Draft *draft = rows->draft;
  Region *region = rows->region;
  if (tile_elements(region, ~draft->blocking) > 1 || draft->crossed || region->max_threads <= USUAL_THREADS / 2) return;
  if (reduced_digits(&region->reductions, REDUCE_SCAN) && draft->leading->is_store) return;
  bool has_weights = false, is_fixed = expr_is_const(rows->width), is_vector = rows->planner->mode == MODE_VECTOR;
  EACH(access, draft->accesses) has_weights |= !access->is_major && access->digits & rows->row->set;
  if (!is_fixed && (has_weights || !is_vector || !region->cluster || region->reductions.count == 1)) return;
  int working = WORKING_REGISTERS;
  // With no mask between its tiles, the assembler works on several at once.
  bool is_unmasked = is_fixed && region->rows_ahead && expr_is_const(rows->row->threads) &&
                     rows->width->integer % span_of(rows->row) == 0;
  if (!is_fixed || is_unmasked || (has_weights && region->cluster)) working += WORKING_REGISTERS / 2;
  if (has_weights && rows->inner > 1) working += WORKING_REGISTERS; // groups are reduced once they are weighted
  if (!is_vector && rows->row->digits.count > 1) working = 3 * WORKING_REGISTERS;
  region->registers = rows->row->repeat * rows->registers + working;
}

static bool hold(Rows *rows) {
  Planner *planner = rows->planner;
  Mode mode = planner->mode;
  if ((mode == MODE_GENERAL || knob(planner->options, "stream", 1) == 2) && !rows->sums_columns && !rows->draft->steps)
    return false;
  int registers = rows->registers, is_scalar = tile_elements(rows->region, rows->draft->blocking) == 1;
  int repeat = is_scalar && registers <= 4 ? 8 : registers <= 12 ? 4 : registers <= 24 ? 2 : 1;
  if (rows->sums_columns) repeat = is_scalar ? 8 : 2;
  repeat = knob(planner->options, "repeat", repeat);
  // Where instructions take much of the time, more and smaller blocks let one's loads run under another's work.
  bool stays_short = is_known(planner, fits(rows, rows->largest_cluster * CLUSTER_THREADS * repeat)) &&
                     2 * estimated_instructions(planner, &rows->region->digits, &rows->region->stores) >
                         INSTRUCTIONS_PER_BYTE * bytes_of_buffers(planner, &rows->draft->accesses);
  int long_repeat = knob(planner->options, "repeat", registers <= 4 && !is_scalar && !stays_short ? 8 : repeat);
  Portion portion = cluster_portion(rows, long_repeat);
  // A ragged row pays for its ends once per warp.
  int warp_repeat = mode == MODE_RAGGED ? long_repeat : repeat;
  if (hold_thinly(rows, repeat)) return true;
  if (ask(planner, fits(rows, WARP * warp_repeat))) {
    hold_in_warp(rows, warp_repeat);
  } else if (is_scalar && !rows->sums_columns && mode == MODE_SCALAR && !expr_is_const(rows->width) &&
             !rows->draft->steps) {
    return false;
  } else if (ask(planner, fits(rows, WIDEST_BLOCK * repeat))) {
    hold_in_block(rows, repeat);
  } else if (rows->sums_columns) {
    // The caller made sure that it fits, at some cost in registers.
    while (!is_known(planner, fits(rows, WIDEST_BLOCK * repeat)) && WIDEST_BLOCK * repeat < 2 * WIDEST_COLUMN_SUMS)
      repeat++;
    hold_in_block(rows, repeat);
  } else if (!is_scalar && !rows->draft->steps &&
             ask(planner, fits(rows, rows->largest_cluster * portion.threads * portion.repeat))) {
    hold_in_cluster(rows, portion);
  } else {
    return false;
  }
  Region *region = rows->region;
  region->stays_packed = rows->row->repeat * registers > 16;
  region->loads_late = region->stays_packed || mode == MODE_RAGGED;
  if (region->stays_packed && !is_scalar && !rows->draft->steps) cap_registers(rows);
  int loaded = rows->row->repeat * registers;
  if (knob(planner->options, "keep", 2) == 2)
    region->kept_values = region->registers || loaded > WORKING_REGISTERS ? loaded : WORKING_REGISTERS;
  return true;
}

static void stream(Rows *rows, bool is_read_again) {
  Planner *planner = rows->planner;
  int repeat = knob(planner->options, "repeat", tiles_for_bytes(rows->draft, 64)), largest = rows->largest_cluster;
  int elements = tile_elements(rows->region, ~rows->draft->results);
  int block = knob(planner->options, "threads", elements > WARP ? flexible_threads(rows->draft) : USUAL_THREADS);
  bool has_scan = reduced_digits(&rows->region->reductions, REDUCE_SCAN),
       merges = rows->region->reductions.items[0]->merges;
  if (merges && !rows->outer && !rows->draft->shares_launch &&
      !is_known(planner, expr_substitute(fits(rows, block * repeat), &planner->variant.derived)))
    block = 2 * WIDEST_BLOCK;
  bool may_cluster = largest > 1 && !has_scan && !merges && !rows->draft->is_lesser && !rows->draft->partial &&
                     planner->mode <= MODE_RAGGED && elements > 1;
  // Rows that are read again are few at a time, so that they are still in L2.
  Expr *is_long = expr_less(number(planner, 2LL * block * repeat), rows->width);
  if (may_cluster && ask(planner, is_read_again ? is_long : expr_and(is_long, is_few(rows, 2 * sm_count(planner))))) {
    // Rounded up, these still fit in one wave.
    Expr *wanted =
        expr_min(share(rows, block), divide_up(planner, number(planner, 3LL * sm_count(planner)), rows->count));
    Expr *cluster = is_read_again ? number(planner, largest) : power_of_two_for(planner, wanted, 2, largest);
    assign(rows, number(planner, is_read_again ? WIDEST_BLOCK : block), repeat, cluster, 1, false);
    rows->region->strategy = STRATEGY_ROW_STREAMED_BY_CLUSTER;
    return;
  }
  int turns = planner->mode == MODE_RAGGED ? 4 : 2;
  Expr *wanted = share(rows, merges ? 1 : turns * repeat);
  if (expr_is_const(rows->width) && rows->width->integer <= (int64_t)WARP * repeat) wanted = share(rows, repeat);
  Expr *threads =
      rows->outer ? power_of_two_for(planner, merges ? wanted : side_by_side(rows, wanted), picked_lanes(rows), block)
                  : number(planner, block);
  assign(rows, threads, repeat, number(planner, 1), block, false);
  rows->region->is_latency_bound = merges || !rows->outer;
  rows->region->strategy = is_read_again ? STRATEGY_REREAD_ROWS : STRATEGY_STREAMED_ROWS;
}

static void lay_out_fenced(Rows *rows) {
  int repeat = LONGEST_FENCED_ROW / USUAL_THREADS / tile_elements(rows->region, rows->row->set);
  if (repeat < 2) repeat = 2;
  int wanted = knob(rows->planner->options, "repeat", rows->registers > 12 && expr_is_const(rows->width) ? 1 : repeat);
  Expr *threads = power_of_two_for(rows->planner, share(rows, wanted < repeat ? wanted : repeat), least_threads(rows),
                                   USUAL_THREADS);
  assign(rows, threads, repeat, number(rows->planner, 1), USUAL_THREADS, true);
  rows->region->strategy = STRATEGY_ROWS_IN_PLACE;
}

static void lay_out_staged(Rows *rows) {
  Planner *planner = rows->planner;
  Expr *threads = power_of_two_for(planner, share(rows, STAGED_PER_THREAD), 1, WARP / 2);
  assign(rows, threads, 4, number(planner, 1), STAGING_THREADS, false);
  rows->region->strategy = STRATEGY_SHORT_ROWS;
}

// The threads per row depend on its width alone. Held or streamed, each then adds the same elements in the same order.
static void lay_out_invariantly(Rows *rows, bool is_read_again) {
  Planner *planner = rows->planner;
  Expr *threads = power_of_two_for(planner, share(rows, INVARIANT_REPEAT), least_threads(rows), WIDEST_BLOCK);
  bool is_held =
      is_read_again && planner->mode == MODE_VECTOR && ask(planner, fits(rows, WIDEST_BLOCK * INVARIANT_REPEAT));
  assign(rows, threads, INVARIANT_REPEAT, number(planner, 1), USUAL_THREADS, is_held);
  rows->region->max_threads = WIDEST_BLOCK;
  rows->region->strategy = is_held ? STRATEGY_INVARIANT_HELD_ROWS : STRATEGY_INVARIANT_STREAMED_ROWS;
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

void lay_out_rows(Draft *draft) {
  order_bands(draft);
  Planner *planner = draft->planner;
  Region *region = draft->region;
  Rows rows = {.draft = draft, .planner = planner, .region = region, .inner = 1, .count = number(planner, 1)};
  EACH(band, region->bands) {
    if (band->is_blocking)
      rows.row = band;
    else
      rows.count = on_sizes(planner, expr_mul(rows.count, band->tiles));
    spread(planner, band, number(planner, 1), 1);
  }
  assert(rows.row);
  if (region->slot) rows.count = on_sizes(planner, expr_mul(rows.count, region->slot->extent));
  if (rows.row + 1 < region->bands.items + region->bands.count) rows.outer = rows.row + 1;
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
  rows.width = on_sizes(planner, expr_with_int(OP_MUL, rows.row->tiles, rows.inner));
  bool is_read_again = is_needed_again(draft, rows.row->set);
  if (region->fenced)
    lay_out_fenced(&rows);
  else if (planner->options->batch_invariant)
    lay_out_invariantly(&rows, is_read_again);
  else if (draft->staged)
    lay_out_staged(&rows);
  else if (is_read_again ? !hold(&rows) : !hold_thinly(&rows, 4))
    stream(&rows, waits_for_a_reduction(draft, rows.row->set));
  if (!rows.sums_columns || rows.row->is_looped) return;
  // With 128 registers each an SM holds 512 threads, and twice as many where little is held.
  bool is_light = expr_is_const(rows.width) && planner->mode == MODE_VECTOR && !draft->leading->is_store &&
                  rows.row->repeat * rows.registers <= 8;
  Expr *blocks_per_sm =
      on_sizes(planner, expr_div(number(planner, is_light ? 2 * WIDEST_BLOCK : WIDEST_BLOCK), region->threads));
  if (knob(planner->options, "waves", 0)) blocks_per_sm = number(planner, knob(planner->options, "waves", 0));
  // Short rows come several at a time, to keep enough loads in flight.
  int held = rows.row->repeat * rows.registers * (is_light ? 2 : 1);
  int at_once = expr_is_const(rows.width) && planner->mode == MODE_VECTOR && held <= 8 ? 2 : 1;
  walk_in_parts(draft, rows.outer, rows.outer->threads, knob(planner->options, "reuse", at_once), blocks_per_sm);
  region->max_threads = WIDEST_BLOCK;
  region->min_blocks = expr_is_const(blocks_per_sm) ? (int)blocks_per_sm->integer : 1;
  region->rows_ahead =
      on_sizes(planner, expr_with_int(OP_MUL, expr_mul(rows.outer->blocks, rows.outer->threads), rows.outer->repeat));
  region->stores_evict_first = true;
  region->strategy = STRATEGY_ROWS_AND_COLUMN_SUMS;
}
