#include "passes/schedule/layout/bands.h"

Expr *power_of_two_for(Planner *planner, Expr *e, int least, int most) {
  e = on_sizes(planner, e);
  Expr *power = number(planner, most);
  for (int candidate = most / 2; candidate >= least && candidate; candidate /= 2)
    power = expr_select(expr_with_int(OP_LE, e, candidate), number(planner, candidate), power);
  return on_sizes(planner, power);
}

int at_most_tiles(Planner *planner, const Band *band, int threads) {
  return expr_is_const(band->tiles) ? (int)power_of_two_for(planner, band->tiles, 1, threads)->integer : threads;
}

Expr *divide_up(Planner *planner, Expr *a, Expr *b) { return on_sizes(planner, expr_ceil_div(a, b)); }

int flexible_threads(const Draft *draft) {
  return knob(draft->planner->options, "threads", draft->shares_launch ? USUAL_THREADS : USUAL_THREADS / 2);
}

void spread(Planner *planner, Band *band, Expr *threads, int repeat) {
  band->threads = on_sizes(planner, threads);
  if (expr_is_const(band->tiles) && expr_is_const(band->threads)) {
    int64_t needed = divide_up(planner, band->tiles, band->threads)->integer;
    if (needed < repeat) repeat = needed > 0 ? (int)needed : 1;
  }
  band->repeat = repeat;
  band->blocks = divide_up(planner, band->tiles, expr_with_int(OP_MUL, band->threads, repeat));
}

void walk(Planner *planner, Band *band, Expr *threads, int repeat, Expr *blocks) {
  spread(planner, band, threads, repeat);
  band->is_looped = !is_known(planner, expr_at_most(band->blocks, blocks));
  band->blocks = on_sizes(planner, blocks);
}

static int bytes_per_tile(const Draft *draft, VarSet along, int least_per_element) {
  int bytes = 0;
  EACH(access, draft->accesses) {
    if (access->is_store || !access->is_major || !(access->digits & along)) continue;
    int elements = tile_elements(draft->region, access->digits), size = type_bytes(access->buffer->storage);
    bytes += elements * size < least_per_element ? least_per_element : elements * size;
  }
  return bytes;
}

int registers_per_tile(const Draft *draft, VarSet along) {
  int registers = bytes_per_tile(draft, along, 4) / 4;
  return registers ? registers : 1;
}

int tiles_for_bytes(const Draft *draft, int bytes) {
  int loaded = bytes_per_tile(draft, ~0ULL, 1), elements = tile_elements(draft->region, ~draft->results), tiles = 1;
  int most = draft->planner->mode == MODE_GENERAL ? 4 : 16;
  while (tiles < most && 2 * tiles * loaded <= bytes && 2 * tiles * elements <= (loaded ? 64 : 16)) tiles *= 2;
  return tiles;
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

Expr *other_blocks(const Region *region, const Band *band) {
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
  spread(planner, band, threads, repeat);
  walk(planner, band, threads, repeat, expr_with_int(OP_MAX, expr_min(band->blocks, room), 1));
}
