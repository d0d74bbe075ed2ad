// Says which values of each digit a thread holds, in terms of its number, its block's, and loop variables.
#include <string.h>

#include "passes/index/writer.h"

static Expr *local_variable(KernelBuilder *builder, const char *name, int loop) {
  return expr_local(builder->pool, builder->variables_made++, TYPE_INDEX, name, loop);
}

static Expr *defined(KernelBuilder *builder, Expr *variable, Expr *value, Expr *limit) {
  Definition definition = {value, limit};
  map_put(&builder->definitions, variable, arena_copy(builder->arena, &definition, sizeof definition));
  return variable;
}

Expr *define(KernelBuilder *builder, const char *name, Expr *value, Expr *limit) {
  return defined(builder, local_variable(builder, name, -1), value, limit);
}

static void assume_in_range(Lowering *lowering, Expr *variable, Expr *limit) {
  assume_below(&(Writer){lowering->builder, lowering->facts, NULL}, variable, limit);
}

// Digit `value / stride % count` of a number, or the rest of it for the last.
static Expr *coordinate(Lowering *lowering, const char *name, Expr *value, Expr *stride, Expr *count, bool is_last) {
  if (expr_is(count, 1)) return constant(lowering, 0);
  value = expr_div(value, stride);
  Expr *variable =
      define(lowering->builder, name, simplified(lowering, is_last ? value : expr_mod(value, count)), count);
  assume_in_range(lowering, variable, count);
  return variable;
}

static Expr *add_loop(Lowering *lowering, const char *name, Loop loop) {
  int number = lowering->loop_count++;
  loop.variable = local_variable(lowering->builder, name, number);
  if (loop.extent) {
    loop.start = constant(lowering, 0);
    loop.stop = constant(lowering, loop.extent);
    loop.step = constant(lowering, 1);
  } else {
    lowering->chunk_loops |= 1ULL << number;
  }
  if (loop.is_tile) lowering->tile_loops |= 1ULL << number;
  // A state depends on its loop even if that has one turn.
  assume_in_range(lowering, loop.variable, loop.is_over_steps ? expr_with_int(OP_MAX, loop.stop, 2) : loop.stop);
  lowering->loops[number] = loop;
  return loop.variable;
}

static const char *band_name(const Lowering *lowering, int band, const char *what) {
  if (lowering->region->bands.items[band].set & step_digits(&lowering->region->digits))
    return !strcmp(what, "r") ? "step" : arena_printf(lowering->arena, "step_%s", what);
  return lowering->region->bands.count == 1
             ? what
             : arena_printf(lowering->arena, "%s_%c", what, band < 3 ? 'x' + band : 'a' + band - 3);
}

// All rows of one group of the first band's blocks come before the next group.
static void place_in_groups(Lowering *lowering, Expr *block) {
  BandPlace *along = lowering->layout.bands, *across = along + 1;
  Expr *group = along->band.group, *rows = across->band.blocks;
  facts_assume(lowering->facts, expr_at_most(constant(lowering, 1), group));
  facts_assume(lowering->facts, expr_at_most(constant(lowering, 1), rows));
  Expr *turn = coordinate(lowering, "turn", block, group, lowering->region->blocks, true);
  across->block = coordinate(lowering, band_name(lowering, 1, "block"), turn, constant(lowering, 1), rows, false);
  Expr *place = simplified(lowering, expr_add(expr_mul(expr_div(turn, rows), group), expr_mod(block, group)));
  along->block = define(lowering->builder, band_name(lowering, 0, "block"), place, along->band.blocks);
  assume_in_range(lowering, along->block, along->band.blocks);
}

// The blocks of a cluster are neighbours, and then those along the fastest band.
static void place_block(Lowering *lowering, Expr *block) {
  const Region *region = lowering->region;
  int order[MAX_DIGITS], count = 0;
  for (int pass = 0; pass < 2; pass++)
    for (int b = 0; b < region->bands.count; b++) {
      const Band *band = &region->bands.items[b];
      lowering->layout.bands[b].block = constant(lowering, 0);
      if (band->is_blocking == !pass && !prove(lowering->builder->facts, expr_with_int(OP_LE, band->blocks, 1)))
        order[count++] = b;
    }
  Expr *stride = constant(lowering, 1), *parts = stride;
  VarSet partial = reduced_digits(&region->reductions, REDUCE_PARTIAL);
  lowering->part = constant(lowering, 0);
  if (region->bands.items[0].group) {
    place_in_groups(lowering, block);
    return;
  }
  for (int i = 0; i < count; i++) {
    const Band *band = &region->bands.items[order[i]];
    Expr *place =
        coordinate(lowering, band_name(lowering, order[i], "block"), block, stride, band->blocks, i == count - 1);
    lowering->layout.bands[order[i]].block = place;
    stride = simplified(lowering, expr_mul(stride, band->blocks));
    if (!(band->set & partial)) continue;
    lowering->part = simplified(lowering, expr_add(lowering->part, expr_mul(place, parts)));
    parts = expr_mul(parts, band->blocks);
  }
}

static void place_threads(Lowering *lowering, Layout *layout, bool is_crossed) {
  int count = lowering->region->bands.count, last = 0;
  for (int b = 0; b < count; b++) last = expr_is(layout->bands[b].band.threads, 1) ? last : b;
  Expr *stride = constant(lowering, 1);
  for (int i = 0; i < count; i++) {
    int b = is_crossed && i < 2 ? 1 - i : i;
    BandPlace *place = &layout->bands[b];
    const char *name = band_name(lowering, b, is_crossed ? "crossed_thread" : "thread");
    bool is_warp = lowering->region->transposed.count && expr_is(stride, WARP) && i == last;
    place->thread = coordinate(lowering, name, is_warp ? lowering->builder->warp : lowering->builder->thread,
                               is_warp ? constant(lowering, 1) : stride, place->band.threads, i == last);
    place->stride = stride;
    stride = simplified(lowering, expr_mul(stride, place->band.threads));
  }
}

// Rows of 127 or 129 elements start in almost the same bank of shared memory. A warp that takes every fourth row does
// not meet itself there.
static void interleave_rows(Lowering *lowering) {
  BandPlace *column = &lowering->layout.bands[0], *row = column + 1;
  Expr *thread = lowering->builder->thread, *lanes = column->band.threads;
  int warps = lowering->region->max_threads / WARP;
  Expr *group = expr_div(expr_with_int(OP_MOD, thread, WARP), lanes);
  Expr *interleaved = expr_add(expr_with_int(OP_MUL, group, warps), expr_with_int(OP_FLOOR_DIV, thread, WARP));
  Expr *helps = expr_and(expr_with_int(OP_NE, lanes, 1),
                         expr_with_int(OP_NE, expr_with_int(OP_MOD, column->band.tiles, warps), 0));
  row->thread = define(lowering->builder, "row", simplified(lowering, expr_select(helps, interleaved, row->thread)),
                       row->band.threads);
  assume_in_range(lowering, row->thread, row->band.threads);
}

static Expr *chunks_of(Lowering *lowering, const Band *band) {
  return simplified(lowering, expr_ceil_div(band->tiles, expr_with_int(OP_MUL, band->threads, band->repeat)));
}

static void place_in_band(Lowering *lowering, Layout *layout, int b) {
  BandPlace *place = &layout->bands[b];
  const Band *band = &place->band;
  if (band->repeat > 1) place->repeat = add_loop(lowering, band_name(lowering, b, "r"), (Loop){.extent = band->repeat});
  Expr *span = expr_with_int(OP_MUL, band->threads, band->repeat), *chunk = place->chunk ? place->chunk : place->block;
  Expr *covered = expr_mul(place->chunk ? chunks_of(lowering, band) : band->blocks, span);
  Expr *first = simplified(lowering, expr_add(expr_mul(chunk, span), place->thread));
  if (first->count) {
    Expr *variable = local_variable(lowering->builder, band_name(lowering, b, "first"),
                                    place->chunk ? place->chunk->var->dimension : -1);
    first = defined(lowering->builder, variable, first, band->tiles);
    assume_in_range(lowering, first, expr_add(expr_sub(covered, span), band->threads));
  }
  place->first = first;
  Expr *further = place->repeat ? expr_mul(place->repeat, band->threads) : constant(lowering, 0);
  place->local = simplified(lowering, expr_add(place->thread, further));
  bool fits_exactly = prove(lowering->builder->facts, expr_at_most(covered, band->tiles));
  place->is_inside = fits_exactly ? expr_bool(lowering->pool, true)
                                  : simplified(lowering, expr_less(expr_add(first, further), band->tiles));
  Expr *rest = expr_add(first, further);
  // Then the first element of a tile that may overhang needs no mask.
  if (fits_exactly && !expr_is_const(band->tiles) && band->digits.items[band->digits.count - 1]->tile > 1)
    facts_assume(lowering->facts, expr_less(rest, band->tiles));
  for (int i = 0; i < band->digits.count; i++) {
    const Digit *digit = band->digits.items[i];
    Expr *tiles = simplified(lowering, tiles_of(digit));
    layout->digits[digit->variable->var->dimension] =
        (DigitPlace){i == band->digits.count - 1 ? rest : expr_mod(rest, tiles), NULL, place};
    rest = expr_div(rest, tiles);
  }
}

static void add_tile_loop(Lowering *lowering, const Digit *digit) {
  if (digit->tile == 1 || digit->is_expanded) return;
  static const char *const names[] = {"i", "j", "k", "l"};
  const char *name = names[__builtin_popcountll(lowering->tile_loops) % COUNT_OF(names)];
  lowering->layout.digits[digit->variable->var->dimension].element =
      add_loop(lowering, name, (Loop){.extent = digit->tile, .is_tile = true});
}

// The same tile of the block, with the roles of its two sides swapped.
static void cross(Lowering *lowering) {
  int count = lowering->region->bands.count;
  Layout *crossed = &lowering->crossed;
  *crossed = lowering->layout;
  crossed->bands = arena_copy(lowering->arena, lowering->layout.bands, sizeof(BandPlace) * (size_t)count);
  for (int b = 0; b < 2; b++) {
    crossed->bands[b].repeat = NULL;
    if (lowering->region->is_strip) continue;
    crossed->bands[b].band.threads = lowering->layout.bands[1 - b].band.threads;
    crossed->bands[b].band.repeat =
        span_of(&lowering->layout.bands[b].band) / (int)crossed->bands[b].band.threads->integer;
  }
  place_threads(lowering, crossed, true);
  for (int b = 0; b < 2; b++) place_in_band(lowering, crossed, b);
}

Expr *slot_variable(Lowering *lowering, const char *name) {
  Expr *variable = local_variable(lowering->builder, name, -1);
  assume_in_range(lowering, variable, lowering->region->slot->extent);
  return variable;
}

void place_thread(Lowering *lowering, Expr *block) {
  const Region *region = lowering->region;
  Layout *layout = &lowering->layout;
  int count = region->bands.count;
  layout->bands = NEW_ARRAY(lowering->arena, BandPlace, count);
  layout->lowered.arena = lowering->arena;
  EACH(digit, region->digits) {
    facts_assume(lowering->facts, expr_at_most(constant(lowering, 1), walked_extent(*digit)));
    layout->digits[(*digit)->variable->var->dimension].tile_number = constant(lowering, 0);
  }
  for (int b = 0; b < count; b++) {
    const Band *band = &region->bands.items[b];
    layout->bands[b].band = *band;
    name_role(lowering->builder, band->threads, band_name(lowering, b, "threads"));
    name_role(lowering->builder, band->blocks, band_name(lowering, b, "blocks"));
    name_role(lowering->builder, band->tiles, band_name(lowering, b, "tiles"));
    if (band->is_looped) name_role(lowering->builder, chunks_of(lowering, band), band_name(lowering, b, "chunks"));
    // Each divides a block's or a thread's number, unless its band is the last.
    if (b + 1 < count) facts_assume(lowering->facts, expr_at_most(constant(lowering, 1), band->threads));
    if (b + 1 < count || band->is_blocking)
      facts_assume(lowering->facts, expr_at_most(constant(lowering, 1), band->blocks));
  }
  name_role(lowering->builder, region->threads, "threads");
  assume_in_range(lowering, lowering->builder->thread, region->threads);
  facts_assume(lowering->facts, expr_at_most(constant(lowering, 0), block));
  if (region->runs_backwards) {
    block = define(lowering->builder, "block_from_end",
                   simplified(lowering, expr_sub(expr_with_int(OP_SUB, region->blocks, 1), block)), region->blocks);
    facts_assume(lowering->facts, expr_at_most(constant(lowering, 0), block));
  }
  place_block(lowering, block);
  if (region->slot) {
    lowering->turns.own = layout->bands[count - 1].block;
    lowering->turns.slot = layout->bands[count - 1].block = slot_variable(lowering, "slot");
  }
  place_threads(lowering, layout, false);
  if (region->staged.count) interleave_rows(lowering);
  for (int b = count - 1; b >= 0; b--) {
    BandPlace *place = &layout->bands[b];
    if (!place->band.is_looped) continue;
    Loop loop = {.start = place->block, .stop = chunks_of(lowering, &place->band), .step = place->band.blocks};
    loop.is_over_steps = place->band.set & step_digits(&region->digits);
    place->chunk = add_loop(lowering, band_name(lowering, b, "chunk"), loop);
  }
  for (int b = count - 1; b >= 0; b--) place_in_band(lowering, layout, b);
  for (int b = count - 1; b >= 0; b--)
    for (int i = layout->bands[b].band.digits.count - 1; i >= 0; i--)
      add_tile_loop(lowering, layout->bands[b].band.digits.items[i]);
  EACH(digit, region->digits) {
    if (!layout->digits[(*digit)->variable->var->dimension].band) add_tile_loop(lowering, *digit);
  }
  if (region->transposed.count) cross(lowering);
}

VarSet loops_over(const Lowering *lowering, const Layout *layout, VarSet digits) {
  VarSet set = 0;
  EACH(digit, lowering->region->digits) {
    const DigitPlace *place = &layout->digits[(*digit)->variable->var->dimension];
    if (!((*digit)->bit & digits)) continue;
    if (place->element) set |= bit_of(place->element);
    if (place->band && place->band->repeat) set |= bit_of(place->band->repeat);
    if (place->band && place->band->chunk) set |= bit_of(place->band->chunk);
  }
  return set;
}
