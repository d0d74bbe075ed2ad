#include "passes/index/stages.h"

#include "passes/index/combine.h"
#include "passes/index/keep.h"
#include "passes/index/masks.h"
#include "passes/index/ranking.h"

enum { MOST_IN_A_BATCH = 8 };

// The loop's variable moves to the next link at the end of each turn.
static void emit_chain(Lowering *lowering, Expr *chain) {
  TaskList tasks = {0};
  PUSH(lowering->arena, &tasks, start_reduction(lowering, chain));
  Loop *loop = &lowering->loops[first_loop(reduction_of(chain)->over)];
  loop->start = chain->args[2];
  loop->stop = reduction_of(chain)->elements; // where the last link points; an empty band would still take one turn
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

void emit_reductions(Lowering *lowering, const ExprList *roots) {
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
    } else if (!emit_ranked_round(lowering, first)) {
      TaskList batch = start_batch(lowering, &s.reductions);
      keep_shared_values(lowering, &batch);
      emit_tasks(lowering, &batch);
      finish_reductions(lowering, &batch);
    }
    lowering->has_reduced = true;
  }
}

void emit_tasks(Lowering *lowering, const TaskList *tasks) {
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
    skip_masked_turns(lowering, &inside);
    prefetch_rows(lowering, &roots);
    emit_tasks(lowering, &inside);
    end_turn(lowering, &inside);
    lowering->scope = before;
  }
}

TaskList tasks_for(Lowering *lowering, const WriteList *writes) {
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

// Whether streamed rows can be stored while they are reduced. A later pass would see what was overwritten.
static bool can_share_a_pass(Lowering *lowering, const TaskList *wide, VarSet row) {
  if (lowering->chunk_loops & ~row || reduced_digits(&lowering->region->reductions, REDUCE_PARTIAL)) return false;
  EACH(task, *wide) {
    if (!task->run || task->run->buffer->overwrites) return false;
  }
  return true;
}

// A reduction that only small outputs need, such as a loss beside its gradient, shares the loops of the large ones.
// Gives the tasks that are left.
static TaskList emit_wide_tasks(Lowering *lowering, TaskList tasks) {
  const Region *region = lowering->region;
  VarSet row = loops_over(lowering, &lowering->placement, reduced_digits(&region->reductions, REDUCE_BLOCKING));
  TaskList wide = {0}, narrow = {0};
  EACH(task, tasks) PUSH(lowering->arena, task->loops & row ? &wide : &narrow, *task);
  if (!wide.count || !narrow.count || (lowering->chunk_loops && !can_share_a_pass(lowering, &wide, row))) return tasks;
  ExprList all = roots_of(lowering, &tasks), roots = roots_of(lowering, &wide);
  emit_loads(lowering, &all, !region->loads_early);
  emit_reductions(lowering, &roots);
  Survey s = survey_all(lowering, &all);
  if (!s.reductions.count || reduction_of(s.reductions.items[0])->kind != REDUCE_BLOCKING) return tasks;
  TaskList batch = start_batch(lowering, &s.reductions);
  EACH(task, batch) PUSH(lowering->arena, &wide, *task);
  emit_loads(lowering, &all, true);
  emit_tasks(lowering, &wide);
  bool are_all_stored = true;
  EACH(band, region->bands)
  are_all_stored &= !band->is_blocking || loops_over(lowering, &lowering->placement, band->set);
  lowering->has_wide_stores_left = !are_all_stored;
  finish_reductions(lowering, &batch);
  return narrow;
}

void emit_main_tasks(Lowering *lowering, TaskList tasks, const WriteList *partial) {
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
  EACH(task, finishing) {
    bool is_gathered = can_be_here(lowering, loops_in(lowering, task->run->uses.items[0].value));
    PUSH(lowering->arena, is_gathered ? &later : &tasks, *task);
  }
  tasks = emit_wide_tasks(lowering, tasks);
  emit_tasks(lowering, &tasks);
  EACH(batch, batches) finish_reductions(lowering, batch);
  emit_tasks(lowering, &later);
}
