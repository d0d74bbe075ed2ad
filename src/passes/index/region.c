// The one lowering, from a scheduled region to statements.
#include "passes/index/combine.h"
#include "passes/index/convert.h"
#include "passes/index/slots.h"
#include "passes/index/stages.h"
#include "passes/index/steps.h"

static bool threads_work_alone(const Region *region) {
  bool works_alone = !region->fenced;
  EACH(reduction, region->reductions) {
    EACH(band, region->bands) works_alone &= !(band->set & (*reduction)->over) || (*reduction)->kind == REDUCE_CHAIN;
  }
  // Stores are coalesced only where a whole warp makes them.
  EACH(each, region->conversions)
  works_alone &= each->plan.kind == CONVERSION_RENAME || (!each->buffer && !each->digit);
  return works_alone;
}

// Where no thread waits for another, those past the end simply leave.
static void leave_if_outside(Lowering *lowering) {
  for (int b = 0; b < lowering->region->bands.count; b++) {
    BandPlace *place = &lowering->placement.bands[b];
    if (place->repeat || place->chunk || expr_is(place->is_inside, true)) continue;
    Scope *before = enter_if(lowering, simplified(lowering, expr_unary(OP_NOT, place->is_inside)));
    emit(lowering, (Stmt){.kind = STMT_RETURN});
    lowering->scope = before;
    place->is_inside = expr_bool(lowering->pool, true);
  }
}

// Copies the tiles that are loaded, or those that are stored, in a linear layout.
static void copy_tiles(Lowering *lowering, const Writes *writes, bool are_stored) {
  const BandPlace *rows = &lowering->placement.bands[lowering->region->bands.count - 1];
  Writer out = writer_of(lowering);
  EACH(tile, writes->tiles) {
    const Conversion *conversion = tile->conversion;
    if (!is_linear_side(conversion, are_stored ? conversion->to : conversion->from)) continue;
    Expr *width = conversion->tile.width, *span = scaled(rows->band.threads, rows->band.repeat),
         *first = expr_mul(rows->block, span);
    Expr *origin = expr_with_int(OP_SUB, expr_mul(first, width), conversion->tile.before);
    Expr *count = expr_with_int(OP_ADD, expr_mul(expr_min(span, expr_sub(rows->band.tiles, first)), width),
                                conversion->tile.before + conversion->tile.after);
    // A halo, or rows that a mask pads the tensor with, may lie past its end.
    Expr *elements = tile->buffer->elements,
         *reach = expr_with_int(OP_ADD, expr_mul(rows->band.tiles, width), conversion->tile.after);
    if (elements && !prove(lowering->builder->facts, expr_at_most(reach, elements)))
      count = expr_with_int(OP_MAX, expr_min(count, expr_sub(elements, origin)), 0);
    copy_tile(&out, conversion, tile->array, pointer_to(lowering->builder, tile->buffer, are_stored), origin, count);
  }
}

// The barrier between the two sides of the conversions of loads, or of stores.
static void await_tiles(Lowering *lowering, const Writes *writes, bool are_stored) {
  bool has_tiles = false, has_copies = false;
  EACH(tile, writes->tiles) {
    if (tile->is_stored != are_stored) continue;
    has_tiles = true;
    map_put(&lowering->unfilled, tile->shared, NULL);
    has_copies |= !are_stored && is_linear_side(tile->conversion, tile->conversion->from);
  }
  if (has_copies) emit_call(lowering, CALL_AWAIT_COPIES, NULL, NULL);
  if (has_tiles) emit_call(lowering, CALL_BARRIER, NULL, NULL);
}

// A merge is laid out before its number of parts is known. Some of its counts have since become constants.
static const Region *with_settled_bands(KernelBuilder *builder, const Region *region) {
  Region *settled = arena_copy(builder->arena, region, sizeof *region);
  settled->bands.items = arena_copy(builder->arena, region->bands.items, sizeof(Band) * (size_t)region->bands.count);
  EACH(band, settled->bands) {
    Expr **counts[] = {&band->tiles, &band->threads, &band->blocks};
    for (int i = 0; i < COUNT_OF(counts); i++)
      if (expr_is_const(on_host(builder, *counts[i]))) *counts[i] = on_host(builder, *counts[i]);
    bool is_fixed = expr_is_const(band->threads) && expr_is(band->blocks, 1) && band->is_blocking;
    int64_t most = is_fixed ? facts_interval(builder->facts, on_host(builder, band->tiles)).high : 0;
    while (is_fixed && band->repeat > 1 && (band->repeat - 1) * band->threads->integer >= most) band->repeat--;
    Expr *covered = expr_mul(band->blocks, expr_with_int(OP_MUL, band->threads, band->repeat));
    band->is_looped = band->is_looped && !expr_is(on_host(builder, expr_at_most(band->tiles, covered)), true);
    // Even with at most one slice, it is the loop's bounds that tell whether a chain has a link.
    band->is_looped |= (band->set & reduced_digits(&region->reductions, REDUCE_CHAIN)) != 0;
    band->is_looped |= (band->set & step_digits(&region->digits)) != 0;
  }
  return settled;
}

void lower_region(KernelBuilder *builder, const Region *region, Expr *block, Block *into) {
  Map empty = {.arena = builder->arena};
  Lowering *lowering = NEW(builder->arena, Lowering);
  *lowering = (Lowering){.builder = builder,
                         .pool = builder->pool,
                         .arena = builder->arena,
                         .region = with_settled_bands(builder, region),
                         .facts = facts_copy(builder->facts),
                         .placements = empty,
                         .unfilled = empty,
                         .digit_use = empty,
                         .loop_use = empty,
                         .labels = empty,
                         .reductions = empty,
                         .kept = empty,
                         .surveyed = empty,
                         .major_loads = empty,
                         .runs = empty};
  enter_block(lowering, into);
  place_thread(lowering, block);

  if (region->cluster) init_mbarriers(lowering);
  if (region->slot) enter_slot_turns(lowering);
  bool works_alone = threads_work_alone(lowering->region);
  if (works_alone) leave_if_outside(lowering);

  Writes writes = lower_stores(lowering);
  TaskList to_tiles = tasks_for(lowering, &writes.to_tiles), main = tasks_for(lowering, &writes.main),
           from_tiles = tasks_for(lowering, &writes.from_tiles);
  TaskList all = tasks_for(lowering, &writes.partial);
  const TaskList *lists[] = {&to_tiles, &main, &from_tiles};
  for (int i = 0; i < COUNT_OF(lists); i++) EACH(task, *lists[i]) PUSH(lowering->arena, &all, *task);
  ExprList roots = roots_of(lowering, &all);
  EACH(carry, writes.carries) {
    PUSH(lowering->arena, &roots, carry->initial);
    PUSH(lowering->arena, &roots, carry->next);
  }
  gather_loads(lowering, &roots);
  lowering->roots = roots;
  EACH(band, region->bands) {
    EACH(store, region->stores) lowering->has_wide_stores_left |= band->is_blocking && store->digits & band->set;
  }

  EACH(tile, writes.tiles) emit(lowering, (Stmt){.kind = STMT_DECLARE, .array = tile->array});
  copy_tiles(lowering, &writes, false);
  if (writes.tiles.count) emit_loads(lowering, &roots, false);
  prefetch_rows(lowering, &roots);
  if (region->fenced) {
    emit_reductions(lowering, &roots);
    emit_loads(lowering, &roots, true);
    emit_call(lowering, CALL_BARRIER, NULL, NULL);
  }
  emit_tasks(lowering, &to_tiles);
  await_tiles(lowering, &writes, false);
  if (writes.carries.count)
    emit_steps(lowering, &writes);
  else
    emit_main_tasks(lowering, main, &writes.partial);
  await_tiles(lowering, &writes, true);
  emit_tasks(lowering, &from_tiles);
  copy_tiles(lowering, &writes, true);
  if (region->cluster && !lowering->cluster_rounds) emit_call(lowering, CALL_AWAIT_MBARRIER_INIT, NULL, NULL);
  if (region->slot) end_slot_turn(lowering, !works_alone);
  hoist_and_narrow(builder, lowering->facts, into);
}
