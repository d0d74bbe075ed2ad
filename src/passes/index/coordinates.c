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

static Expr *coordinate(Lowering *lowering, const char *name, Expr *value, Expr *count) {
  if (expr_is(count, 1)) return constant(lowering, 0);
  Expr *variable = define(lowering->builder, name, simplified(lowering, value), count);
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

// The layout without the digits of the block's number that are known to have one value.
static Layout *blocks_of(Lowering *lowering) {
  Layout *blocks = layout_new(lowering->pool, NULL, NULL);
  EACH(digit, lowering->placement.layout->digits) {
    if (digit->unit != UNIT_BLOCK || prove(lowering->builder->facts, expr_with_int(OP_LE, digit->size, 1))) continue;
    layout_add_sized(blocks, digit->axis, UNIT_BLOCK, digit->size);
    if (lowering->region->bands.items[0].group)
      facts_assume(lowering->facts, expr_at_most(constant(lowering, 1), digit->size));
  }
  return blocks;
}

static void place_block(Lowering *lowering, Expr *block) {
  const Region *region = lowering->region;
  const Layout *blocks = blocks_of(lowering);
  Expr *parts = constant(lowering, 1);
  lowering->part = constant(lowering, 0);
  for (int b = 0; b < region->bands.count; b++) lowering->placement.bands[b].block = constant(lowering, 0);
  EACH(digit, blocks->digits) {
    if (digit != layout_digit(blocks, digit->axis, UNIT_BLOCK)) continue;
    BandPlace *place = &lowering->placement.bands[digit->axis];
    name_role(lowering->builder, digit->unit_stride, band_name(lowering, digit->axis, "block_stride"));
    place->block =
        coordinate(lowering, band_name(lowering, digit->axis, "block"),
                   layout_coordinate(blocks, digit->axis, (Holder){.of[UNIT_BLOCK] = block}), place->band.blocks);
    if (!(place->band.set & reduced_digits(&region->reductions, REDUCE_PARTIAL))) continue;
    lowering->part = simplified(lowering, expr_add(lowering->part, expr_mul(place->block, parts)));
    parts = expr_mul(parts, place->band.blocks);
  }
}

// The layout in which an access touches memory, if threads have other places in it than in the region's; or NULL.
static const Layout *own_layout(const RegionConversion *access) {
  const Layout *side = access->is_store ? access->plan.to : access->plan.from;
  return access->plan.kind == CONVERSION_SHARED && !is_linear_side(&access->plan, side) ? side : NULL;
}

static void place_threads(Lowering *lowering, Placement *placement, const char *name) {
  const Layout *layout = placement->layout;
  bool transposes = false;
  EACH(access, lowering->region->conversions) transposes |= own_layout(access) != NULL;
  EACH(digit, layout->digits) {
    if (digit != layout_digit(layout, digit->axis, UNIT_THREAD)) continue;
    BandPlace *place = &placement->bands[digit->axis];
    Expr *thread = lowering->builder->thread;
    Expr *value = simplified(lowering, layout_coordinate(layout, digit->axis, (Holder){.of[UNIT_THREAD] = thread}));
    // A transposition has many addresses, and those that follow from the warp take none of the lanes' registers.
    if (transposes && value == expr_with_int(OP_FLOOR_DIV, thread, WARP)) value = lowering->builder->warp;
    place->thread = coordinate(lowering, band_name(lowering, digit->axis, name), value, place->band.threads);
    place->stride = simplified(lowering, digit->unit_stride);
    name_role(lowering->builder, place->stride, band_name(lowering, digit->axis, "thread_stride"));
  }
}

static Expr *chunks_of(Lowering *lowering, const Band *band) {
  return simplified(lowering, expr_ceil_div(band->tiles, expr_with_int(OP_MUL, band->threads, band->repeat)));
}

static void place_in_band(Lowering *lowering, Placement *placement, int b) {
  BandPlace *place = &placement->bands[b];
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
    placement->digits[digit->variable->var->dimension] =
        (DigitPlace){i == band->digits.count - 1 ? rest : expr_mod(rest, tiles), NULL, place};
    rest = expr_div(rest, tiles);
  }
}

static void add_tile_loop(Lowering *lowering, const Digit *digit) {
  if (digit->tile == 1 || digit->is_expanded) return;
  static const char *const names[] = {"i", "j", "k", "l"};
  const char *name = names[__builtin_popcountll(lowering->tile_loops) % COUNT_OF(names)];
  lowering->placement.digits[digit->variable->var->dimension].element =
      add_loop(lowering, name, (Loop){.extent = digit->tile, .is_tile = true});
}

// The same tile of the block, shared out in another layout.
static Placement *place_again(Lowering *lowering, const Layout *layout) {
  int count = lowering->region->bands.count;
  Placement *other = arena_copy(lowering->arena, &lowering->placement, sizeof *other);
  other->layout = layout;
  other->bands = arena_copy(lowering->arena, other->bands, sizeof(BandPlace) * (size_t)count);
  EACH(digit, layout->digits) {
    BandPlace *place = &other->bands[digit->axis];
    place->repeat = NULL;
    if (digit->unit == UNIT_THREAD) place->band.threads = digit->size;
    if (digit->unit == UNIT_REGISTER) place->band.repeat = (int)digit->size->integer;
  }
  place_threads(lowering, other, "transposed_thread");
  for (int b = 0; b < count; b++)
    if (layout_digit(layout, b, UNIT_THREAD)) place_in_band(lowering, other, b);
  return other;
}

Expr *slot_variable(Lowering *lowering, const char *name) {
  Expr *variable = local_variable(lowering->builder, name, -1);
  assume_in_range(lowering, variable, lowering->region->slot->extent);
  return variable;
}

void place_thread(Lowering *lowering, Expr *block) {
  const Region *region = lowering->region;
  Placement *placement = &lowering->placement;
  int count = region->bands.count;
  placement->layout = region_layout(region);
  placement->bands = NEW_ARRAY(lowering->arena, BandPlace, count);
  placement->lowered.arena = lowering->arena;
  EACH(digit, region->digits) {
    facts_assume(lowering->facts, expr_at_most(constant(lowering, 1), walked_extent(*digit)));
    placement->digits[(*digit)->variable->var->dimension].tile_number = constant(lowering, 0);
  }
  for (int b = 0; b < count; b++) {
    const Band *band = &region->bands.items[b];
    placement->bands[b].band = *band;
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
  name_role(lowering->builder, region->blocks, "blocks");
  if (region->rows_ahead) name_role(lowering->builder, region->rows_ahead, "rows_ahead");
  assume_in_range(lowering, lowering->builder->thread, region->threads);
  facts_assume(lowering->facts, expr_at_most(constant(lowering, 0), block));
  if (region->runs_backwards) {
    block = define(lowering->builder, "block_from_end",
                   simplified(lowering, expr_sub(expr_with_int(OP_SUB, region->blocks, 1), block)), region->blocks);
    facts_assume(lowering->facts, expr_at_most(constant(lowering, 0), block));
  }
  place_block(lowering, block);
  if (region->slot) {
    lowering->turns.own = placement->bands[count - 1].block;
    lowering->turns.slot = placement->bands[count - 1].block = slot_variable(lowering, "slot");
  }
  place_threads(lowering, placement, "thread");
  for (int b = count - 1; b >= 0; b--) {
    BandPlace *place = &placement->bands[b];
    if (!place->band.is_looped) continue;
    Loop loop = {.start = place->block, .stop = chunks_of(lowering, &place->band), .step = place->band.blocks};
    loop.is_over_steps = place->band.set & step_digits(&region->digits);
    place->chunk = add_loop(lowering, band_name(lowering, b, "chunk"), loop);
  }
  for (int b = count - 1; b >= 0; b--) place_in_band(lowering, placement, b);
  for (int b = count - 1; b >= 0; b--)
    for (int i = placement->bands[b].band.digits.count - 1; i >= 0; i--)
      add_tile_loop(lowering, placement->bands[b].band.digits.items[i]);
  EACH(digit, region->digits) {
    if (!placement->digits[(*digit)->variable->var->dimension].band) add_tile_loop(lowering, *digit);
  }
  EACH(access, region->conversions) {
    const Layout *own = own_layout(access);
    if (own && !map_get(&lowering->placements, own)) map_put(&lowering->placements, own, place_again(lowering, own));
  }
}

VarSet loops_over(const Lowering *lowering, const Placement *placement, VarSet digits) {
  VarSet set = 0;
  EACH(digit, lowering->region->digits) {
    const DigitPlace *place = &placement->digits[(*digit)->variable->var->dimension];
    if (!((*digit)->bit & digits)) continue;
    if (place->element) set |= bit_of(place->element);
    if (place->band && place->band->repeat) set |= bit_of(place->band->repeat);
    if (place->band && place->band->chunk) set |= bit_of(place->band->chunk);
  }
  return set;
}
