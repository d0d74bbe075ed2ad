// Finds what kind of region this is, has its layout chosen, and derives the rest from that.
#include "passes/schedule/layout/conversions.h"
#include "passes/schedule/layout/proposals.h"

enum {
  SMALL_ELEMENTS = 1 << 19,
  EXCHANGE_BYTES = 1024,
  MOST_TAPS = 9,
  MOST_RECORD_TAPS = 64,
  STATIC_SHARED_BYTES = 32 * 1024, // a kernel may declare 48 KB, of which column merges take up to 16
};

static void propose_all(Draft *draft) {
  Region *region = draft->region;
  form_bands(draft);
  Band *bands = region->bands.items;
  bool blocks = false;
  EACH(band, region->bands) blocks |= band->is_blocking;
  bool is_crossed =
      draft->crossed && region->bands.count >= 2 && bands[1].digits.items[0] == fastest_digit(draft->crossed);
  if (draft->steps && !blocks)
    propose_steps(draft);
  else if (draft->steps || bands[0].is_blocking)
    propose_rows(draft);
  else if (blocks)
    propose_columns(draft);
  else if (draft->chained)
    propose_chains(draft);
  else if (is_crossed)
    propose_transposes(draft);
  else if (draft->partial)
    propose_parts(draft);
  else
    propose_pointwise(draft);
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

// Given no number of blocks, the assembler spills a register or two to fit one more, which the masks of ragged and
// scalar rows make likely. Given one block it takes all that it wants, which only small blocks can afford.
static bool risks_spilling(const Draft *draft) {
  const Region *region = draft->region;
  const Band *first = region->bands.items;
  if (region->reductions.count && region->reductions.items[0]->merges) return false;
  if (draft->planner->mode == MODE_VECTOR)
    return first->is_blocking && !is_fixed(draft, first) && region->max_threads < USUAL_THREADS &&
           draft->compares_places;
  if (region->cluster) return first->is_looped || first->digits.count > 1 || draft->compares_places;
  return region->max_threads <= USUAL_THREADS || (draft->planner->mode == MODE_RAGGED && region->stays_packed);
}

// It comes after the layout, which must leave each of its values blocks of their own.
static void add_slot_band(Draft *draft) {
  Region *region = draft->region;
  Band band = {.set = region->slot->bit, .tiles = region->slot->extent};
  PUSH(draft->planner->arena, &band.digits, region->slot);
  spread(draft, &band, number(draft->planner, 1), 1);
  PUSH(draft->planner->arena, &region->bands, band);
  region->rows_ahead = NULL;
}

bool complete_layout(Draft *draft, const Proposal *proposal) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  region->strategy = proposal->strategy;
  region->min_blocks = proposal->waves;
  proposal->lay_out(draft, proposal);
  if (draft->steps) lay_out_steps(draft);
  if (!convert_butterflies(draft)) return false;
  if (region->slot) add_slot_band(draft);
  if (!region->threads) {
    region->threads = number(planner, 1);
    EACH(band, region->bands) region->threads = on_sizes(planner, expr_mul(region->threads, band->threads));
  }
  // A sample's number of threads is not every launch's.
  if (expr_is_const(region->threads) && !(draft->sampled && draft->has_varying_block))
    region->max_threads = (int)region->threads->integer;
  if (!region->min_blocks && risks_spilling(draft)) region->min_blocks = 1;
  // An SM takes at most 32 blocks of 2,048 threads in all, or 16 of 1,536.
  int most_blocks = threads_per_sm(planner) / region->max_threads, slots = threads_per_sm(planner) == 2048 ? 32 : 16;
  if (most_blocks > slots) most_blocks = slots;
  if (region->min_blocks > most_blocks) region->min_blocks = most_blocks;
  if (region->reductions.count && !draft->staged)
    region->shared_bytes +=
        (region->reductions.count > 4 ? 4 : region->reductions.count) * EXCHANGE_BYTES * (region->cluster ? 4 : 1);
  convert_accesses(draft);
  return true;
}

static void add_up(Draft *draft) {
  Planner *planner = draft->planner;
  Region *region = draft->region;
  Expr *blocks = expr_select(region->runs_if, number(planner, 1), number(planner, 0));
  int held = tile_elements(region, ~draft->results);
  EACH(band, region->bands) {
    blocks = expr_mul(blocks, band->blocks);
    held *= band->set & draft->steps ? 1 : band->repeat;
  }
  region->blocks = on_sizes(planner, blocks);
  region->has_large_clusters = region->cluster && largest_cluster(planner) > PORTABLE_CLUSTER &&
                               !is_known(planner, expr_with_int(OP_LE, region->cluster, PORTABLE_CLUSTER));
  region->bytes_moved = bytes_moved(draft);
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
    const Expr *condition = (*e)->op == OP_SELECT ? (*e)->args[0] : NULL;
    draft.compares_places |=
        condition && condition->count && condition->args[0]->type == TYPE_INDEX && !condition->on_host;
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
  choose_layout(&draft, propose_all);
  add_up(&draft);
}
