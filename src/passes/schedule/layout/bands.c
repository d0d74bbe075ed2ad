#include "passes/schedule/layout/bands.h"

#include <assert.h>

Expr *power_of_two_for(Planner *planner, Expr *e, int least, int most) {
  e = on_sizes(planner, e);
  if (expr_is_const(e)) {
    while (most / 2 >= least && most / 2 >= e->integer && most > 1) most /= 2;
    return number(planner, most);
  }
  Expr *power = number(planner, most);
  for (int candidate = most / 2; candidate >= least && candidate; candidate /= 2)
    power = expr_select(expr_with_int(OP_LE, e, candidate), number(planner, candidate), power);
  return on_sizes(planner, power);
}

bool is_fixed(const Draft *draft, const Band *band) {
  return expr_is_const(band->tiles) && !(band->set & draft->sampled);
}

int at_most_tiles(const Draft *draft, const Band *band, int threads) {
  return is_fixed(draft, band) ? (int)power_of_two_for(draft->planner, band->tiles, 1, threads)->integer : threads;
}

Expr *divide_up(Planner *planner, Expr *a, Expr *b) {
  if (expr_is_const(a) && expr_is_const(b) && a->integer > 0 && b->integer > 0)
    return number(planner, (a->integer - 1) / b->integer + 1);
  return on_sizes(planner, expr_ceil_div(a, b));
}

void spread(const Draft *draft, Band *band, Expr *threads, int repeat) {
  Planner *planner = draft->planner;
  band->threads = on_sizes(planner, threads);
  // Guards that exclude each other in a way that the prover misses can leave no elements, and so no threads.
  if (expr_is(band->threads, 0)) band->threads = number(planner, 1);
  if (is_fixed(draft, band) && expr_is_const(band->threads)) {
    int64_t needed = divide_up(planner, band->tiles, band->threads)->integer;
    if (needed < repeat) repeat = needed > 0 ? (int)needed : 1;
  }
  band->repeat = repeat;
  band->blocks = divide_up(planner, band->tiles, on_sizes(planner, expr_with_int(OP_MUL, band->threads, repeat)));
}

void walk(const Draft *draft, Band *band, Expr *threads, int repeat, Expr *blocks) {
  spread(draft, band, threads, repeat);
  band->is_looped = band->set & draft->sampled || !is_known(draft->planner, expr_at_most(band->blocks, blocks));
  band->blocks = on_sizes(draft->planner, blocks);
}

int registers_per_tile(const Draft *draft, VarSet along) {
  int bytes = 0;
  EACH(access, draft->accesses) {
    if (access->is_store || !access->is_major || !(access->digits & along)) continue;
    int own = tile_elements(draft->region, access->digits) * type_bytes(access->buffer->storage);
    bytes += own < 4 ? 4 : own;
  }
  return bytes ? bytes / 4 : 1;
}

bool waits_for_a_reduction(const Draft *draft, VarSet row) {
  ExprList all = store_expressions(draft->planner->arena, &draft->region->stores);
  Map follows = {.arena = draft->planner->arena}; // what depends on a reduction along the row
  EACH(e, all) {
    bool is_along_row = (*e)->op == OP_REDUCE && reduction_of(*e)->over & row, is_later = false;
    for (int i = 0; i < (*e)->count; i++) is_later |= map_get(&follows, (*e)->args[i]) != NULL;
    if (is_along_row && is_later) return true;
    if (is_along_row || is_later) map_put(&follows, *e, *e);
  }
  EACH(store, draft->region->stores) {
    bool waits =
        map_get(&follows, store->value) || map_get(&follows, store->offset) || map_get(&follows, store->condition);
    if (store->digits & row && (waits || store->buffer->overwrites)) return true;
  }
  return false;
}

bool is_needed_again(const Draft *draft, VarSet row) {
  EACH(store, draft->region->stores) {
    if (store->digits & row) return true;
  }
  return waits_for_a_reduction(draft, row);
}

static Expr *other_blocks(const Region *region, const Band *band) {
  Expr *others = expr_index(band->tiles->pool, 1);
  EACH(other, region->bands) {
    if (other != band) others = expr_mul(others, other->blocks);
  }
  return others;
}

void walk_in_parts(Draft *draft, Band *band, Expr *threads, int repeat, Expr *blocks_per_sm) {
  Planner *planner = draft->planner;
  Expr *others = other_blocks(draft->region, band);
  // All blocks are resident at once, unless that leaves many places empty; then several waves even each other out.
  Expr *places = expr_with_int(OP_MUL, blocks_per_sm, sm_count(planner));
  others = on_sizes(planner, expr_with_int(OP_MAX, others, 1));
  Expr *is_full = expr_at_most(expr_with_int(OP_MUL, expr_mod(places, others), 6), places);
  Expr *room = expr_div(expr_select(is_full, places, expr_with_int(OP_MUL, places, 4)), others);
  spread(draft, band, threads, repeat);
  walk(draft, band, threads, repeat, expr_with_int(OP_MAX, expr_min(band->blocks, room), 1));
}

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
  spread(draft, &band, number(planner, 1), 1);
  PUSH(planner->arena, &draft->region->bands, band);
}

void form_bands(Draft *draft) {
  Region *region = draft->region;
  region->bands.count = region->bands.capacity = 0;
  region->bands.items = NULL;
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
  spread(draft, &lone, lone.tiles, 1);
  PUSH(draft->planner->arena, &region->bands, lone);
}
