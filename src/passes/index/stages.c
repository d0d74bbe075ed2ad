// The one lowering. It orders a region's loads, reductions and stores, each in the outermost loop that it can be in.
#include "passes/index/combine.h"

enum { MOST_IN_A_BATCH = 8 };

// What stands between some expressions and being computed in the current scope.
typedef struct {
  Lowering *lowering;
  Map states;          // expression -> State
  ExprList loads;      // ready, and not yet emitted
  ExprList reductions; // likewise
  ExprList scans;      // not yet emitted, and waiting for a loop
} Survey;

typedef struct {
  bool waits;      // for a reduction that is not done
  bool waits_here; // for one that can be done in this scope
} State;

static bool can_be_here(Lowering *lowering, VarSet loops) {
  return !(loops & lowering->chunk_loops & ~lowering->scope->open);
}

static State survey(Survey *s, Expr *e) {
  Lowering *lowering = s->lowering;
  if (e->on_host || !e->count) return (State){0};
  if (e->op == OP_REDUCE) e = first_field(e);
  const State *known = map_get(&s->states, e);
  if (known) return *known;
  State state = {0};
  const Run *run = e->op == OP_LOAD ? map_get(&lowering->runs, e) : NULL;
  if ((e->op != OP_REDUCE && !run) || !find_held(lowering, run ? (const void *)run : e)) {
    // A run's mask comes from all of its uses.
    for (int i = 0; i < (run ? 2 * run->uses.count : e->count); i++) {
      State operand = survey(s, run ? run->uses.items[i / 2].value->args[i % 2] : e->args[i]);
      state.waits |= operand.waits;
      state.waits_here |= operand.waits_here;
    }
    bool is_here = can_be_here(lowering, loops_in(lowering, e));
    if (run && is_here && !state.waits) PUSH(lowering->arena, &s->loads, e);
    if (e->op == OP_REDUCE && is_here && !state.waits_here) PUSH(lowering->arena, &s->reductions, e);
    if (e->op == OP_REDUCE && !is_here && reduction_of(e)->kind == REDUCE_SCAN) PUSH(lowering->arena, &s->scans, e);
    if (e->op == OP_REDUCE) state = (State){true, state.waits_here || is_here};
  }
  map_put(&s->states, e, arena_copy(lowering->arena, &state, sizeof state));
  return state;
}

static Survey survey_all(Lowering *lowering, const ExprList *roots) {
  Survey s = {.lowering = lowering, .states.arena = lowering->arena};
  EACH(root, *roots) survey(&s, *root);
  return s;
}

static bool is_overwritten(const Region *region, const Buffer *buffer) {
  EACH(store, region->stores) {
    if (store->buffer->overwrites == buffer) return true;
  }
  return false;
}

static ExprList indices_of(Lowering *lowering, const Run *run) {
  ExprList indices = {0};
  EACH(use, run->uses) {
    for (int i = 0; i < 2; i++) PUSH(lowering->arena, &indices, use->value->args[i]);
  }
  return indices;
}

static void emit_with_indices(Lowering *lowering, const Run *run) {
  if (find_held(lowering, run)) return;
  ExprList indices = indices_of(lowering, run);
  emit_loads(lowering, &indices, false);
  emit_load(lowering, run);
}

void emit_loads(Lowering *lowering, const ExprList *roots, bool only_major) {
  Survey s = survey_all(lowering, roots);
  // What comes from DRAM goes first.
  for (int pass = 0; pass < 2; pass++) {
    EACH(load, s.loads) {
      const Run *run = map_get(&lowering->runs, *load);
      bool may_wait = only_major && run->outer & ~lowering->chunk_loops & ~lowering->scope->open;
      if (run->is_major || is_overwritten(lowering->region, run->buffer) || (pass && !may_wait))
        emit_with_indices(lowering, run);
    }
  }
}

static void emit_tasks(Lowering *lowering, const TaskList *tasks);

// The loop's variable moves to the next link at the end of each turn.
static void emit_chain(Lowering *lowering, Expr *chain) {
  TaskList tasks = {0};
  PUSH(lowering->arena, &tasks, start_reduction(lowering, chain));
  Loop *loop = &lowering->loops[first_loop(reduction_of(chain)->over)];
  loop->start = chain->args[2];
  loop->step = NULL;
  Scope *before = enter_loops(lowering, bit_of(loop->variable));
  emit_tasks(lowering, &tasks);
  Stmt advance = {.kind = STMT_ASSIGN, .target = loop->variable};
  PUSH(lowering->arena, &advance.operands, in_registers(lowering, chain->args[3]));
  emit(lowering, advance);
  lowering->scope = before;
  finish_reductions(lowering, &tasks);
}

static bool are_alike(const Expr *first, const Expr *second) {
  const LoweredReduction *a = (const LoweredReduction *)first->node, *b = (const LoweredReduction *)second->node;
  return a->digits == b->digits && a->reduction.over == b->reduction.over && a->reduction.kind == b->reduction.kind;
}

// Starts those reductions that can share their loops and barriers with the first, and removes them.
static TaskList start_batch(Lowering *lowering, ExprList *reductions) {
  TaskList batch = {0};
  int left = 0;
  Expr *first = reductions->items[0];
  EACH(reduce, *reductions) {
    if (are_alike(first, *reduce) && batch.count < MOST_IN_A_BATCH)
      PUSH(lowering->arena, &batch, start_reduction(lowering, *reduce));
    else
      reductions->items[left++] = *reduce;
  }
  reductions->count = left;
  return batch;
}

static void emit_reductions(Lowering *lowering, const ExprList *roots) {
  for (;;) {
    Survey s = survey_all(lowering, roots);
    if (!s.reductions.count) return;
    Expr *first = s.reductions.items[0];
    ExprList operands = {first->args, first->count, first->count};
    emit_loads(lowering, roots, !lowering->region->loads_early);
    emit_loads(lowering, &operands, false);
    if (reduction_of(first)->kind == REDUCE_SCAN) {
      emit_scan(lowering, first);
    } else if (reduction_of(first)->kind == REDUCE_CHAIN) {
      emit_chain(lowering, first);
    } else {
      TaskList batch = start_batch(lowering, &s.reductions);
      emit_tasks(lowering, &batch);
      finish_reductions(lowering, &batch);
    }
    lowering->has_reduced = true;
  }
}

// Once this turn's own loads are under way.
static void prefetch_rows(Lowering *lowering, const ExprList *roots) {
  const BandPlace *place = lowering->layout.bands + lowering->region->bands.count - 1;
  if (!lowering->region->rows_ahead || lowering->has_prefetched || place->first->op != OP_VAR) return;
  if (!can_be_here(lowering, lowering->chunk_loops)) return;
  lowering->has_prefetched = true;
  Survey s = survey_all(lowering, roots);
  emit_loads(lowering, roots, true);
  Expr *next = expr_add(place->first, lowering->region->rows_ahead);
  Scope *before = enter_if(lowering, simplified(lowering, expr_less(next, place->band.tiles)));
  Map asked = {.arena = lowering->arena};
  EACH(load, s.loads) {
    const Run *run = map_get(&lowering->runs, *load);
    if (map_get(&asked, run)) continue;
    map_put(&asked, run, *load);
    emit_prefetch(lowering, run, place->first, next);
  }
  lowering->scope = before;
}

static void emit_tasks(Lowering *lowering, const TaskList *tasks) {
  ExprList roots = roots_of(lowering, tasks);
  emit_reductions(lowering, &roots);
  TaskList here = {0}, rest = {0};
  EACH(task, *tasks) PUSH(lowering->arena, can_be_here(lowering, task->loops) ? &here : &rest, *task);
  emit_loads(lowering, &roots, lowering->region->loads_late && !rest.count);
  emit_nests(lowering, &here);
  // Outer loops come last, so that an update in place, which is in all loops, follows every other use.
  for (int loop = lowering->loop_count - 1; loop >= 0; loop--) {
    TaskList inside = {0};
    EACH(task, rest) {
      if (first_loop(task->loops & lowering->chunk_loops & ~lowering->scope->open) == loop)
        PUSH(lowering->arena, &inside, *task);
    }
    if (!inside.count) continue;
    roots = roots_of(lowering, &inside);
    Survey s = survey_all(lowering, &roots);
    EACH(scan, s.scans) declare_carry(lowering, *scan);
    Scope *before = enter_loops(lowering, 1ULL << loop);
    prefetch_rows(lowering, &roots);
    emit_tasks(lowering, &inside);
    lowering->scope = before;
  }
}

static TaskList tasks_for(Lowering *lowering, const WriteList *writes) {
  TaskList tasks = {0};
  RunList runs = {0};
  EACH(write, *writes) {
    int known = runs.count;
    const Run *run = write->element ? NULL
                                    : add_to_runs(lowering, &runs, write->buffer, write->offset, write->loops,
                                                  (Use){.condition = write->condition, .value = write->value});
    if (!run || runs.count > known)
      PUSH(lowering->arena, &tasks, (Task){.run = run, .write = run ? NULL : write, .loops = write->loops});
  }
  return tasks;
}

// Where no thread waits for another, those past the end simply leave.
static void leave_if_outside(Lowering *lowering) {
  const Region *region = lowering->region;
  bool works_alone = !region->transposed.count && !region->staged.count && !region->fenced;
  EACH(reduction, region->reductions) {
    EACH(band, region->bands) works_alone &= !(band->set & (*reduction)->over) || (*reduction)->kind == REDUCE_CHAIN;
  }
  EACH(digit, region->digits) works_alone &= !(*digit)->is_picked || (*digit)->is_expanded;
  for (int b = 0; works_alone && b < region->bands.count; b++) {
    BandPlace *place = &lowering->layout.bands[b];
    if (place->repeat || place->chunk || expr_is(place->is_inside, true)) continue;
    Scope *before = enter_if(lowering, simplified(lowering, expr_unary(OP_NOT, place->is_inside)));
    emit(lowering, (Stmt){.kind = STMT_RETURN});
    lowering->scope = before;
    place->is_inside = expr_bool(lowering->pool, true);
  }
}

// A reduction that only small outputs need, such as a loss beside its gradient, shares the loops of the large ones.
// Gives the tasks that are left.
static TaskList emit_wide_tasks(Lowering *lowering, TaskList tasks) {
  const Region *region = lowering->region;
  VarSet row = loops_over(lowering, &lowering->layout, reduced_digits(&region->reductions, REDUCE_BLOCKING));
  TaskList wide = {0}, narrow = {0};
  EACH(task, tasks) PUSH(lowering->arena, task->loops & row ? &wide : &narrow, *task);
  if (!wide.count || !narrow.count || lowering->chunk_loops) return tasks;
  ExprList all = roots_of(lowering, &tasks), roots = roots_of(lowering, &wide);
  emit_loads(lowering, &all, !region->loads_early);
  emit_reductions(lowering, &roots);
  Survey s = survey_all(lowering, &all);
  if (!s.reductions.count || reduction_of(s.reductions.items[0])->kind != REDUCE_BLOCKING) return tasks;
  TaskList batch = start_batch(lowering, &s.reductions);
  EACH(task, batch) PUSH(lowering->arena, &wide, *task);
  emit_loads(lowering, &all, true);
  emit_tasks(lowering, &wide);
  finish_reductions(lowering, &batch);
  return narrow;
}

// Partial reductions gather in the loops of the region's stores, and finish after them.
static void emit_main_tasks(Lowering *lowering, TaskList tasks, const WriteList *partial) {
  ExprList reductions = {0};
  EACH(write, *partial) {
    if (can_be_here(lowering, loops_in(lowering, write->value)))
      expr_list_add_once(&reductions, first_field(write->value));
  }
  VEC(TaskList) batches = {0};
  while (reductions.count) {
    TaskList batch = start_batch(lowering, &reductions);
    PUSH(lowering->arena, &batches, batch);
    EACH(task, batch) PUSH(lowering->arena, &tasks, *task);
  }
  TaskList finishing = tasks_for(lowering, partial), later = {0};
  EACH(task, finishing)
  PUSH(lowering->arena, can_be_here(lowering, loops_in(lowering, task->run->uses.items[0].value)) ? &later : &tasks,
       *task);
  tasks = emit_wide_tasks(lowering, tasks);
  emit_tasks(lowering, &tasks);
  EACH(batch, batches) finish_reductions(lowering, batch);
  emit_tasks(lowering, &later);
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
    Expr *covered = expr_mul(band->blocks, expr_with_int(OP_MUL, band->threads, band->repeat));
    band->is_looped = band->is_looped && !expr_is(on_host(builder, expr_at_most(band->tiles, covered)), true);
  }
  return settled;
}

static bool has_gather(Lowering *lowering, const Run *run) {
  ExprList indices = indices_of(lowering, run);
  return survey_all(lowering, &indices).loads.count;
}

// A kernel that starts early may load the fusion's inputs while the one before it finishes.
static void await_predecessor(Lowering *lowering, const ExprList *roots) {
  const KernelBuilder *builder = lowering->builder;
  Survey s = builder->step->is_dependent && builder->follows_own_kernel ? survey_all(lowering, roots) : (Survey){0};
  for (int i = 0; i < s.loads.count; i++) {
    const Run *run = map_get(&lowering->runs, s.loads.items[i]);
    bool is_input = run->buffer->param && !run->buffer->param->is_in_place;
    if (is_input && run->is_major && !has_gather(lowering, run)) emit_with_indices(lowering, run);
  }
  if (builder->step->is_dependent) emit_call(lowering, CALL_AWAIT_PREDECESSOR, NULL, NULL);
  if (builder->releases) emit_call(lowering, CALL_RELEASE_SUCCESSOR, NULL, NULL);
}

void lower_region(KernelBuilder *builder, const Region *region, Expr *block, Block *into) {
  Map empty = {.arena = builder->arena};
  Lowering *lowering = NEW(builder->arena, Lowering);
  *lowering = (Lowering){.builder = builder,
                         .pool = builder->pool,
                         .arena = builder->arena,
                         .region = with_settled_bands(builder, region),
                         .facts = facts_copy(builder->variant->facts),
                         .digit_use = empty,
                         .loop_use = empty,
                         .labels = empty,
                         .reductions = empty,
                         .major_loads = empty,
                         .runs = empty,
                         .awaits_cluster = region->cluster};
  enter_block(lowering, into);
  place_thread(lowering, block);

  if (region->cluster) emit_call(lowering, CALL_ANNOUNCE_BLOCK, NULL, NULL);
  leave_if_outside(lowering);

  Writes writes = lower_stores(lowering);
  TaskList staged = tasks_for(lowering, &writes.staged), main = tasks_for(lowering, &writes.main),
           crossed = tasks_for(lowering, &writes.crossed);
  TaskList all = tasks_for(lowering, &writes.partial);
  const TaskList *lists[] = {&staged, &main, &crossed};
  for (int i = 0; i < COUNT_OF(lists); i++) EACH(task, *lists[i]) PUSH(lowering->arena, &all, *task);
  ExprList roots = roots_of(lowering, &all);
  gather_loads(lowering, &roots);
  await_predecessor(lowering, &roots);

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
  emit_main_tasks(lowering, main, &writes.partial);
  if (crossed.count) emit_call(lowering, CALL_BARRIER, NULL, NULL);
  emit_tasks(lowering, &crossed);
  copy_rows(lowering, &writes, true);
  if (lowering->awaits_cluster) emit_call(lowering, CALL_AWAIT_BLOCKS, NULL, NULL);
  hoist_and_narrow(builder, lowering->facts, into);
}
