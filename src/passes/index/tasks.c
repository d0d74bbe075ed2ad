#include "passes/index/tasks.h"

#include "passes/index/params.h"
#include "passes/index/sort/sort.h"
#include "passes/index/tiles/pipeline.h"

Expr *with_fetches(KernelBuilder *builder, Expr *e, Map *done) {
  Expr *result = map_get(done, e);
  if (result || !e->count) return result ? result : e;
  Expr **args = NEW_ARRAY(builder->arena, Expr *, e->count);
  for (int i = 0; i < e->count; i++) args[i] = with_fetches(builder, e->args[i], done);
  if (e->op == OP_LOAD) {
    Expr *operands[] = {pointer_to(builder, buffer_of_load(e), false), args[0], args[1]};
    result = expr_intern(
        e->pool,
        (Expr){.op = OP_FETCH, .type = e->type, .storage = buffer_of_load(e)->storage, .count = 3, .args = operands});
  } else {
    result = expr_rebuild(e, e->count, args);
  }
  map_put(done, e, result);
  return result;
}

void lower_task(KernelBuilder *builder, const Task *task, Block *into) {
  Kernel *kernel = builder->kernel;
  kernel->summary = task->summary;
  kernel->max_threads = task->threads;
  kernel->min_blocks = task->min_blocks;
  kernel->shared_bytes = task->shared_bytes;
  builder->step->threads = expr_index(builder->pool, task->threads);
  builder->step->cluster = task->cluster > 1 ? expr_index(builder->pool, task->cluster) : NULL;
  builder->step->prediction = task->prediction;
  builder->step->blocks = task->blocks;
  builder->step->bytes_moved = task->bytes_moved;
  switch (task->kind) {
  case TASK_SORT_SHORT_ROWS: lower_short_rows(builder, task, into); break;
  case TASK_COUNT_DIGITS: lower_digit_counts(builder, task, into); break;
  case TASK_RADIX_PASS:
  case TASK_LAST_RADIX_PASS: lower_radix_pass(builder, task, into); break;
  case TASK_SELECT: lower_selection(builder, task, into); break;
  case TASK_COUNT_KEYS: lower_key_counts(builder, task, into); break;
  case TASK_FIND_RUNS: lower_run_search(builder, task, into); break;
  case TASK_FILL_BUCKETS: lower_bucket_filling(builder, task, into); break;
  case TASK_RUNS_OF_BUCKETS: lower_runs_of_buckets(builder, task, into); break;
  case TASK_TILES: lower_tile_program(builder, task->work, into); break;
  }
  hoist_and_narrow(builder, builder->facts, into);
}
