// Keeps the copies of later steps in flight while a step is multiplied.
//
// With mma.sync, every thread starts the copies of a step some way ahead, and the block meets once for each step. With
// wgmma, one more warpgroup does nothing but fill the rings, and may be an item ahead of those that drain them.
#include "passes/index/tiles/pipeline.h"

#include "passes/index/tiles/direct.h"
#include "target/tensor_cores.h"

// Those of the rings that a thread goes round.
typedef struct {
  Array *turns[RING_COUNT], *slots[RING_COUNT];
  Array *held; // the slot of the sums whose products may still be running, or -1
} Rings;

static bool is_chain(const TileWriter *w) { return w->program->scores.count; }

static Expr *first_filler(const TileWriter *w) { return literal(w->out, multiplying_threads(w->shape) / WARP); }

static Block *open_repeats(TileWriter *w) {
  Counter repeat = w->program->repeat;
  Expr *variable = literal(w->out, 0);
  Block *outer = expr_is(repeat.extent, 1)
                     ? w->out->block
                     : open_counted_loop(w->out, "repeat", variable, repeat.extent, repeat.extent, &variable);
  map_put(&w->variables, repeat.variable, variable);
  return outer;
}

// The first step from this one on that is not marked as empty.
static Expr *next_step(TileWriter *w, Expr *step) {
  Map point = at_item(w);
  Expr *marks = lowered(w, w->program->step_marks, &point),
       *operands[] = {marks->args[0], marks->args[1], step, w->end_step};
  return expr_convert(expr_helper(CALL_NEXT_LIVE_STEP, TYPE_I32, TYPE_I32, COUNT_OF(operands), operands), TYPE_INDEX);
}

static Block *open_steps(TileWriter *w) {
  Expr *step, *first = w->program->step_marks ? next_step(w, w->first_step) : w->first_step;
  Block *outer = open_counted_loop(w->out, "step", first, w->end_step, w->most_steps, &step);
  map_put(&w->variables, w->program->walk->number, step);
  // The body then moves the step.
  if (w->program->step_marks) outer->statements.items[outer->statements.count - 1].operands.count--;
  return outer;
}

static void close_steps(TileWriter *w, Block *outer) {
  Expr *step = map_get(&w->variables, w->program->walk->number);
  if (w->program->step_marks) add_assignment(w->out, step, next_step(w, expr_with_int(OP_ADD, step, 1)));
  w->out->block = outer;
}

// Gives whether a step needs no mask, as `whole_steps` does.
static Expr *start_item(TileWriter *w) {
  const TileProgram *program = w->program;
  declare_accumulators(w);
  prefetch_for_results(w);
  hoist_row_values(w, program->weighing.logit, false);
  EACH(state, program->states) hoist_row_values(w, state->term, false);
  EACH(product, program->sums) hoist_row_values(w, product->computed, false);
  return is_chain(w) ? whole_steps(w) : NULL;
}

static Expr *at_step(TileWriter *w, Expr *condition) {
  Map point = at_item(w);
  return lowered(w, condition, &point);
}

static void use_slot(TileWriter *w, Expr *step, int slots) {
  map_put(&w->variables, w->program->walk->number, step);
  for (RingKind ring = RING_SCORES; ring < RING_COUNT; ring++) w->slots[ring] = expr_with_int(OP_MOD, step, slots);
}

static void walk_in_warps(TileWriter *w, Expr *is_whole) {
  const TileProgram *program = w->program;
  int slots = program->rings[RING_SUMS].slots, threads = multiplying_threads(w->shape);
  Expr *ahead;
  Block *outer = open_counted_loop(w->out, "ahead", w->first_step, expr_with_int(OP_ADD, w->end_step, slots - 1),
                                   w->most_steps, &ahead),
        *body = w->out->block;
  add_call(w->out, CALL_AWAIT_CHUNKS, NULL, EXPRS(literal(w->out, slots - 2)));
  add_call(w->out, CALL_BARRIER, NULL, NO_EXPRS);
  open_branch(w->out, expr_less(ahead, w->end_step), "Fill the slot that the last step has left.");
  use_slot(w, ahead, slots);
  for (RingKind ring = RING_SCORES; ring < RING_COUNT; ring++) fill_tiles(w, ring, w->thread, threads);
  w->out->block = body;
  add_call(w->out, CALL_COMMIT_CHUNKS, NULL, NO_EXPRS);

  Expr *step = expr_with_int(OP_SUB, ahead, slots - 1);
  open_branch(w->out, expr_at_most(w->first_step, step), "Multiply the oldest step.");
  use_slot(w, bounded_index(w->out, "step", step, w->most_steps), slots);
  if (is_chain(w)) multiply_scores(w);
  multiply_sums(w, is_chain(w) ? compute_terms(w, at_step(w, is_whole)) : NULL);
  if (program->folds_each_step) fold_sums(w);
  w->out->block = outer;
}

static void lower_in_warps(TileWriter *w) {
  const TileProgram *program = w->program;
  open_items(w);
  w->slots[RING_RESIDENT] = literal(w->out, 0);
  fill_tiles(w, RING_RESIDENT, w->thread, multiplying_threads(w->shape));
  Expr *is_whole = start_item(w);
  int row_values = w->row_values.count;
  Block *item = open_repeats(w);
  hoist_row_values(w, program->fold, true);
  walk_in_warps(w, is_whole);
  if (program->fold && !program->folds_each_step) fold_sums(w);
  if (w->out->block != item) add_call(w->out, CALL_BARRIER, NULL, NO_EXPRS);
  w->out->block = item;
  w->row_values.count = row_values;
  store_results(w);
}

static Array *declare_counter(TileWriter *w, const char *name, int value) {
  Array *counter = declare_registers(w->out, name, ARRAY_VALUES, TYPE_I32, 0, 0);
  add_assignment(w->out, whole(w->out, counter), expr_integer(w->pool, TYPE_I32, value));
  return counter;
}

static const char *ring_name(const TileWriter *w, RingKind ring, const char *what) {
  static const char *const names[] = {"resident", "scores", "terms", "sums"};
  return is_chain(w) ? arena_printf(w->arena, "%s_%s", names[ring], what) : what;
}

static Rings declare_turns(TileWriter *w) {
  Rings rings = {0};
  for (RingKind ring = 0; ring < RING_COUNT; ring++)
    if (w->program->rings[ring].slots) rings.turns[ring] = declare_counter(w, ring_name(w, ring, "turn"), 0);
  return rings;
}

static void await_slot(TileWriter *w, Rings *rings, RingKind kind, Call call) {
  const Ring *ring = &w->program->rings[kind];
  Array *slot = rings->slots[kind] =
      declare_registers(w->out, ring_name(w, kind, "slot"), ARRAY_VALUES, TYPE_I32, 0, 0);
  add_call(w->out, call, whole(w->out, slot),
           EXPRS(literal(w->out, ring->slots), literal(w->out, ring->barriers), whole(w->out, rings->turns[kind])));
  w->slots[kind] = ring->slots == 1 ? literal(w->out, 0)
                                    : bounded_index(w->out, "slot", expr_convert(whole(w->out, slot), TYPE_INDEX),
                                                    literal(w->out, ring->slots));
}

static void fill_ring(TileWriter *w, Rings *rings, RingKind ring, Expr *thread) {
  if (!w->program->rings[ring].slots) return;
  Block *outer = w->out->block;
  // Nothing would wait for the other warps, and one that fell two turns behind would misread the parity.
  if (threads_fill(w->program) && !ring_has(w->program, ring, FILL_CHUNKS) &&
      !ring_has(w->program, ring, FILL_COMPUTED))
    open_branch(w->out, expr_equal(w->builder->warp, first_filler(w)), NULL);
  await_slot(w, rings, ring, CALL_AWAIT_DRAINED);
  fill_tiles(w, ring, thread, WARPGROUP);
  w->out->block = outer;
}

static void fill_rings(TileWriter *w) {
  const TileProgram *program = w->program;
  Expr *thread =
      bounded_index(w->out, "filler", expr_with_int(OP_MOD, w->thread, WARPGROUP), literal(w->out, WARPGROUP));
  if (!threads_fill(program))
    open_branch(w->out, expr_equal(w->builder->warp, first_filler(w)), "One warp is enough to start the copy engine.");
  Rings rings = declare_turns(w);
  Block *outer = open_items(w);
  fill_ring(w, &rings, RING_RESIDENT, thread);
  open_repeats(w);
  open_steps(w);
  for (RingKind stage = RING_SCORES; stage < RING_COUNT; stage++)
    for (RingKind ring = RING_SCORES; ring < RING_COUNT; ring++)
      if (program->rings[ring].first_needed == stage) fill_ring(w, &rings, ring, thread);
  close_steps(w, outer);
  if (!threads_fill(program)) return;
  add_call(w->out, CALL_COMMIT_CHUNKS, NULL, NO_EXPRS);
  add_call(w->out, CALL_AWAIT_CHUNKS, NULL, EXPRS(literal(w->out, 0)));
}

// Whether threads copy a tile of this ring that the tensor cores read.
static bool has_copied_operand(const TileProgram *program, RingKind ring) {
  EACH(tile, program->tiles) {
    if ((*tile)->ring == ring && (*tile)->fill == FILL_CHUNKS && !(*tile)->is_staged) return true;
  }
  return false;
}

static void await_rings(TileWriter *w, Rings *rings, RingKind stage) {
  for (RingKind ring = 0; ring < RING_COUNT; ring++) {
    if (!w->program->rings[ring].slots || w->program->rings[ring].first_needed != stage) continue;
    await_slot(w, rings, ring, CALL_AWAIT_FILLED);
    if (has_copied_operand(w->program, ring)) add_call(w->out, CALL_FENCE_TILES, NULL, NO_EXPRS);
  }
}

static void release(TileWriter *w, Array *slot, RingKind kind) {
  const Ring *ring = &w->program->rings[kind];
  if (ring->slots)
    add_call(w->out, CALL_RELEASE_SLOT, whole(w->out, slot),
             EXPRS(literal(w->out, ring->barriers), literal(w->out, w->shape->cluster)));
}

static void finish_products(TileWriter *w) {
  add_call(w->out, CALL_AWAIT_PRODUCTS, NULL, EXPRS(literal(w->out, 0)));
  pin_all(w, w->sums, w->program->sums.count);
}

static void call_with_turn(TileWriter *w, Call call) {
  int groups = w->shape->row_warps / 4;
  Expr *group = expr_with_int(OP_ADD, expr_with_int(OP_FLOOR_DIV, w->row_warp, 4), call == CALL_GIVE_TURN);
  if (is_chain(w) && groups > 1) add_call(w->out, call, NULL, EXPRS(expr_with_int(OP_MOD, group, groups)));
}

// The second product of one step runs on into the first of the next, in one turn.
static void drain_chained_step(TileWriter *w, Rings *rings, Expr *is_whole) {
  await_rings(w, rings, RING_SCORES);
  multiply_scores(w);
  call_with_turn(w, CALL_GIVE_TURN);
  finish_products(w);
  pin_all(w, w->scores, w->program->scores.count);
  release(w, rings->held, RING_SUMS);
  release(w, rings->slots[RING_SCORES], RING_SCORES);
  await_rings(w, rings, RING_TERMS);
  Array *words = compute_terms(w, at_step(w, is_whole));
  release(w, rings->slots[RING_TERMS], RING_TERMS);
  await_rings(w, rings, RING_SUMS);
  pin_all(w, &words, 1);
  pin_all(w, w->sums, 1);
  call_with_turn(w, CALL_AWAIT_TURN);
  multiply_sums(w, words);
  add_assignment(w->out, whole(w->out, rings->held), whole(w->out, rings->slots[RING_SUMS]));
}

static void drain_step(TileWriter *w, Rings *rings) {
  await_rings(w, rings, RING_SUMS);
  multiply_sums(w, NULL);
  if (rings->held) {
    add_call(w->out, CALL_AWAIT_PRODUCTS, NULL, EXPRS(literal(w->out, 1)));
    release(w, rings->held, RING_SUMS);
    add_assignment(w->out, whole(w->out, rings->held), whole(w->out, rings->slots[RING_SUMS]));
    return;
  }
  finish_products(w);
  release(w, rings->slots[RING_SUMS], RING_SUMS);
  if (w->program->folds_each_step) fold_sums(w);
}

// The other warpgroup's item is only counted in the ring. Its last step must have been started before this one goes on.
static void open_own_item(TileWriter *w, Rings *rings) {
  Expr *owner = expr_with_int(OP_MOD, w->round, 2),
       *own = expr_with_int(OP_FLOOR_DIV, w->builder->warp, WARPGROUP / WARP);
  Block *item = open_body(w->out, (Stmt){.kind = STMT_IF, .comment = "The other warpgroup takes this item."},
                          EXPRS(expr_binary(OP_NE, own, owner)));
  Expr *steps = expr_with_int(OP_MAX, expr_sub(w->end_step, w->first_step), 0);
  int slots = w->program->rings[RING_SUMS].slots;
  add_call(w->out, CALL_SKIP_TURNS, whole(w->out, rings->turns[RING_SUMS]),
           EXPRS(literal(w->out, slots), expr_with_int(OP_MOD, steps, 2L * slots)));
  add_call(w->out, CALL_AWAIT_TURN, NULL, EXPRS(owner));
  w->out->block = item;
  open_else(w->out, NULL);
}

static void drain_rings(TileWriter *w) {
  const TileProgram *program = w->program;
  Rings rings = declare_turns(w);
  Block *role = w->out->block;
  if (is_chain(w)) {
    open_branch(w->out, expr_at_most(literal(w->out, w->shape->row_warps - 4), w->row_warp), NULL);
    call_with_turn(w, CALL_GIVE_TURN);
    w->out->block = role;
  }
  open_items(w);
  if (w->shape->alternates) open_own_item(w, &rings);
  Expr *is_whole = start_item(w);
  await_rings(w, &rings, RING_RESIDENT);
  int row_values = w->row_values.count;
  Block *item = open_repeats(w);
  hoist_row_values(w, program->fold, true);
  if (is_chain(w) || (!program->sums.items[0].computed && !program->folds_each_step))
    rings.held = declare_counter(w, "held_slot", -1);
  pin_all(w, w->sums, program->sums.count);
  call_with_turn(w, CALL_AWAIT_TURN);
  Block *repeat = open_steps(w);
  if (is_chain(w))
    drain_chained_step(w, &rings, is_whole);
  else
    drain_step(w, &rings);
  close_steps(w, repeat);
  call_with_turn(w, CALL_GIVE_TURN);
  if (w->shape->alternates) add_call(w->out, CALL_GIVE_TURN, NULL, EXPRS(expr_with_int(OP_MOD, w->round, 2)));
  if (rings.held) {
    finish_products(w);
    release(w, rings.held, RING_SUMS);
  }
  if (program->fold && !program->folds_each_step) fold_sums(w);
  w->out->block = item;
  w->row_values.count = row_values;
  release(w, rings.slots[RING_RESIDENT], RING_RESIDENT);
  store_results(w);
  w->out->block = role;
  if (!is_chain(w)) return;
  open_branch(w->out, expr_with_int(OP_LT, w->row_warp, 4), NULL);
  call_with_turn(w, CALL_AWAIT_TURN);
}

static void lower_in_warpgroups(TileWriter *w) {
  const TileProgram *program = w->program;
  const TileShape *shape = w->shape;
  for (RingKind kind = 0; kind < RING_COUNT; kind++) {
    const Ring *ring = &program->rings[kind];
    int fillers = ring_has(program, kind, FILL_BOXES) +
                  WARPGROUP * (ring_has(program, kind, FILL_CHUNKS) + ring_has(program, kind, FILL_COMPUTED));
    if (ring->slots)
      add_call(w->out, CALL_OPEN_RING, NULL,
               EXPRS(literal(w->out, ring->slots), literal(w->out, ring->barriers), literal(w->out, fillers),
                     literal(w->out, (int64_t)shape->row_warps * shape->cluster)));
  }
  add_call(w->out, shape->cluster > 1 ? CALL_MEET_CLUSTER : CALL_BARRIER, NULL, NO_EXPRS);
  int of_fillers, of_others = register_budget(shape, threads_fill(program), &of_fillers);
  Block *outer =
      open_branch(w->out, expr_at_most(first_filler(w), w->builder->warp), "The last warpgroup fills the rings.");
  if (of_fillers)
    add_call(w->out, CALL_SET_REGISTERS, NULL, EXPRS(literal(w->out, of_fillers), expr_bool(w->pool, false)));
  fill_rings(w);
  w->out->block = outer;
  open_else(w->out, "The others multiply.");
  if (of_fillers)
    add_call(w->out, CALL_SET_REGISTERS, NULL, EXPRS(literal(w->out, of_others), expr_bool(w->pool, true)));
  drain_rings(w);
  w->out->block = outer;
  if (shape->cluster > 1)
    add_call(w->out, CALL_MEET_CLUSTER, NULL, NO_EXPRS)->comment = "The other block still signals this one.";
}

void lower_tile_program(KernelBuilder *builder, const TileProgram *program, Block *into) {
  const TileShape *shape = &program->shape;
  builder->facts = facts_copy(builder->facts);
  Writer out = {builder, builder->facts, into};
  TileWriter w = {&out, builder, program, shape, builder->pool, builder->arena, .variables = {.arena = builder->arena}};
  facts_assume(builder->facts, expr_at_most(literal(w.out, 0), builder->block));
  w.thread = bounded_index(w.out, "thread", builder->thread, builder->step->threads);
  w.lane = bounded_index(w.out, "lane", expr_with_int(OP_MOD, w.thread, WARP), literal(w.out, WARP));
  Expr *warp = shape->row_warps * shape->column_warps == 1
                   ? literal(w.out, 0)
                   : bounded_index(w.out, "warp", builder->warp, literal(w.out, multiplying_threads(shape) / WARP));
  if (shape->alternates) warp = expr_with_int(OP_MOD, warp, shape->row_warps);
  w.row_warp = simplify_expr(builder->facts, expr_with_int(OP_FLOOR_DIV, warp, shape->column_warps));
  w.column_warp = simplify_expr(builder->facts, expr_with_int(OP_MOD, warp, shape->column_warps));
  (shape->run ? lower_directly : shape->uses_warpgroups ? lower_in_warpgroups : lower_in_warps)(&w);
}
