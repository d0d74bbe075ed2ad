// Groups a region's digits into bands, and maps the bands to threads and blocks.
#include <assert.h>

#include "passes/schedule/bands.h"

enum {
  SMALL_ELEMENTS = 1 << 19,
  COLUMN_REPEAT = 8,
  REGISTERS_PER_SM = 65536,
  SHORT_COLUMN = 32,
  TRANSPOSED_SIDE = 64,
  MOST_TRANSPOSED = 3,
  EXCHANGE_BYTES = 16384 + 2048
};

static bool is_placed(const Region *region, const Digit *digit) {
  EACH(band, region->bands) {
    if (band->set & digit->bit) return true;
  }
  return is_whole(digit);
}

static bool are_reduced_alike(const Region *region, const Digit *first, const Digit *second) {
  EACH(reduction, region->reductions) {
    if (!((*reduction)->over & first->bit) != !((*reduction)->over & second->bit)) return false;
  }
  return !(region->fenced & first->bit) == !(region->fenced & second->bit);
}

// Fastest first: the bits of butterflies, which must lie within a warp, then the access's own order.
static DigitList order_of(const Draft *draft, const Access *access) {
  DigitList order = {0};
  const DigitList *all = &draft->region->digits;
  VarSet listed = 0;
  for (int pass = 0; pass < 3; pass++) {
    int count = pass == 1 ? (access ? access->order.count : 0) : all->count;
    for (int i = 0; i < count; i++) {
      Digit *digit = pass == 1 ? access->order.items[i] : all->items[count - 1 - i];
      if (digit->bit & listed || (pass == 0 && !digit->is_picked)) continue;
      listed |= digit->bit;
      PUSH(draft->planner->arena, &order, digit);
    }
  }
  return order;
}

// A band of `first` and the digits after it that are reduced alike, up to `stop`.
static void add_band(Draft *draft, const DigitList *order, const Digit *first, const Digit *stop) {
  Planner *planner = draft->planner;
  Band band = {.tiles = number(planner, 1), .is_blocking = first->bit & draft->blocking};
  for (int i = 0; i < order->count && order->items[i] != stop; i++) {
    Digit *digit = order->items[i];
    if (is_placed(draft->region, digit) || !are_reduced_alike(draft->region, first, digit)) continue;
    PUSH(planner->arena, &band.digits, digit);
    band.set |= digit->bit;
    band.tiles = on_sizes(planner, expr_mul(band.tiles, tiles_of(digit)));
  }
  spread(planner, &band, number(planner, 1), 1);
  PUSH(planner->arena, &draft->region->bands, band);
}

static void form_bands(Draft *draft) {
  Region *region = draft->region;
  region->bands.count = 0;
  DigitList order = order_of(draft, draft->leading);
  // In a transposition the first band ends where the other side's order takes over.
  const Digit *across = draft->crossed && !draft->blocking ? fastest_digit(draft->crossed) : NULL;
  EACH(digit, order) {
    if ((*digit)->bit & region->fenced && !is_placed(region, *digit)) add_band(draft, &order, *digit, NULL);
  }
  EACH(digit, order) {
    if (!region->bands.count && !is_placed(region, *digit))
      add_band(draft, &order, *digit, across == *digit ? NULL : across);
  }
  if (draft->crossed) order = order_of(draft, draft->crossed);
  EACH(digit, order) {
    if (!is_placed(region, *digit)) add_band(draft, &order, *digit, NULL);
  }
  if (region->bands.count) return;
  // One tile in all, in a block that may be as large as its neighbours'.
  Band lone = {.tiles = number(draft->planner, 1)};
  spread(draft->planner, &lone, lone.tiles, 1);
  PUSH(draft->planner->arena, &region->bands, lone);
}

static void lay_out_pointwise(Draft *draft, Band *band) {
  const PassOptions *options = draft->planner->options;
  int repeat = draft->is_small ? 1 : tiles_for_bytes(draft, tile_elements(draft->region, ~0ULL) > 1 ? 32 : 16);
  if (reduced_digits(&draft->region->reductions, REDUCE_CHAIN))
    repeat = 1;
  else
    repeat = knob(options, "repeat", repeat);
  const Region *neighbour = draft->neighbour && !draft->neighbour->cluster ? draft->neighbour : NULL;
  spread(draft->planner, band, neighbour ? neighbour->threads : number(draft->planner, flexible_threads(draft)),
         repeat);
  if (neighbour) draft->region->max_threads = neighbour->max_threads;
  draft->region->is_brief = draft->is_small;
  draft->region->summary = "pointwise";
}

static int at_most_tiles(Planner *planner, const Band *band, int threads) {
  return expr_is_const(band->tiles) ? (int)power_of_two_for(planner, band->tiles, 1, threads)->integer : threads;
}

// None where an index is itself loaded, since it would have to cross first.
static ExprList crossed_offsets(const Draft *draft) {
  ExprList offsets = {0}, all = store_expressions(draft->planner->arena, &draft->region->stores);
  EACH(e, all) {
    if ((*e)->op == OP_CONVERT && (*e)->type == TYPE_INDEX && !(*e)->on_host) return offsets;
  }
  int count = 0;
  EACH(access, draft->accesses) {
    bool is_crossed = access->run && fastest_digit(access) == fastest_digit(draft->crossed);
    if (is_crossed && access->digits & fastest_digit(draft->leading)->bit && ++count <= MOST_TRANSPOSED)
      PUSH(draft->planner->arena, &offsets, access->offset);
  }
  if (count > MOST_TRANSPOSED) offsets.count = 0;
  return offsets;
}

static void lay_out_transposed(Draft *draft, Band *along, Band *across) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  if (draft->transposes) region->transposed = crossed_offsets(draft);
  int crossed = region->transposed.count, bytes = 4;
  EACH(access, draft->accesses) bytes = type_bytes(type_computed_as(access->buffer->storage)) > 4 ? 8 : bytes;
  if (crossed) {
    int side = crossed * bytes == 4 ? TRANSPOSED_SIDE : WARP, width = side;
    if (side > WARP && planner->mode == MODE_SCALAR && ask(planner, expr_with_int(OP_LE, along->tiles, WARP)))
      width = WARP;
    int height = side * side / width;
    along->threads = number(planner, WARP);
    along->repeat = width / WARP;
    along->blocks = divide_up(planner, along->tiles, number(planner, width));
    across->threads = number(planner, USUAL_THREADS / WARP);
    across->repeat = height / (USUAL_THREADS / WARP);
    across->blocks = divide_up(planner, across->tiles, number(planner, height));
    region->shared_bytes += crossed * height * (width + 1) * bytes;
    region->registers = 48;
    region->summary = "tiles transposed through shared memory";
    return;
  }
  int threads = knob(planner->options, "threads", USUAL_THREADS);
  int lanes = knob(planner->options, "lanes", 8),
      rows = at_most_tiles(planner, across, threads / at_most_tiles(planner, along, lanes));
  spread(planner, along, number(planner, threads / rows), 1);
  spread(planner, across, number(planner, rows), 1);
  // Room for all of its loads at once, which the assembler would otherwise trade for occupancy.
  region->registers = 20 + (registers_per_tile(draft, ~0ULL) > 64 ? registers_per_tile(draft, ~0ULL) : 64);
  region->summary = "tiles transposed in registers";
}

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

static void lay_out_partial(Draft *draft) {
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
  bool is_scalar_columns = reduced != first && tile_elements(region, first->set) == 1;
  region->max_threads = is_scalar_columns ? 2 * USUAL_THREADS : USUAL_THREADS;
  region->min_blocks = knob(planner->options, "waves", is_scalar_columns || has_full_store(draft) ? 2 : 4);
  Expr *threads = number(planner, region->max_threads), *blocks_per_sm = number(planner, region->min_blocks);
  region->summary = "blocks reduce parts of a row";
  if (reduced != first) {
    spread(planner, first, column_lanes(draft, first), 1);
    threads = expr_div(threads, first->threads);
    region->summary = "blocks reduce parts of columns";
  }
  if (is_scalar_columns && !has_full_store(draft) && region->min_blocks == 2) {
    region->min_blocks = 3;
    blocks_per_sm = expr_select(expr_with_int(OP_LE, expr_mul(threads, first->threads), 7 * region->max_threads / 8),
                                number(planner, 3), blocks_per_sm);
  }
  walk_in_parts(draft, reduced, threads, knob(planner->options, "repeat", tiles_for_bytes(draft, 64)), blocks_per_sm);
}

// The first band is not reduced, and a later one is, within the block.
static void lay_out_columns(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  Band *first = region->bands.items, *column = NULL;
  EACH(band, region->bands) {
    if (band->is_blocking) walk(planner, band, number(planner, 1), 1, number(planner, 1));
    if (band->is_blocking && !column) column = band;
  }
  assert(column);
  int elements = tile_elements(region, ~0ULL), registers = registers_per_tile(draft, column->set);
  int repeat = knob(planner->options, "repeat", registers > 12 ? 2 : registers > 6 ? 4 : COLUMN_REPEAT);
  region->max_threads = USUAL_THREADS;
  if (reduced_digits(&region->reductions, REDUCE_SCAN)) {
    spread(planner, first, number(planner, USUAL_THREADS / 4), 1);
    walk(planner, column, number(planner, 1), repeat, number(planner, 1));
    region->summary = "threads scan down columns";
    return;
  }
  bool merges = region->reductions.items[0]->merges, is_invariant = planner->options->batch_invariant;
  if (!merges && !is_invariant &&
      ask(planner, expr_with_int(OP_LE, column->tiles, expr_is_const(column->tiles) ? repeat : SHORT_COLUMN))) {
    walk(planner, column, number(planner, 1), expr_is_const(column->tiles) ? repeat : (repeat + 1) / 2,
         number(planner, 1));
    spread(planner, first, number(planner, flexible_threads(draft)), 1);
    region->summary = "short columns, a thread each";
    return;
  }
  int lanes = knob(planner->options, "lanes", elements > 1 || merges || is_invariant ? 8 : WARP);
  // Narrow states come in many parts, which one turn should take.
  if (merges && is_known(planner, expr_with_int(OP_LE, first->tiles, 1024))) lanes = 4;
  if (!is_invariant) lanes = at_most_tiles(planner, first, lanes);
  int most = (expr_is_const(column->tiles) && elements > 1 ? 2 : 1) * USUAL_THREADS / lanes;
  Expr *threads = number(planner, USUAL_THREADS / lanes);
  bool is_held = !merges && !is_invariant && ask(planner, expr_with_int(OP_LE, column->tiles, (int64_t)most * repeat));
  if (merges)
    threads = power_of_two_for(planner, divide_up(planner, column->tiles, number(planner, repeat / 2 + 1)), 1,
                               (int)threads->integer);
  if (is_held && expr_is_const(column->tiles))
    threads = power_of_two_for(planner, divide_up(planner, column->tiles, number(planner, repeat)), 1, most);
  walk(planner, column, threads, repeat, number(planner, 1));
  column->is_looped &= !is_held;
  spread(planner, first, expr_with_int(OP_MAX, expr_div(number(planner, USUAL_THREADS), threads), lanes), 1);
  if (merges) region->threads = number(planner, USUAL_THREADS);
  region->is_brief = merges;
  if (!is_held && !merges && elements > COLUMN_REPEAT) {
    // So many sums leave room for few blocks, which then cannot hide each other's waiting.
    region->registers = 128;
  }
  region->stays_packed = is_held;
  region->loads_late = is_held;
  region->summary = merges ? "parts merged" : is_held ? "columns held by a block" : "columns streamed by a block";
}

void lay_out(Draft *draft) {
  Region *region = draft->region;
  form_bands(draft);
  Band *bands = region->bands.items;
  bool blocks = false;
  EACH(band, region->bands) {
    blocks |= band->is_blocking;
    if (band->set & reduced_digits(&region->reductions, REDUCE_CHAIN))
      walk(draft->planner, band, band->threads, 1, band->threads);
  }
  bool is_crossed = draft->crossed && !blocks && region->bands.count >= 2 &&
                    bands[1].digits.items[0] == fastest_digit(draft->crossed);
  region->summary = "one thread";
  if (bands[0].is_blocking)
    lay_out_rows(draft);
  else if (blocks)
    lay_out_columns(draft);
  else if (reduced_digits(&region->reductions, REDUCE_CHAIN)) {
    if (!bands[0].is_looped || region->bands.count > 1)
      lay_out_pointwise(draft, bands[0].is_looped ? &bands[1] : bands);
  } else if (is_crossed)
    lay_out_transposed(draft, &bands[0], &bands[1]);
  else if (draft->partial)
    lay_out_partial(draft);
  else
    lay_out_pointwise(draft, bands);
}

static bool picks_stay_in_warps(const Region *region) {
  EACH(digit, region->digits) {
    if ((*digit)->is_picked && !is_whole(*digit) && !lane_distance(region, *digit)) return false;
  }
  return true;
}

static Expr *bytes_moved(Draft *draft) {
  Planner *planner = draft->planner;
  Expr *total = number(planner, 0);
  Map counted = {.arena = planner->arena};
  EACH(access, draft->accesses) {
    if (map_get(&counted, access->buffer)) continue;
    map_put(&counted, access->buffer, access);
    Expr *elements = volume(planner, &draft->region->digits, access->digits);
    if (access->is_store && !access->buffer->param) elements = access->buffer->elements;
    total = expr_add(total, expr_with_int(OP_MUL, elements, type_bytes(access->buffer->storage)));
  }
  return on_sizes(planner, total);
}

static void add_up(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  Expr *threads = number(planner, 1), *blocks = expr_select(region->runs_if, number(planner, 1), number(planner, 0));
  int held = tile_elements(region, ~0ULL);
  EACH(band, region->bands) {
    threads = expr_mul(threads, band->threads);
    blocks = expr_mul(blocks, band->blocks);
    held *= band->repeat;
  }
  if (!region->threads) region->threads = on_sizes(planner, threads);
  if (expr_is_const(region->threads)) region->max_threads = (int)region->threads->integer;
  if (region->registers && !region->min_blocks)
    region->min_blocks = knob(planner->options, "waves", REGISTERS_PER_SM / (region->registers * region->max_threads));
  if (region->min_blocks * region->max_threads > threads_per_sm(planner))
    region->min_blocks = threads_per_sm(planner) / region->max_threads;
  region->blocks = on_sizes(planner, blocks);
  region->bytes_moved = bytes_moved(draft);
  if (region->reductions.count && !region->staged.count) region->shared_bytes += EXCHANGE_BYTES;
  region->summary =
      arena_printf(planner->arena, "%s, %d element%s per thread", region->summary, held, held == 1 ? "" : "s");
}

void schedule_region(Planner *planner, Region *region, const Region *neighbour, bool shares_launch) {
  Draft draft = {.planner = planner,
                 .region = region,
                 .neighbour = neighbour,
                 .shares_launch = shares_launch,
                 .accesses = list_accesses(planner, &region->digits, &region->stores)};
  draft.leading = leading_access(&draft.accesses);
  draft.blocking =
      reduced_digits(&region->reductions, REDUCE_BLOCKING) | reduced_digits(&region->reductions, REDUCE_SCAN);
  draft.blocking |= region->fenced;
  draft.partial = reduced_digits(&region->reductions, REDUCE_PARTIAL);
  ExprList all = store_expressions(planner->arena, &region->stores);
  EACH(e, all) {
    if ((*e)->op == OP_REDUCE && reduction_of(*e)->kind == REDUCE_CHAIN)
      draft.chained |= reduction_of(*e)->over | variables_in(&planner->digit_use, (*e)->args[2]);
  }
  draft.is_lesser = planner->has_major_region && is_lesser_work(planner, &region->digits);
  if (!region->reductions.count && planner->mode == MODE_VECTOR && draft.leading && !draft.is_lesser)
    draft.is_small = ask(planner, expr_with_int(OP_LE, volume(planner, &region->digits, ~0ULL), SMALL_ELEMENTS));
  for (Region blank = *region;; *region = blank, draft.picks_in_thread = true) {
    choose_tile(&draft);
    lay_out(&draft);
    if (picks_stay_in_warps(region)) break;
  }
  add_up(&draft);
}
