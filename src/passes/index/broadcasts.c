// In a state-space layer, every channel needs the same few numbers in each step. A thread has no registers to load
// them a chunk ahead, and would spend a quarter of its instructions on widening them. So each thread takes one piece:
//
//   b[t, 0:8] and b[t, 8:16], in chunks of 8 steps    thread 0 to 7: b[t + thread, 0:8], thread 8 to 15: the rest
//
// It is loaded a chunk ahead, as a stream is, and is widened into shared memory, where all threads read it.
#include "passes/index/broadcasts.h"

static Expr *at_step(Lowering *lowering, const BandPlace *steps, Expr *e, Expr *step) {
  return steps->repeat ? with_value(lowering->facts, e, steps->repeat, step) : e;
}

// `e` with all coordinates but `kept` replaced by what they stand for.
static Expr *spelled_out(Lowering *lowering, Expr *e, const Expr *kept) {
  Map values = {.arena = lowering->arena};
  ExprList parts = expr_parts(e);
  EACH(part, parts) {
    const Definition *definition = *part == kept ? NULL : map_get(&lowering->builder->definitions, *part);
    if (definition) map_put(&values, *part, spelled_out(lowering, definition->value, kept));
  }
  return expr_substitute(e, &values);
}

// Whether all threads of a block give `e` the same value.
static bool is_uniform(Lowering *lowering, Expr *e) {
  Expr *first = lowering->placement.bands[0].first, *threads = lowering->placement.bands[0].band.threads;
  e = simplified(lowering, spelled_out(lowering, e, first));
  ExprList parts = expr_parts(e);
  if (expr_list_find(&parts, lowering->builder->thread) >= 0 || first->op != OP_VAR) return false;
  return with_value(lowering->facts, e, first, expr_mul(expr_div(first, threads), threads)) == e;
}

// Its mask must be the same for every thread and element.
static bool can_be_shared(Lowering *lowering, const BandPlace *steps, const Run *run) {
  bool is_listed = false;
  EACH(buffer, lowering->region->broadcasts) is_listed |= *buffer == run->buffer;
  Expr *mask = run->uses.items[0].condition;
  EACH(use, run->uses) is_listed &= use->condition == mask;
  return is_listed && !run->is_unaligned && run_length(run) <= LONGEST_BROADCAST &&
         turns_of(lowering, run->outer & ~lowering->chunk_loops) == steps->band.repeat &&
         !(loops_in(lowering, mask) & ~run->outer) && is_uniform(lowering, mask);
}

static bool have_one_shape(Lowering *lowering, const Run *a, const Run *b) {
  int matches = 0;
  EACH(use, a->uses) {
    Expr *place = place_in_run(lowering, a, use);
    EACH(other, b->uses) matches += place == place_in_run(lowering, b, other) && use->condition == other->condition;
  }
  return a->buffer == b->buffer && a->width == b->width && matches == a->uses.count && matches == b->uses.count;
}

bool add_broadcast(Lowering *lowering, const BandPlace *steps, Broadcasts *all, Run *run) {
  if (!can_be_shared(lowering, steps, run) || steps->band.repeat > lowering->region->max_threads) return false;
  EACH(known, *all) {
    const Run *last = known->runs.items[known->runs.count - 1];
    if (!have_one_shape(lowering, last, run) ||
        (known->runs.count + 1) * steps->band.repeat > lowering->region->max_threads)
      continue;
    Expr *stride =
        simplified(lowering, expr_with_int(OP_ADD, expr_sub(run->base, last->base), run->start - last->start));
    if (!stride->on_host || (known->runs.count > 1 && stride != known->stride)) continue;
    known->stride = stride;
    PUSH(lowering->arena, &known->runs, run);
    return true;
  }
  if (all->count == MOST_BROADCASTS) return false;
  PUSH(lowering->arena, all, (Broadcast){.stride = constant(lowering, 0)});
  PUSH(lowering->arena, &all->items[all->count - 1].runs, run);
  return true;
}

static Expr *own_step(Lowering *lowering, const BandPlace *steps) {
  return simplified(lowering, expr_with_int(OP_MOD, lowering->builder->thread, steps->band.repeat));
}

static Expr *own_run(Lowering *lowering, const BandPlace *steps) {
  return simplified(lowering, expr_with_int(OP_FLOOR_DIV, lowering->builder->thread, steps->band.repeat));
}

static Expr *has_a_piece(Lowering *lowering, const BandPlace *steps, const Broadcast *broadcast) {
  int pieces = broadcast->runs.count * steps->band.repeat;
  return simplified(lowering, expr_with_int(OP_LT, lowering->builder->thread, pieces));
}

static const Run *own_piece(Lowering *lowering, const BandPlace *steps, const Broadcast *broadcast) {
  Run *piece = arena_copy(lowering->arena, broadcast->runs.items[0], sizeof *piece);
  Expr *step = own_step(lowering, steps);
  piece->outer &= lowering->chunk_loops;
  piece->wanted = (ExprList){0};
  piece->base =
      expr_add(at_step(lowering, steps, piece->base, step), expr_mul(own_run(lowering, steps), broadcast->stride));
  piece->uses.items = arena_copy(lowering->arena, piece->uses.items, sizeof(Use) * (size_t)piece->uses.count);
  Expr *exists =
      expr_and(has_a_piece(lowering, steps, broadcast), expr_less(expr_add(steps->first, step), steps->band.tiles));
  EACH(use, piece->uses) use->condition = expr_and(exists, at_step(lowering, steps, use->condition, step));
  return piece;
}

void declare_broadcast(Lowering *lowering, const BandPlace *steps, Broadcast *broadcast) {
  const Run *first = broadcast->runs.items[0];
  broadcast->piece = own_piece(lowering, steps, broadcast);
  Array array = {.node.name = arena_printf(lowering->arena, "%s_shared", first->buffer->node.name),
                 .kind = ARRAY_VALUES,
                 .type = first->uses.items[0].value->type,
                 .is_shared = true};
  array.extents[array.rank++] = broadcast->runs.count;
  if (steps->repeat) array.extents[array.rank++] = steps->band.repeat;
  array.extents[array.rank++] = run_length(first);
  broadcast->shared = declare_array(lowering, array, 0)->array;
  for (int i = 0; i < broadcast->runs.count; i++) {
    Held held = {
        .array = broadcast->shared, .loops = first->outer & ~lowering->chunk_loops, .row = constant(lowering, i)};
    map_put(&lowering->scope->held, broadcast->runs.items[i], arena_copy(lowering->arena, &held, sizeof held));
  }
}

void emit_broadcast(Lowering *lowering, const BandPlace *steps, const Broadcast *broadcast, const Held *piece) {
  mark_changing(lowering, broadcast->shared);
  Scope *before = enter_if(lowering, has_a_piece(lowering, steps, broadcast));
  Expr *indices[] = {own_run(lowering, steps), own_step(lowering, steps), NULL};
  int rank = broadcast->shared->rank;
  for (int i = 0; i < broadcast->shared->extents[rank - 1]; i++) {
    indices[rank - 1] = constant(lowering, i);
    emit_assignment(lowering, expr_element(lowering->pool, broadcast->shared, rank, indices),
                    held_element(lowering, piece, indices[rank - 1]));
  }
  lowering->scope = before;
}
