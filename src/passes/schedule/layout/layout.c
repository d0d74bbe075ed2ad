// Groups a region's digits into bands, and maps the bands to threads and blocks.
#include <assert.h>

#include "passes/schedule/layout/bands.h"
#include "passes/schedule/layout/conversions.h"

enum {
  SMALL_ELEMENTS = 1 << 19,
  EXCHANGE_BYTES = 1024,
  MOST_TAPS = 9,
  MOST_RECORD_TAPS = 64,
  PAGES_AHEAD = 8,                 // of 4 KB, for each SM
  STATIC_SHARED_BYTES = 32 * 1024, // a kernel may declare 48 KB, of which column merges take up to 16
};

static bool is_placed(const Region *region, const Digit *digit) {
  EACH(band, region->bands) {
    if (band->set & digit->bit) return true;
  }
  return is_whole(digit) || digit->is_slot || digit->is_step;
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
  assert(first);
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

void lay_out_pointwise(Draft *draft, Band *band) {
  const PassOptions *options = draft->planner->options;
  int repeat = draft->is_small ? 1 : tiles_for_bytes(draft, tile_elements(draft->region, ~0ULL) > 1 ? 32 : 16);
  if (draft->region->slot && !draft->is_small) repeat *= 2; // each block first compares all of the slots' keys
  repeat = draft->chained ? 1 : knob(options, "repeat", repeat);
  const Region *neighbour = draft->neighbour && !draft->neighbour->cluster ? draft->neighbour : NULL;
  spread(draft->planner, band, neighbour ? neighbour->threads : number(draft->planner, flexible_threads(draft)),
         repeat);
  if (neighbour) draft->region->max_threads = neighbour->max_threads;
  draft->region->is_latency_bound = draft->is_small;
  draft->region->strategy = STRATEGY_POINTWISE;
  // A second pass has nothing to read from memory at first. It uses that time to get ahead.
  int pages = knob(options, "ahead", PAGES_AHEAD);
  if (pages > 1 && draft->region->runs_backwards && draft->region->bands.count == 1 && !draft->is_lesser &&
      !draft->is_small && draft->planner->mode == MODE_VECTOR) {
    draft->region->rows_ahead =
        number(draft->planner, -1024L * (pages * sm_count(draft->planner) / registers_per_tile(draft, ~0ULL) + 1));
    draft->region->stores_evict_first = true;
  }
}

// One thread follows each chain.
static void lay_out_chains(Draft *draft) {
  Band *other = NULL;
  EACH(band, draft->region->bands) {
    if (band->set & reduced_digits(&draft->region->reductions, REDUCE_CHAIN))
      walk(draft->planner, band, band->threads, 1, band->threads);
    else
      other = band;
  }
  if (other) lay_out_pointwise(draft, other);
  draft->region->strategy = STRATEGY_ORDERED_SCATTER;
}

static void lay_out(Draft *draft) {
  Region *region = draft->region;
  form_bands(draft);
  Band *bands = region->bands.items;
  bool blocks = false;
  EACH(band, region->bands) blocks |= band->is_blocking;
  bool is_crossed =
      draft->crossed && region->bands.count >= 2 && bands[1].digits.items[0] == fastest_digit(draft->crossed);
  if (draft->steps)
    lay_out_steps(draft);
  else if (bands[0].is_blocking)
    lay_out_rows(draft);
  else if (blocks)
    lay_out_columns(draft);
  else if (draft->chained)
    lay_out_chains(draft);
  else if (is_crossed)
    lay_out_transposed(draft);
  else if (draft->partial)
    lay_out_partial(draft);
  else
    lay_out_pointwise(draft, bands);
}

// Each access counts, up to the size of its tensor: the taps of a window share their elements, and gathers need not.
static Expr *bytes_moved(Draft *draft) {
  Planner *planner = draft->planner;
  Map taken = {.arena = planner->arena};
  BufferList buffers = {0};
  EACH(access, draft->accesses) {
    Expr *elements = volume(planner, &draft->region->digits, access->digits), *before = map_get(&taken, access->buffer);
    if (!before) PUSH(planner->arena, &buffers, access->buffer);
    if (access->is_store && !access->buffer->param) elements = access->buffer->elements;
    map_put(&taken, access->buffer, before ? expr_add(before, elements) : elements);
  }
  Expr *total = number(planner, 0);
  EACH(buffer, buffers) {
    Expr *elements = on_sizes(planner, map_get(&taken, *buffer)), *all = number(planner, 1);
    for (int d = 0; d < (*buffer)->rank; d++) all = expr_mul(all, (*buffer)->shape[d]);
    total = expr_add(total, expr_with_int(OP_MUL, expr_min(elements, all), type_bytes((*buffer)->storage)));
  }
  return on_sizes(planner, total);
}

static bool compares_places(const Draft *draft) {
  ExprList all = store_expressions(draft->planner->arena, &draft->region->stores);
  EACH(e, all) {
    const Expr *condition = (*e)->op == OP_SELECT ? (*e)->args[0] : NULL;
    if (condition && condition->count && condition->args[0]->type == TYPE_INDEX && !condition->on_host) return true;
  }
  return false;
}

// Given no number of blocks, the assembler spills a register or two to fit one more, which the masks of ragged and
// scalar rows make likely. Given one block it takes all that it wants, which only small blocks can afford.
static bool risks_spilling(const Draft *draft) {
  const Region *region = draft->region;
  const Band *first = region->bands.items;
  if (region->reductions.count && region->reductions.items[0]->merges) return false;
  if (draft->planner->mode == MODE_VECTOR)
    return first->is_blocking && !expr_is_const(first->tiles) && region->max_threads < USUAL_THREADS &&
           compares_places(draft);
  if (region->cluster) return first->is_looped || first->digits.count > 1 || compares_places(draft);
  return region->max_threads <= USUAL_THREADS || (draft->planner->mode == MODE_RAGGED && region->stays_packed);
}

// It comes after the layout, which must leave each of its values blocks of their own.
static void add_slot_band(Draft *draft) {
  Region *region = draft->region;
  Band band = {.set = region->slot->bit, .tiles = region->slot->extent};
  PUSH(draft->planner->arena, &band.digits, region->slot);
  spread(draft->planner, &band, number(draft->planner, 1), 1);
  PUSH(draft->planner->arena, &region->bands, band);
  region->rows_ahead = NULL;
}

// Only where the sizes are bound. The parts of a split reduction depend on the device, and are too small to count.
static Work work_of(const Draft *draft) {
  Planner *planner = draft->planner;
  const Region *region = draft->region;
  ExprList parts = expr_parts(expr_add(region->bytes_moved, volume(planner, &region->digits, ~0ULL)));
  EACH(part, parts) {
    if ((*part)->op == OP_VAR && (*part)->var->kind != VAR_DERIVED) return (Work){0};
  }
  return (Work){(double)constant_term(region->bytes_moved),
                estimated_instructions(planner, &region->digits, &region->stores),
                estimate(planner, expr_mul(region->blocks, region->threads))};
}

static void add_up(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  Expr *threads = number(planner, 1), *blocks = expr_select(region->runs_if, number(planner, 1), number(planner, 0));
  int held = tile_elements(region, ~draft->results);
  EACH(band, region->bands) {
    threads = expr_mul(threads, band->threads);
    blocks = expr_mul(blocks, band->blocks);
    held *= band->set & draft->steps ? 1 : band->repeat;
  }
  if (!region->threads) region->threads = on_sizes(planner, threads);
  if (expr_is_const(region->threads)) region->max_threads = (int)region->threads->integer;
  if (region->registers && !region->min_blocks)
    region->min_blocks = knob(planner->options, "waves", REGISTERS_PER_SM / (region->registers * region->max_threads));
  if (!region->min_blocks && risks_spilling(draft)) region->min_blocks = 1;
  if (region->min_blocks * region->max_threads > threads_per_sm(planner))
    region->min_blocks = threads_per_sm(planner) / region->max_threads;
  region->blocks = on_sizes(planner, blocks);
  region->has_large_clusters = region->cluster && largest_cluster(planner) > PORTABLE_CLUSTER &&
                               !is_known(planner, expr_with_int(OP_LE, region->cluster, PORTABLE_CLUSTER));
  region->bytes_moved = bytes_moved(draft);
  region->work = work_of(draft);
  if (region->reductions.count && !draft->staged)
    region->shared_bytes +=
        (region->reductions.count > 4 ? 4 : region->reductions.count) * EXCHANGE_BYTES * (region->cluster ? 4 : 1);
  region->summary = arena_printf(planner->arena, "%s, %d element%s per thread", strategy_description(region->strategy),
                                 held, held == 1 ? "" : "s");
}

int shared_room(const Launch *launch) {
  int bytes = STATIC_SHARED_BYTES;
  for (int i = 0; launch && i < launch->regions.count; i++) bytes -= launch->regions.items[i]->shared_bytes;
  return bytes;
}

static bool runs_along(const Draft *draft, VarSet digits) {
  EACH(access, draft->accesses) {
    if (access->is_major && access->run && access->order.items[0]->bit & digits) return true;
  }
  return false;
}

// Whether a load runs along a reduction that the stores run across.
static bool loads_along_columns(const Draft *draft) {
  return draft->leading && draft->leading->run && !(draft->leading->order.items[0]->bit & draft->blocking) &&
         runs_along(draft, draft->blocking);
}

// Whether one thread stores a whole record of results, as it does the scale and the codes of a quantised block.
static bool stores_records(const Draft *draft) {
  EACH(access, draft->accesses) {
    int64_t fields = 1;
    for (int i = 0; i < access->run && access->order.items[i]->is_owned; i++)
      fields *= access->order.items[i]->extent->integer;
    if (access->is_store && access->is_major && fields > MOST_TAPS && !(access->digits & draft->blocking))
      return !draft->partial && runs_along(draft, draft->blocking);
  }
  return false;
}

// A few elements are no work for threads to share, where those are better spent on long sums or on whole vectors.
static void own_short_reductions(Draft *draft) {
  Expr *taps = volume(draft->planner, &draft->region->digits, draft->blocking);
  if (draft->region->fenced || !expr_is_const(taps) ||
      taps->integer > (stores_records(draft) ? MOST_RECORD_TAPS : MOST_TAPS))
    return;
  if (!draft->partial && !loads_along_columns(draft) && !stores_records(draft)) return;
  EACH(each, draft->region->digits) {
    const Digit *digit = *each;
    // Answers given since the digit was made may be all that fixes its extent.
    bool is_plain = expr_is_const(digit->extent) && !digit->is_atomic && !digit->is_picked && !digit->may_be_empty;
    if (digit->bit & draft->blocking && !is_plain) return;
  }
  EACH(digit, draft->region->digits)(*digit)->is_owned |= ((*digit)->bit & draft->blocking) != 0;
  draft->blocking = 0;
}

// Whether the leading access runs along rows that are reduced whole, not in parts.
static bool leads_along_rows(const Draft *draft) {
  const Access *leading = draft->leading;
  return leading && leading->run && leading->order.items[0]->bit & draft->blocking && !draft->partial;
}

// A block cannot hold enough long rows to transpose them, but it can stream them as columns.
static void lead_across_long_rows(Draft *draft) {
  Planner *planner = draft->planner;
  const Access *leading = draft->leading;
  if (!leads_along_rows(draft) || draft->region->fenced || planner->mode != MODE_VECTOR ||
      planner->options->batch_invariant || reduced_digits(&draft->region->reductions, REDUCE_SCAN) ||
      estimate(planner, volume(planner, &draft->region->digits, draft->blocking)) <= LONGEST_TRANSPOSED_ROW)
    return;
  EACH(access, draft->accesses) {
    const Digit *fastest = access->run ? access->order.items[0] : NULL;
    if (fastest && access->digits == leading->digits && !(fastest->bit & draft->blocking) && !fastest->is_owned &&
        !fastest->is_picked && estimate(planner, fastest->extent) >= WARP)
      draft->leading = access;
  }
}

static VarSet result_digits(const Draft *draft, const ExprList *expressions) {
  if (!leads_along_rows(draft)) return 0;
  VarSet results = owned_digits(&draft->region->digits) & ~draft->blocking;
  EACH(access, draft->accesses) {
    if (access->digits & draft->blocking) results &= ~access->digits;
  }
  EACH(e, *expressions) {
    if ((*e)->op == OP_REDUCE) results &= ~(variables_in(&draft->planner->digit_use, *e) | reduction_of(*e)->over);
  }
  return results;
}

void schedule_region(Planner *planner, Region *region, const Launch *beside, bool is_followed) {
  Draft draft = {.planner = planner,
                 .region = region,
                 .neighbour = beside && beside->regions.count ? beside->regions.items[0] : NULL,
                 .shares_launch = beside || is_followed,
                 .shared_room = shared_room(beside),
                 .accesses = list_accesses(planner, &region->digits, &region->stores)};
  ExprList all = store_expressions(planner->arena, &region->stores);
  EACH(e, all) {
    if ((*e)->op == OP_REDUCE && reduction_of(*e)->kind == REDUCE_CHAIN)
      draft.chained |= reduction_of(*e)->over | variables_in(&planner->digit_use, (*e)->args[2]);
  }
  // The indices that a chain follows may be the most bytes, but no vector runs along them.
  if (draft.chained)
    EACH(access, draft.accesses) access->is_major = access->is_store || access->digits & ~draft.chained;
  draft.leading = leading_access(&draft.accesses);
  draft.blocking =
      reduced_digits(&region->reductions, REDUCE_BLOCKING) | reduced_digits(&region->reductions, REDUCE_SCAN);
  draft.blocking |= region->fenced;
  draft.steps = step_digits(&region->digits);
  draft.partial = reduced_digits(&region->reductions, REDUCE_PARTIAL);
  own_short_reductions(&draft);
  lead_across_long_rows(&draft);
  draft.results = result_digits(&draft, &all);
  draft.is_lesser = planner->has_major_region && is_lesser_work(planner, &region->digits);
  if (!region->reductions.count && planner->mode == MODE_VECTOR && draft.leading && !draft.is_lesser && !draft.steps &&
      !planner->has_own_guards)
    draft.is_small = ask(planner, expr_with_int(OP_LE, volume(planner, &region->digits, ~0ULL), SMALL_ELEMENTS));
  for (Region blank = *region;; *region = blank, draft.picks_in_thread = true) {
    choose_tile(&draft);
    lay_out(&draft);
    if (convert_butterflies(&draft)) break;
  }
  if (region->slot) add_slot_band(&draft);
  add_up(&draft);
  convert_accesses(&draft);
}
