// The one lowering, from a scheduled region to statements.
#include "passes/index/combine.h"
#include "passes/index/slots.h"
#include "passes/index/stages.h"
#include "passes/index/steps.h"

static bool threads_work_alone(const Region *region) {
  bool works_alone = !region->transposed.count && !region->staged.count && !region->fenced;
  EACH(reduction, region->reductions) {
    EACH(band, region->bands) works_alone &= !(band->set & (*reduction)->over) || (*reduction)->kind == REDUCE_CHAIN;
  }
  EACH(digit, region->digits) works_alone &= !(*digit)->is_picked || (*digit)->is_expanded;
  return works_alone;
}

// Where no thread waits for another, those past the end simply leave.
static void leave_if_outside(Lowering *lowering) {
  for (int b = 0; b < lowering->region->bands.count; b++) {
    BandPlace *place = &lowering->layout.bands[b];
    if (place->repeat || place->chunk || expr_is(place->is_inside, true)) continue;
    Scope *before = enter_if(lowering, simplified(lowering, expr_unary(OP_NOT, place->is_inside)));
    emit(lowering, (Stmt){.kind = STMT_RETURN});
    lowering->scope = before;
    place->is_inside = expr_bool(lowering->pool, true);
  }
}

static void copy_rows(Lowering *lowering, const Writes *writes, bool is_written) {
  bool has_copied = false;
  EACH(rows, writes->rows) {
    if (rows->is_written != is_written) continue;
    const BandPlace *place = &lowering->layout.bands[1];
    Expr *width = lowering->layout.bands[0].band.digits.items[0]->extent,
         *first = expr_mul(place->block, place->band.threads);
    Expr *count = expr_mul(expr_min(place->band.threads, expr_sub(place->band.tiles, first)), width);
    if (is_written && !has_copied) emit_call(lowering, CALL_BARRIER, NULL, NULL);
    emit_call(lowering, is_written ? CALL_COPY_OUT : CALL_COPY_IN, whole_array(lowering, rows->array),
              pointer_to(lowering->builder, rows->buffer, is_written), simplified(lowering, expr_mul(first, width)),
              expr_convert(simplified(lowering, count), TYPE_I32), NULL);
    has_copied = true;
  }
  if (has_copied && !is_written) emit_call(lowering, CALL_AWAIT_COPIES, NULL, NULL);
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
  TaskList staged = tasks_for(lowering, &writes.staged), main = tasks_for(lowering, &writes.main),
           crossed = tasks_for(lowering, &writes.crossed);
  TaskList all = tasks_for(lowering, &writes.partial);
  const TaskList *lists[] = {&staged, &main, &crossed};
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

  EACH(tile, writes.tiles) emit(lowering, (Stmt){.kind = STMT_DECLARE, .array = *tile});
  if (writes.tiles.count) emit_loads(lowering, &roots, false);
  prefetch_rows(lowering, &roots);
  copy_rows(lowering, &writes, false);
  if (region->fenced) {
    emit_reductions(lowering, &roots);
    emit_loads(lowering, &roots, true);
    emit_call(lowering, CALL_BARRIER, NULL, NULL);
  }
  emit_tasks(lowering, &staged);
  if (staged.count) emit_call(lowering, CALL_BARRIER, NULL, NULL);
  if (writes.carries.count)
    emit_steps(lowering, &writes);
  else
    emit_main_tasks(lowering, main, &writes.partial);
  if (crossed.count) emit_call(lowering, CALL_BARRIER, NULL, NULL);
  emit_tasks(lowering, &crossed);
  copy_rows(lowering, &writes, true);
  if (region->cluster && !lowering->cluster_rounds) emit_call(lowering, CALL_AWAIT_MBARRIER_INIT, NULL, NULL);
  if (region->slot) end_slot_turn(lowering, !works_alone);
  hoist_and_narrow(builder, lowering->facts, into);
}
